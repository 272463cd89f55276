"""Reads the image files that a data set lists."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sartor_core.arrays import Images, LazyImages, Pixels, evenly_spaced
from sartor_core.cpus import in_parallel
from sartor_core.datasets.cache import cached_map
from sartor_core.datasets.examples import SKIPPED, Examples
from sartor_core.datasets.groups import THUMBNAIL
from sartor_core.datasets.layout import ImageFiles
from sartor_core.errors import BadInput, BlankImage
from sartor_core.files import read_at_most
from sartor_core.imaging.convert import WORKING_SIDE, convert, to_pixels
from sartor_core.imaging.decode import Picture, read_picture, read_small
from sartor_core.imaging.depth import is_deep, values_of
from sartor_core.imaging.describe import describe, has_colours
from sartor_core.imaging.formats import opened
from sartor_core.imaging.preprocessing import LARGEST_SMALL_SIDE, Preprocessing, is_large
from sartor_core.imaging.ready_made import with_ready_made
from sartor_core.imaging.scaling import check_not_blank
from sartor_core.limits import MAX_FILE_BYTES
from sartor_core.progress import track

_ANY_RANGE = [0.0, 255.0]  # for a deep file that gives no range, where its shades do not matter
_MOST_SKIPPED, _ALWAYS_SKIPPED = 0.1, 5  # a share of the files, and a number that is always allowed


# What a file is known by, whatever the model: checksums of its pixels and bytes, and a thumbnail.
_MARKS = np.dtype([("key", "<u4"), ("byte_key", "<u4"), ("thumbnail", "u1", THUMBNAIL)])


class _Reading(NamedTuple):
    images: Images
    marks: NDArray[np.void]
    faults: dict[int, str]  # by position
    digests: list[bytes] | None = None


def read(
    part: ImageFiles,
    preprocessing: Preprocessing | None,
    for_photos: Preprocessing,
    colour: bool | None,
    may_skip_many: bool,
) -> Examples:
    """Without a `preprocessing`, find the one that suits the files."""
    entries = sorted(part.entries, key=lambda entry: entry.label)
    files, native = [entry.path for entry in entries], None
    if not preprocessing:
        deep_range = deep_range_of(files)
        native = _native_preprocessing(files, colour, deep_range)
        preprocessing = replace(native or for_photos, deep_range=deep_range)
    # Cutting a subject out is slow and can fail, so it is never left until later.
    is_lazy = is_large(preprocessing.shape) and preprocessing.framing == "full"
    reading = (_read_lazily if is_lazy else _read_now)(part.source, files, preprocessing)
    faults = {str(files[at]): fault for at, fault in sorted(reading.faults.items())}
    if not may_skip_many:
        _check_few_skipped(part.source, faults, len(files))
    classes, labels = np.unique([entry.label for entry in entries], return_inverse=True)
    examples = Examples(
        str(part.source),
        reading.images,
        labels,
        classes=classes.tolist(),
        notes=[SKIPPED + fault for fault in _listed(faults)],
        names=np.array(list(map(str, files)), object),
        given_groups=np.array([entry.origin for entry in entries], object),
        preprocessing=preprocessing,
        from_photos=not native,
        file_keys=reading.marks["key"],
        byte_keys=reading.marks["byte_key"],
        file_digests=np.array(reading.digests, object) if reading.digests else None,
        thumbnails=reading.marks["thumbnail"] if reading.marks["thumbnail"].any() else None,
        unreadable=faults,
    )
    return examples[np.delete(np.arange(len(files)), list(reading.faults))] if faults else examples


def _check_few_skipped(source: Path, faults: dict[str, str], total: int) -> None:
    if len(faults) > min(max(_ALWAYS_SKIPPED, _MOST_SKIPPED * total), total / 2):
        raise BadInput(
            f"{len(faults):,} of the {total:,} files in {source} cannot be used, which is "
            f"too many to skip. {'. '.join(_listed(faults))}"
        )


def _listed(faults: dict[str, str]) -> list[str]:
    return [f"{file}: {fault}" for file, fault in faults.items()]


def are_photos(files: list[Path]) -> bool:
    sample = _small_pictures(files, 100, _ANY_RANGE)
    return sample.count(None) > len(sample) / 2


def _read_now(folder: Path, files: list[Path], preprocessing: Preprocessing) -> _Reading:
    images = np.empty((len(files), *preprocessing.shape), np.uint8)
    marks, faults = np.zeros(len(files), _MARKS), dict[int, str]()

    def content_of(at: int) -> bytes:
        try:
            return read_at_most(files[at], MAX_FILE_BYTES)
        except BadInput as error:
            faults[at] = str(error)
            return b""

    contents = with_ready_made(map(content_of, range(len(files))), preprocessing, images.shape[1:])
    with track(f"Reading {folder}", len(files)) as show:
        for at, (content, pixels) in enumerate(contents):
            try:
                if pixels is None:
                    images[at], marks[at] = _converted(content, preprocessing)
                else:
                    images[at], marks[at] = pixels, (key := zlib.crc32(pixels.data), key, 0)
            except BadInput as error:
                faults.setdefault(at, str(error))
            show(at + 1)
    return _Reading(images, marks, faults)


def _read_lazily(folder: Path, files: list[Path], preprocessing: Preprocessing) -> _Reading:
    """Check each photo and find its marks, but keep no pixels."""
    faults, deep_range = dict[bytes, str](), preprocessing.deep_range

    def digest_of(file: Path) -> bytes:
        try:
            return hashlib.sha256(read_at_most(file, MAX_FILE_BYTES)).digest()
        except BadInput as error:
            faults[bytes(file)] = str(error)
            return bytes(file)

    def content_of(at: int) -> bytes:
        content = read_at_most(files[at], MAX_FILE_BYTES)
        if hashlib.sha256(content).digest() != digests[at]:
            raise BadInput("the file changed while it was being used")
        return content

    def marks_of(at: int) -> bytes:
        try:
            picture = read_picture(content := content_of(at), WORKING_SIDE, deep_range=deep_range)
            check_not_blank(picture, preprocessing)
            return np.array(_marks(content, picture, deep_range), _MARKS).tobytes()
        except BadInput as error:
            faults[digests[at]] = str(error)
            return b""

    def pixels_of(at: int) -> Pixels:
        try:
            return to_pixels(content_of(at), preprocessing)
        except BadInput as error:
            raise BadInput(f"{files[at]}: {error}") from error

    digests = []
    with track(f"Reading {folder}", len(files)) as show:
        for digest in in_parallel(digest_of, files):
            digests.append(digest)
            show(len(digests))
    # Whether a deep file can be read depends on the range.
    keys = [digest + repr(deep_range).encode() for digest in digests]
    marks = cached_map("photos", keys, marks_of, f"Checking the photos in {folder}")
    return _Reading(
        LazyImages(pixels_of, len(files), preprocessing.shape),
        np.frombuffer(b"".join(each or bytes(_MARKS.itemsize) for each in marks), _MARKS),
        {at: faults[digest] for at, digest in enumerate(digests) if not marks[at]},
        digests,
    )


def _contents(files: list[Path], wanted: int) -> Iterator[bytes]:
    """Of a sample. A file that cannot be read is reported when it is converted."""
    for file in evenly_spaced(files, wanted):
        with suppress(BadInput):
            yield read_at_most(file, MAX_FILE_BYTES)


def deep_range_of(files: list[Path]) -> list[float] | None:
    """The values that the data set's 16-bit and float images span, but for stray pixels."""
    deep = [file for file in files if file.suffix.lower() not in (".jpg", ".jpeg")]
    spans = []
    for content in _contents(deep, 200):
        with suppress(BadInput), opened(content) as image:
            if is_deep(image):
                spans.append(np.nanquantile(values_of(image)[::2, ::2], [0.001, 0.999]))
    low, high = (float(np.nanmin(spans)), float(np.nanmax(spans))) if spans else (0, 0)
    return [low, high] if -np.inf < low < high < np.inf else None


def _small_pictures(
    files: list[Path], wanted: int, deep_range: list[float] | None
) -> list[Picture | None]:
    """A sample of the files, with None for each photo."""
    sample = []
    for content in _contents(files, wanted):
        with suppress(BadInput):
            sample.append(read_small(content, LARGEST_SMALL_SIDE, deep_range))
    return sample


def _native_preprocessing(
    files: list[Path], colour: bool | None, deep_range: list[float] | None
) -> Preprocessing | None:
    """The one that leaves the files as they are, if most of them share one small size."""
    sample = _small_pictures(files, 500, deep_range)
    small = [picture for picture in sample if picture]
    for size, count in Counter(picture.full_size for picture in small).most_common(1):
        if count > len(sample) / 2:
            same = [picture for picture in small if picture.full_size == size]
            in_colour = np.stack([np.asarray(picture.in_colour.convert("RGB")) for picture in same])
            if has_colours(in_colour) if colour is None else colour:
                return describe(in_colour)
            return describe(np.stack([picture.grey for picture in same]))
    return None


def _converted(content: bytes, preprocessing: Preprocessing) -> tuple[Pixels, tuple[Any, ...]]:
    """A file's pixels and its marks."""
    picture = read_picture(content, WORKING_SIDE, deep_range=preprocessing.deep_range)
    marks = _marks(content, picture, preprocessing.deep_range)
    if preprocessing.scaling and max(picture.full_size) > LARGEST_SMALL_SIDE:
        return to_pixels(content, preprocessing), marks  # which decodes it to a size of its own
    try:
        return convert(picture, preprocessing), marks
    except BlankImage:
        if picture.grey.shape != preprocessing.size:
            raise
        # As in any other kind of data set.
        return np.full(preprocessing.shape, picture.grey[0, 0]), marks


def _marks(content: bytes, picture: Picture, deep_range: list[float] | None) -> tuple[Any, ...]:
    grey = picture.grey
    if deep_range:  # which can change when images are added, and a key must not
        try:
            grey = read_picture(content, WORKING_SIDE).grey
        except BadInput:
            grey = read_picture(content, WORKING_SIDE, deep_range=_ANY_RANGE).grey
    if max(grey.shape) <= LARGEST_SMALL_SIDE:
        return zlib.crc32(grey.data), zlib.crc32(grey.data), 0
    thumbnail = picture.in_colour.resize(THUMBNAIL[:2], Image.Resampling.BOX).convert("RGB")
    return _photo_key(grey), zlib.crc32(content), np.asarray(thumbnail)


def _photo_key(grey: Pixels) -> int:
    """The same whichever way the photo is turned, since its orientation is metadata too."""
    turns = (np.rot90(side, turn) for side in (grey, grey.T) for turn in range(4))
    return sum(zlib.crc32(turned.tobytes()) for turned in turns) % 2**32
