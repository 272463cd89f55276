"""Labelled images in memory."""

import hashlib
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Integers, Pixels
from sartor_core.errors import BadInput
from sartor_core.form import ImageForm
from sartor_core.limits import MAX_CLASSES
from sartor_core.text import dimensions

Split = Literal["train", "test"]


@dataclass(frozen=True)
class Examples:
    source: str
    images: Pixels
    labels: Integers
    classes: list[str] | None = None  # None where the labels are bare numbers
    undivided: bool = False  # the source has no training and test parts of its own
    # Set only where the images were converted from files.
    form: ImageForm | None = None
    files: NDArray[np.object_] | None = None
    file_keys: Integers | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: slice | NDArray[Any]) -> Self:
        return replace(
            self,
            images=self.images[chosen],
            labels=self.labels[chosen],
            files=None if self.files is None else self.files[chosen],
            file_keys=None if self.file_keys is None else self.file_keys[chosen],
        )

    def keys(self) -> Integers:
        """A number for each image that depends on its content alone."""
        if self.file_keys is not None:
            return self.file_keys
        return np.fromiter(map(zlib.crc32, self.images), np.uint32, len(self))

    def split_by_content(self) -> tuple[Self, Self]:
        """Training and test parts. No image changes sides when others are added or renamed."""
        in_test = self.in_test_part()
        return self[~in_test], self[in_test]

    def in_test_part(self) -> NDArray[np.bool_]:
        return np.asarray(self.keys() % 5 == 0)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.images.data)
        digest.update(self.labels.astype("<u2").data)
        return digest.hexdigest()


def from_arrays(source: Path | str, images: NDArray[Any], labels: NDArray[Any]) -> Examples:
    """Check and tidy arrays as people hold them."""
    if images.ndim < 2 or not images.size:
        raise BadInput(f"{source} holds no images")
    if labels.ndim == 0 or len(images) != len(labels):
        raise BadInput(f"{source} has {len(images):,} images but {labels.size:,} labels")
    images = _shaped(source, images)
    if images.dtype != np.uint8:
        images = to_bytes(source, images, white_level(images))
    numbers, classes = _numbered(source, labels)
    return Examples(str(source), np.ascontiguousarray(images), numbers, classes)


def white_level(values: NDArray[Any]) -> int:
    """The value that stands for white: floats within 0–1 are fractions of it."""
    fractions = values.dtype.kind == "f" and np.fmax.reduce(values, axis=None) <= 1.0001
    return 1 if fractions or values.dtype.kind == "b" else 255


def to_bytes(
    source: Path | str, values: NDArray[Any], white: int, lines: list[int] | None = None
) -> Pixels:
    """Scale pixel values to 0–255. `lines` says where each image stands in a text file."""
    if values.dtype.kind not in "biuf":
        raise BadInput(f"{source}: pixels must be numbers, not {values.dtype}")
    pixels = np.empty(values.shape, np.uint8)
    for start in range(0, len(values), 1024):
        scaled = np.rint(values[start : start + 1024].astype(np.float32) * (255 / white))
        if not (valid := (scaled >= 0) & (scaled <= 255)).all():
            row, *position = np.argwhere(~valid)[0]
            place = f"line {lines[start + row]}" if lines else f"image {start + row}"
            value = values[start + row][tuple(position)]
            shown = "NaN" if np.isnan(value) else f"{value:g}"
            raise BadInput(f"{source}, {place}: the pixel value {shown} is outside 0–{white}")
        pixels[start : start + 1024] = scaled
    return pixels


def _shaped(source: Path | str, images: NDArray[Any]) -> NDArray[Any]:
    if images.ndim == 2 and (side := round(images.shape[1] ** 0.5)) ** 2 == images.shape[1]:
        return images.reshape(-1, side, side)
    if images.ndim == 4 and 1 in (images.shape[1], images.shape[3]):
        return images.squeeze(3 if images.shape[3] == 1 else 1)
    if images.ndim != 3:
        raise BadInput(
            f"{source}: each image has the shape {dimensions(images.shape[1:])}; "
            "expected grey images, as height × width or as flat squares"
        )
    return images


def _numbered(source: Path | str, labels: NDArray[Any]) -> tuple[Integers, list[str] | None]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "SU":
        names, numbers = np.unique(labels.astype(str), return_inverse=True)
        return numbers, [str(name) for name in names]
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return labels.argmax(axis=1), None
    if labels.ndim != 1 or labels.dtype.kind not in "biuf":
        raise BadInput(f"{source}: expected one label per image, or one-hot rows")
    valid = (labels >= 0) & (labels < MAX_CLASSES) & (labels == np.trunc(labels + 0))
    if not valid.all():
        at = valid.argmin()
        raise BadInput(
            f"{source}, image {at}: the label {labels[at]} is not a whole number "
            f"from 0 to {MAX_CLASSES - 1}"
        )
    return labels.astype(np.int16), None
