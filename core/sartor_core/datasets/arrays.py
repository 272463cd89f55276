"""Images and labels as two arrays: in one .npz archive, or in .npy, .npz or IDX files apart."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sartor_core.datasets import idx
from sartor_core.datasets.examples import Examples, from_arrays
from sartor_core.errors import BadInput
from sartor_core.files import visible

# The words that say what an array holds, the surest first.
_ROLES = {
    **dict.fromkeys(["labels", "label", "y", "targets", "target", "arr1"], "labels"),
    **dict.fromkeys(["images", "imgs", "image", "x", "data", "features", "arr0"], "images"),
}
_WORD = re.compile(
    r"images|labels|train(?:ing)?|test(?:ing)?|(?:(?!images|labels|train|test)[^\W_])+"
)
_FILE_NAME = re.compile(r"(.*?)(\.np[yz]|[-._]idx\d?([-._]?\w*)|(?<=images)|(?<=labels))(\.gz)?")


class Array(NamedTuple):
    path: Path
    key: str | None = None  # within an archive

    def read(self) -> NDArray[Any]:
        if self.path.suffix.lower() not in (".npy", ".npz"):
            return idx.read_array(self.path)
        with _numpy_errors(self.path):
            if isinstance(loaded := np.load(self.path, allow_pickle=False), np.ndarray):
                return loaded
            with loaded:
                if self.key is None and len(loaded.files) != 1:
                    raise BadInput(f"{self.path} has the arrays {loaded.files}; expected one")
                return np.asarray(loaded[self.key or loaded.files[0]])


@dataclass(frozen=True)
class Pair:
    """Either half may be missing."""

    images: Array | None = None
    labels: Array | None = None

    def files(self) -> list[Path]:
        return [array.path for array in (self.images, self.labels) if array]

    def read(self) -> Examples:
        if not (self.images and self.labels):
            missing = "labels" if self.images else "images"
            raise BadInput(f"{self.files()[0]} has no {missing} file beside it")
        return from_arrays(self.images.path, self.images.read(), self.labels.read())


class ClassArrays(NamedTuple):
    """An .npy file of images for each class, as Quick, Draw! has."""

    paths: list[Path]

    def files(self) -> list[Path]:
        return self.paths

    def read(self) -> Examples:
        folder, parts = self.paths[0].parent, {path: Array(path).read() for path in self.paths}
        if len({part.shape[1:] for part in parts.values()}) > 1:
            raise BadInput(f"the arrays in {folder} differ in shape; expected one for each class")
        if all(part.ndim == 2 and len(part) == part.shape[1] for part in parts.values()):
            raise BadInput(f"the arrays in {folder} are single images; expected one for each class")
        classes = [path.stem.removeprefix("full_numpy_bitmap_") for path in parts]
        labels = np.repeat(classes, list(map(len, parts.values())))
        names = [f"{path}, image {at}" for path, part in parts.items() for at in range(len(part))]
        examples = from_arrays(folder, np.concatenate(list(parts.values())), labels)
        return replace(examples, names=np.array(names, object))


Pairs = dict[tuple[str, ...], Pair]  # by the other words in their names, such as ("train",)


def in_folder(folder: Path) -> Pairs:
    paths = visible(folder, lambda entry: _FILE_NAME.fullmatch(entry.name.lower()))
    names = ((_FILE_NAME.fullmatch(path.name.lower()), path) for path in paths)
    return _paired((name[1], Array(path)) for name, path in names if name and path.is_file())


def by_class(folder: Path) -> ClassArrays | None:
    paths = visible(folder, lambda entry: entry.name.lower().endswith(".npy"))
    with_roles = sum(bool(_surest_word(path.stem)[1]) for path in paths)
    return ClassArrays(paths) if len(paths) > 1 and with_roles < len(paths) / 2 else None


def with_partner(path: Path) -> Pair | None:
    """The pair of which this file is one half."""
    name = _FILE_NAME.fullmatch(path.name.lower())
    for words, own in _paired([(name[1], Array(path))] if name else []).items():
        beside = in_folder(path.parent).get(words, own)
        return Pair(own.images or beside.images, own.labels or beside.labels)
    return None


def in_archive(path: Path) -> Pairs:
    return _paired((key.replace("arr_", "arr"), Array(path, key)) for key in keys_of(path))


def keys_of(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        raise BadInput(f"{path} is truncated or not an .npz archive")
    with _numpy_errors(path), np.load(path, allow_pickle=False) as archive:
        return list(archive.files)


def _paired(arrays: Iterable[tuple[str, Array]]) -> Pairs:
    found: dict[tuple[str, ...], dict[str, Array]] = {}
    for name, array in sorted(arrays, key=lambda entry: _surest_word(entry[0])[0]):
        if word := _surest_word(name)[1]:
            others = tuple(other for other in _WORD.findall(name.lower()) if other != word)
            found.setdefault(others, {}).setdefault(_ROLES[word], array)
    return {others: Pair(**halves) for others, halves in found.items()}


def _surest_word(name: str) -> tuple[int, str]:
    words = _WORD.findall(name.lower())
    return next(((rank, word) for rank, word in enumerate(_ROLES) if word in words), (0, ""))


@contextmanager
def _numpy_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{path} is damaged or holds pickled objects: {error}") from error
