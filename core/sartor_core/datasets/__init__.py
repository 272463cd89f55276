"""What `--data` names: a built-in data set, or a path to one in any common form."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sartor_core.datasets import fashion_mnist, glyphs, layout, table
from sartor_core.datasets.examples import Examples, Split
from sartor_core.datasets.given import Arrays, Data, Given, as_data
from sartor_core.datasets.layout import Part
from sartor_core.errors import BadInput
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.resize import greyed

__all__ = [
    "BUILT_IN",
    "PHOTO_FORM",
    "Data",
    "Examples",
    "Given",
    "Split",
    "as_data",
    "files_of",
    "holds_photos",
    "load",
    "would_join",
]

BUILT_IN = {"fashion-mnist": fashion_mnist.load, "glyphs": glyphs.load}
FOR_PHOTOS = Preprocessing(28, 28)

# The names of EMNIST's own files, which store each image with its rows and columns swapped.
_EMNIST = re.compile(r"emnist[-_](byclass|bymerge|balanced|letters|digits|mnist)[-_](train|test)")


def load(
    data: Data,
    split: Split,
    preprocessing: Preprocessing | None = None,
    for_photos: Preprocessing = FOR_PHOTOS,
    colour: bool | None = None,
    may_skip_many: bool = False,
) -> Examples:
    """Read one split, or everything where the data set is undivided.

    Image files are converted to `form`. Without one, photos get `photo_form`, and small images
    keep their own form: in colour if they have colours, unless `colour` says otherwise.
    """
    if isinstance(data, Arrays):
        return replace(_coloured(data.read(split), preprocessing, colour), undivided=not data.test)
    if data in BUILT_IN:
        return BUILT_IN[data](split)
    with _reading(data) as path:
        found = layout.find(path)
        examples = _read(found.part(split), preprocessing, for_photos, colour)
    if examples.unreadable and not may_skip_many:
        from sartor_core.datasets import folder

        folder.check_few_skipped(examples)
    return replace(examples, undivided=not found.test, notes=[*found.notes, *examples.notes])


def holds_photos(data: Data) -> bool:
    """Whether it is a folder of image files, most of them larger than 64 pixels."""
    if isinstance(data, Arrays) or data in BUILT_IN:
        return False
    with _reading(data) as path:
        if not (isinstance(part := layout.find(path).train, Path) and part.is_dir()):
            return False
        from sartor_core.datasets import folder

        return folder.holds_photos(part)


def files_of(data: Data) -> list[Path]:
    """Every file that is part of the data set, whether or not it is read."""
    if isinstance(data, Arrays) or data in BUILT_IN:
        return []
    with _reading(data) as path:
        found = layout.find(path)
        parts = [part for part in (found.train, found.test) if part]
        files = [file for part in parts for file in _files(part)]
        return files + (layout.part_files(path) if path.is_dir() else [path])


def would_join(data: Data, file: Path) -> bool:
    """Whether an image file put there would be read as one of the data set's."""
    if isinstance(data, Arrays) or data in BUILT_IN:
        return False
    with _reading(data) as path:
        found = layout.find(path)
    folders = [part.resolve() for part in (found.train, found.test) if isinstance(part, Path)]
    return any(folder in file.resolve().parents[1:] for folder in folders)


def _files(part: Part) -> list[Path]:
    if not isinstance(part, Path):
        return part.files()
    if not part.is_dir():
        return [part]
    from sartor_core.datasets import folder

    return [file for members in folder.files_by_class(part).values() for file in members]


def _read(
    part: Part, preprocessing: Preprocessing | None, for_photos: Preprocessing, colour: bool | None
) -> Examples:
    if isinstance(part, Path) and part.is_dir():
        from sartor_core.datasets import folder  # the only form that needs the imaging libraries

        return folder.read(part, preprocessing, for_photos, colour)
    examples = table.read(part) if isinstance(part, Path) else part.read()
    is_emnist = bool(_EMNIST.match(Path(examples.source).name.lower()))
    return replace(_coloured(examples, preprocessing, colour), transposed=is_emnist)


def _coloured(
    examples: Examples, preprocessing: Preprocessing | None, colour: bool | None
) -> Examples:
    """In colour or in grey, as the form or the user says, or else as the images look."""
    wants_colour = preprocessing.channels > 1 if preprocessing else colour
    if examples.images.shape[3:] and not wants_colour:
        from sartor_core.imaging.describe import has_colours

        if wants_colour is False or not has_colours(examples.pixels):
            # The keys stay, so that a grey and a colour model hold out the same images.
            examples = replace(examples, images=greyed(examples.pixels), file_keys=examples.keys())
    return examples


@contextmanager
def _reading(data: str) -> Iterator[Path]:
    path = Path(data).expanduser()
    try:
        if not data or not path.exists():
            raise BadInput(f"{data} does not exist and is not built in ({', '.join(BUILT_IN)})")
        yield path
    except OSError as error:
        raise BadInput(f"cannot read {error.filename or path}: {error.strerror}") from error
