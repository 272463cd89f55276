"""NumPy archives, as Keras and `numpy.savez` write them."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from sartor_core.datasets.examples import Examples, Split, from_arrays
from sartor_core.errors import BadInput

_PAIRS = [("x", "y"), ("images", "labels"), ("data", "target"), ("arr_0", "arr_1")]


def read(path: Path, split: Split) -> Examples:
    if not zipfile.is_zipfile(path):
        raise BadInput(f"{path} is truncated or not an .npz archive")
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys = {key.lower(): key for key in archive.files}
            found = {
                part: (keys[images], keys[labels])
                for part in ("train", "test", "")
                for images, labels in _names(part)
                if images in keys and labels in keys
            }
            if not found:
                raise BadInput(
                    f"{path} has the arrays {archive.files}; expected x_train, y_train, x_test "
                    "and y_test, or images and labels"
                )
            images, labels = found.get(split) or next(iter(found.values()))
            examples = from_arrays(path, archive[images], archive[labels])
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{path} is damaged or holds pickled objects: {error}") from error
    return replace(examples, undivided=len(found) == 1)


def _names(part: str) -> list[tuple[str, str]]:
    patterns = [f"{{}}_{part}", f"{part}_{{}}"] if part else ["{}"]
    return [(pattern.format(x), pattern.format(y)) for pattern in patterns for x, y in _PAIRS]
