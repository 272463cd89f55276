"""What `--data` names: a built-in data set, or a path to one in any common form."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from sartor_core.datasets import fashion_mnist, glyphs, pixel_table
from sartor_core.datasets.examples import Examples, Split
from sartor_core.datasets.finding.index import Hints
from sartor_core.datasets.finding.survey import TABLE_SUFFIXES
from sartor_core.datasets.finding.tables import is_answers
from sartor_core.datasets.given import Arrays, Data, Given, as_data, as_several, reading
from sartor_core.datasets.layout import ImageFiles, Layout
from sartor_core.errors import BadInput
from sartor_core.files import files_under
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.resize import greyed

__all__ = ["Data", "Examples", "Given", "Hints", "Split", "as_data", "as_several", "load"]

BUILT_IN = {"fashion-mnist": fashion_mnist.load, "glyphs": glyphs.load}
FOR_PHOTOS = Preprocessing(28, 28)

# The names of EMNIST's own files, which store each image with its rows and columns swapped.
_EMNIST = re.compile(r"emnist[-_](byclass|bymerge|balanced|letters|digits|mnist)[-_](train|test)")


def load(
    given: Given,
    split: Split,
    preprocessing: Preprocessing | None = None,
    for_photos: Preprocessing = FOR_PHOTOS,
    colour: bool | None = None,
    may_skip_many: bool = False,
) -> Examples:
    """Read one split, or everything where the data set is undivided.

    Image files are converted by `preprocessing`. Without one, photos get `for_photos`, and small
    images stay as they are: in colour if they have colours, unless `colour` says otherwise.
    """
    if isinstance(data := as_data(given), Arrays):
        return replace(_coloured(data.read(split), preprocessing, colour), undivided=not data.test)
    if data.name in BUILT_IN:
        return BUILT_IN[data.name](split)
    with reading(data.name):
        if isinstance(part := data.layout.part(split), ImageFiles):
            from sartor_core.datasets import image_files  # only this needs the imaging libraries

            examples = image_files.read(part, preprocessing, for_photos, colour, may_skip_many)
        elif data.hints.group_column or (data.hints.label_column and not isinstance(part, Path)):
            raise BadInput(f"{data} has no table that lists image files, and so no such column")
        else:
            examples = (
                pixel_table.read(part, data.hints.label_column)
                if isinstance(part, Path)
                else part.read()
            )
            is_emnist = bool(_EMNIST.match(Path(examples.source).name.lower()))
            examples = replace(_coloured(examples, preprocessing, colour), transposed=is_emnist)
    notes = [*data.layout.notes, *examples.notes]
    return replace(examples, undivided=len(data.layout.parts) == 1, notes=notes)


def is_built_in(data: Data) -> bool:
    return str(data) in BUILT_IN


def splits_of(data: Data) -> list[Split]:
    """The parts that it comes in."""
    if layout := _layout_of(data):
        return list(layout.parts)
    return ["train"] if isinstance(data, Arrays) and not data.test else ["train", "test"]


def contents_of(data: Data) -> tuple[dict[Split, Counter[str]], list[str]] | None:
    """The labels in each part, and notes on what was found, if no image need be read for that."""
    if not ((layout := _layout_of(data)) and isinstance(layout.part("train"), ImageFiles)):
        return None
    parts = {split: part for split, part in layout.parts.items() if isinstance(part, ImageFiles)}
    counts = {
        split: Counter(sorted(row.label for row in part.entries)) for split, part in parts.items()
    }
    return counts, layout.notes


def holds_photos(data: Data) -> bool:
    """Whether it is made of image files, most of them larger than 64 pixels."""
    if not ((layout := _layout_of(data)) and isinstance(part := layout.part("train"), ImageFiles)):
        return False
    from sartor_core.datasets import image_files

    return image_files.are_photos(part.files())


def files_of(data: Data) -> list[Path]:
    """Every file that is part of the data set, whether or not it is read."""
    if not (layout := _layout_of(data)):
        return []
    path, parts = Path(str(data)).expanduser(), layout.parts.values()
    files = [
        file for part in parts for file in ([part] if isinstance(part, Path) else part.files())
    ]
    others = filter(_could_be_data, files_under(path)) if path.is_dir() else [path]
    return [*files, *others]


def would_join(data: Data, file: Path) -> bool:
    """Whether an image file put there would be read as one of the data set's."""
    if not ((layout := _layout_of(data)) and isinstance(layout.part("train"), ImageFiles)):
        return False
    return Path(str(data)).expanduser().resolve() in file.resolve().parents[1:]


def _could_be_data(file: Path) -> bool:
    """Such as a table of labels, or a test part that has none."""
    return file.suffix.lower() in (*TABLE_SUFFIXES, ".npz") and not is_answers(file)


def _layout_of(data: Data) -> Layout | None:
    return None if isinstance(data, Arrays) or is_built_in(data) else data.layout


def _coloured(
    examples: Examples, preprocessing: Preprocessing | None, colour: bool | None
) -> Examples:
    """In colour or in grey, as the preprocessing or the user says, or else as the images look."""
    wants_colour = preprocessing.channels > 1 if preprocessing else colour
    if examples.images.shape[3:] and not wants_colour:
        from sartor_core.imaging.describe import has_colours

        if wants_colour is False or not has_colours(examples.pixels):
            # The keys stay, so that a grey and a colour model hold out the same images.
            examples = replace(examples, images=greyed(examples.pixels), file_keys=examples.keys())
    return examples
