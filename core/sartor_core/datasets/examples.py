"""Labelled images."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Floats, Images, Integers, LazyImages, Pixels
from sartor_core.errors import BadInput
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.limits import MAX_CLASSES
from sartor_core.text import dimensions

Split = Literal["train", "validation", "test"]

SKIPPED = "Skipped "  # starts the note on each file that cannot be used
_BLOCK = 1024  # images scaled at a time
_LEAST_DIM_RUN = 20  # images
_MAX_LABEL = 2**31 - 1


@dataclass(frozen=True)
class Examples:
    source: str
    images: Images  # photos stay on disk until they are used
    labels: Integers
    classes: list[str] | None = None  # None where the labels are bare numbers
    undivided: bool = False  # the source has no training and test parts of its own
    transposed: bool = False  # the source stores its images with rows and columns swapped
    notes: list[str] = field(default_factory=list)  # what the user should know about the reading
    names: NDArray[Any] | None = None  # by which their owner knows them, if not by their positions
    groups: Integers | None = None  # the same for images that must stay on one side of any split
    given_groups: NDArray[np.object_] | None = None  # as the data set names them, or empty
    # Set only where the images were converted from files.
    preprocessing: Preprocessing | None = None
    from_photos: bool = False  # and those were not ready-made model input
    file_keys: Integers | None = None
    byte_keys: Integers | None = None  # the keys by which models of format 1 know photos
    file_digests: NDArray[np.object_] | None = None  # the SHA-256 of each photo that stays on disk
    thumbnails: Pixels | None = None  # of each photo's whole frame
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason for each skipped file

    @property
    def pixels(self) -> Pixels:
        """All the images, in memory."""
        return np.asarray(self.images)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: slice | NDArray[Any]) -> Self:
        kinds = np.ndarray, LazyImages
        arrays = {name: array for name, array in vars(self).items() if isinstance(array, kinds)}
        arrays["names"] = self.image_names
        return replace(self, **{name: array[chosen] for name, array in arrays.items()})  # type: ignore[arg-type]

    @property
    def image_names(self) -> NDArray[Any]:
        """A path, or else a position in the user's array or table, counted from 0."""
        return np.arange(len(self)) if self.names is None else self.names

    @property
    def group_ids(self) -> Integers:
        return np.arange(len(self)) if self.groups is None else self.groups

    def keys(self) -> Integers:
        """A number for each image that depends on its content alone."""
        if self.file_keys is not None:
            return self.file_keys
        return np.fromiter(map(zlib.crc32, self.pixels), np.uint32, len(self))

    def in_test_part(self, moved: Sequence[int] = ()) -> NDArray[np.bool_]:
        """A fifth, chosen by content, so that adding or renaming images moves no other. `moved`
        has the keys of those that went to the other side with their group."""
        keys = self.keys()
        return np.asarray((keys % 5 == 0) != np.isin(keys, moved))

    def fingerprint(self) -> str:
        content = self.keys() if isinstance(self.images, LazyImages) else self.images
        digest = hashlib.sha256(np.ascontiguousarray(content).data)
        digest.update(self.labels.astype("<u2").data)
        return digest.hexdigest()

    def unordered_fingerprint(self) -> str:
        marks = np.sort(self.keys().astype("<i8") * MAX_CLASSES + self.labels)
        return hashlib.sha256(marks.data).hexdigest()


def concatenated(parts: Sequence[Examples]) -> Examples:
    """They must number their classes and their groups alike."""
    if len(parts := [part for part in parts if len(part)] or parts[:1]) == 1:
        return parts[0]
    columns: dict[str, Any] = {"names": np.concatenate([part.image_names for part in parts])}
    for name, first in vars(parts[0]).items():
        values = [getattr(part, name) for part in parts]
        if all(isinstance(value, np.ndarray) for value in values):
            columns[name] = np.concatenate(values)
        elif name == "images":
            places = [(images, at) for images in values for at in range(len(images))]
            columns[name] = LazyImages(partial(_image_at, places), len(places), first.shape[1:])
        elif isinstance(first, np.ndarray):
            columns.setdefault(name, None)
    unreadable = {file: reason for part in parts for file, reason in part.unreadable.items()}
    return replace(parts[0], **columns, unreadable=unreadable)


def _image_at(places: list[tuple[Images, int]], at: int) -> Pixels:
    images, position = places[at]
    return np.asarray(images[position])


def from_arrays(source: Path | str, images: NDArray[Any], labels: NDArray[Any]) -> Examples:
    """Check and tidy arrays as people hold them."""
    if images.ndim < 2 or not images.size:
        raise BadInput(f"{source} holds no images")
    if labels.ndim == 0 or len(images) != len(labels):
        raise BadInput(f"{source} has {len(images):,} images but {labels.size:,} labels")
    images = _shaped(source, images)
    if images.dtype != np.uint8:
        images = to_bytes(source, images)
    numbers, classes = _numbered(source, labels)
    pixels = np.ascontiguousarray(images)
    return Examples(str(source), pixels, numbers, classes, notes=_change_of_scale(source, pixels))


def to_bytes(source: Path | str, values: NDArray[Any], lines: list[int] | None = None) -> Pixels:
    """Scale pixel values to 0–255. `lines` says where each image stands in a text file."""
    if values.dtype.kind not in "biuf":
        raise BadInput(f"{source}: pixels must be numbers, not {values.dtype}")
    pixels = np.empty(values.shape, np.uint8)
    rows = pixels.reshape(len(values), -1)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK].reshape(-1, rows.shape[1]).astype(np.float32)
        whites = _white_levels(block) if values.dtype.kind in "bf" else np.full(len(block), 255)
        scaled = np.rint(block * (255 / whites).astype(np.float32)[:, np.newaxis])
        if not (valid := (scaled >= 0) & (scaled <= 255)).all():
            row, column = np.argwhere(~valid)[0]
            place = f"line {lines[start + row]}" if lines else f"image {start + row}"
            shown = "NaN" if np.isnan(block[row, column]) else f"{block[row, column]:g}"
            raise BadInput(f"{source}, {place}: the pixel value {shown} is outside 0–{whites[row]}")
        rows[start : start + _BLOCK] = scaled
    return pixels


def _white_levels(rows: Floats) -> Integers:
    """1 or 255 for each image, since files that were joined may differ in scale."""
    peaks = np.fmax.reduce(rows, axis=1)
    fractions = (peaks < 2) & (rows != np.rint(rows)).any(axis=1)
    # Zeros and ones are black and white, unless they are the odd nearly blank image.
    binary = (peaks == 1) & (np.sum((peaks > 0) & (peaks < 2)) > 0.02 * np.count_nonzero(peaks))
    return np.where(fractions | binary, 1, 255)


def _change_of_scale(source: Path | str, images: Pixels) -> list[str]:
    """A dim stretch may be another scale, such as 0–16, or a dark class. Only the user knows."""
    peaks = images.reshape(len(images), -1).max(axis=1)
    bright = np.flatnonzero(peaks > 127)
    if not len(bright):
        return []
    ends = np.concatenate([[-1], bright, [len(peaks)]])
    at = np.diff(ends).argmax()
    start, stop = ends[at] + 1, ends[at + 1]
    if stop - start < _LEAST_DIM_RUN or not (peak := peaks[start:stop].max()):
        return []
    return [
        f"{source}: images {start} to {stop - 1} reach only {peak}, and others {peaks.max()}. "
        "If they use another scale, bring them to the same one."
    ]


def _shaped(source: Path | str, images: NDArray[Any]) -> NDArray[Any]:
    if images.ndim == 2 and (side := round(images.shape[1] ** 0.5)) ** 2 == images.shape[1]:
        return images.reshape(-1, side, side)
    if images.ndim == 4 and images.shape[3] not in (1, 3) and images.shape[1] in (1, 3):
        images = images.transpose(0, 2, 3, 1)  # torch keeps the channels first
    if images.ndim == 4 and images.shape[3] == 1:
        return images[..., 0]
    if images.shape[3:] not in ((), (3,)) or images.ndim < 3:
        raise BadInput(
            f"{source}: each image has the shape {dimensions(images.shape[1:])}; expected height "
            "× width, with 1 or 3 channels before or after those, or grey images as flat squares"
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
    if labels.min() == -1 and labels.max() == 1:  # as for an SVM
        values, numbers = np.unique(labels, return_inverse=True)
        if set(values.tolist()) <= {-1, 0, 1}:
            return numbers, [str(int(value)) for value in values]
    valid = (labels >= 0) & (labels.astype(float) <= _MAX_LABEL) & (labels == np.trunc(labels + 0))
    if not valid.all():
        at = valid.argmin()
        raise BadInput(
            f"{source}, image {at}: the label {labels[at]} is not a whole number "
            f"from 0 to {_MAX_LABEL:,}"
        )
    return labels.astype(np.int32), None
