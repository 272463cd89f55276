"""What `--data` names: a built-in data set, or a path to one in any common form."""

import re
from dataclasses import replace
from pathlib import Path

from sartor_core.datasets import fashion_mnist, glyphs, idx, npz, table
from sartor_core.datasets.examples import Examples, Split
from sartor_core.errors import BadInput
from sartor_core.files import visible
from sartor_core.form import ImageForm

__all__ = ["BUILT_IN", "PHOTO_FORM", "Examples", "Split", "load"]

BUILT_IN = {"fashion-mnist": fashion_mnist.load, "glyphs": glyphs.load}
PHOTO_FORM = ImageForm(28, 28)

_PART_SUFFIXES = {".npz", ".csv", ".tsv"}
_PART_NAMES: dict[Split, list[str]] = {
    "train": ["train", "training"],
    "test": ["test", "testing", "val", "valid", "validation"],
}


def load(
    data: str, split: Split, form: ImageForm | None = None, photo_form: ImageForm = PHOTO_FORM
) -> Examples:
    """Read one split, or everything where the data set is undivided.

    Image files are converted to `form`. Without one, small images keep their own form, and
    photos get `photo_form`.
    """
    if data in BUILT_IN:
        return BUILT_IN[data](split)
    path = Path(data).expanduser()
    if not path.exists():
        raise BadInput(f"{data} does not exist and is not built in ({', '.join(BUILT_IN)})")
    try:
        return _load_path(path, split, form, photo_form)
    except OSError as error:
        raise BadInput(f"cannot read {error.filename or path}: {error.strerror}") from error


def _load_path(path: Path, split: Split, form: ImageForm | None, photo_form: ImageForm) -> Examples:
    if not path.is_dir():
        if path.suffix.lower() == ".npz":
            return npz.read(path, split)
        if path.suffix.lower() in {".csv", ".tsv", ".txt"}:
            return table.read(path)
        return idx.read(path, split)
    for place in (path, path / "raw", path / "FashionMNIST/raw", path / "MNIST/raw"):
        if place.is_dir() and idx.pairs_in(place):
            return idx.read(place, split)
    if parts := _parts(path):
        part = parts.get(split) or next(iter(parts.values()))
        return replace(_load_path(part, split, form, photo_form), undivided=len(parts) == 1)

    from sartor_core.datasets import folder  # the only form that needs the imaging libraries

    return folder.read(path, form, photo_form)


def _parts(folder: Path) -> dict[Split, Path]:
    """The entries that are a split: `train/`, or a file such as `fashion-mnist_test.csv`."""
    folders = [entry for entry in visible(folder) if entry.is_dir()]
    # "train" may also be a class, whose folder holds images and no data set of its own.
    nested = [it for it in folders if any(map(Path.is_dir, visible(it))) or idx.pairs_in(it)]
    files = [entry for entry in visible(folder) if entry.suffix.lower() in _PART_SUFFIXES]
    if folders and len(files) < 2:
        files = []  # a lone train.csv beside class folders only describes them
    named = {re.split(r"[-_. ]", entry.stem.lower())[-1]: entry for entry in files + nested}
    return {
        split: named[name]
        for split, names in _PART_NAMES.items()
        for name in reversed(names)
        if name in named
    }
