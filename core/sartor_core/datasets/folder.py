"""A folder of image files for each class."""

import hashlib
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Images, Integers, LazyImages, Pixels, evenly_spaced
from sartor_core.cpus import in_parallel
from sartor_core.datasets.cache import cached_map
from sartor_core.datasets.examples import Examples
from sartor_core.datasets.layout import FORMS
from sartor_core.errors import BadInput, BlankImage
from sartor_core.files import files_under, may_be_image, read_at_most, subfolders
from sartor_core.imaging.convert import WORKING_SIDE, convert, to_pixels
from sartor_core.imaging.decode import Picture, read_picture, read_small
from sartor_core.imaging.describe import describe, has_colours
from sartor_core.imaging.preprocessing import LARGEST_SMALL_SIDE, Preprocessing, is_large
from sartor_core.imaging.ready_made import with_ready_made
from sartor_core.imaging.scaling import check_not_blank
from sartor_core.limits import MAX_FILE_BYTES
from sartor_core.progress import track

_MOST_SKIPPED, _ALWAYS_SKIPPED = 0.1, 5  # a share of the files, and a number that is always allowed


class _Reading(NamedTuple):
    images: Images
    keys: Integers  # [N, 2]
    faults: dict[int, str]  # by position
    digests: list[bytes] | None = None


def files_by_class(folder: Path) -> dict[str, list[Path]]:
    by_class = {
        entry.name: [file for file in files_under(entry) if may_be_image(file)]
        for entry in subfolders(folder)
    }
    return {name: files for name, files in by_class.items() if files}


def read(
    folder: Path,
    preprocessing: Preprocessing | None,
    for_photos: Preprocessing,
    colour: bool | None,
) -> Examples:
    """Convert the files to `form`. With none given, find the form that they have."""
    if not (by_class := files_by_class(folder)):
        raise BadInput(f"{folder} holds no data set. Expected {FORMS}")
    files = [file for members in by_class.values() for file in members]
    native = None if preprocessing else _native_form(files, colour)
    preprocessing = preprocessing or native or for_photos
    # Cutting a subject out is slow and can fail, so it is never left until later.
    is_lazy = is_large(preprocessing.shape) and preprocessing.framing == "full"
    reading = (_read_lazily if is_lazy else _read_now)(folder, files, preprocessing)
    faults = {str(files[at]): fault for at, fault in sorted(reading.faults.items())}
    labels = np.repeat(np.arange(len(by_class)), [len(members) for members in by_class.values()])
    examples = Examples(
        str(folder),
        reading.images,
        labels,
        classes=list(by_class),
        notes=[f"Skipped {fault}" for fault in _listed(faults)],
        preprocessing=preprocessing,
        from_photos=not native,
        files=np.array([str(file) for file in files], object),
        file_keys=reading.keys[:, 0],
        byte_keys=reading.keys[:, 1],
        file_digests=np.array(reading.digests, object) if reading.digests else None,
        unreadable=faults,
    )
    return examples[np.delete(np.arange(len(files)), list(reading.faults))] if faults else examples


def check_few_skipped(examples: Examples) -> None:
    skipped = len(examples.unreadable)
    total = len(examples) + skipped
    if skipped > min(max(_ALWAYS_SKIPPED, _MOST_SKIPPED * total), total / 2):
        raise BadInput(
            f"{skipped:,} of the {total:,} files in {examples.source} cannot be used, which is "
            f"too many to skip. {'. '.join(_listed(examples.unreadable))}"
        )


def _listed(faults: dict[str, str]) -> list[str]:
    return [f"{file}: {fault}" for file, fault in faults.items()]


def holds_photos(folder: Path) -> bool:
    files = [file for members in files_by_class(folder).values() for file in members]
    sample = _small_pictures(files, 100)
    return sample.count(None) > len(sample) / 2


def _read_now(folder: Path, files: list[Path], preprocessing: Preprocessing) -> _Reading:
    images = np.empty((len(files), *preprocessing.shape), np.uint8)
    keys, faults = np.empty((len(files), 2), "<u4"), dict[int, str]()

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
                    images[at], keys[at] = _converted(content, preprocessing)
                else:
                    images[at], keys[at] = pixels, zlib.crc32(pixels.data)
            except BadInput as error:
                faults.setdefault(at, str(error))
            show(at + 1)
    return _Reading(images, keys, faults)


def _read_lazily(folder: Path, files: list[Path], preprocessing: Preprocessing) -> _Reading:
    """Check each photo and find its keys, but keep no pixels."""
    faults: dict[bytes, str] = {}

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

    def keys_of(at: int) -> bytes:
        try:
            picture = read_picture(content := content_of(at), WORKING_SIDE)
            check_not_blank(picture, preprocessing)
            return np.array(_keys(content, picture), "<u4").tobytes()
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
    keys = cached_map("photo-keys", digests, keys_of, f"Checking the photos in {folder}")
    return _Reading(
        LazyImages(pixels_of, len(files), preprocessing.shape),
        np.frombuffer(b"".join(key or bytes(8) for key in keys), "<u4").reshape(-1, 2),
        {at: faults[digest] for at, digest in enumerate(digests) if not keys[at]},
        digests,
    )


def _small_pictures(files: list[Path], wanted: int) -> list[Picture | None]:
    """A sample of the files, with None for each photo."""
    sample = []
    for file in evenly_spaced(files, wanted):
        with suppress(BadInput):  # it is reported when it is converted
            sample.append(read_small(read_at_most(file, MAX_FILE_BYTES), LARGEST_SMALL_SIDE))
    return sample


def _native_form(files: list[Path], colour: bool | None) -> Preprocessing | None:
    """The form of the files, if most of them share one small size."""
    sample = _small_pictures(files, 500)
    small = [picture for picture in sample if picture]
    for size, count in Counter(picture.full_size for picture in small).most_common(1):
        if count > len(sample) / 2:
            same = [picture for picture in small if picture.full_size == size]
            in_colour = np.stack([np.asarray(picture.in_colour.convert("RGB")) for picture in same])
            if has_colours(in_colour) if colour is None else colour:
                return describe(in_colour)
            return describe(np.stack([picture.grey for picture in same]))
    return None


def _converted(content: bytes, preprocessing: Preprocessing) -> tuple[Pixels, tuple[int, int]]:
    """A file's pixels and its keys."""
    keys = _keys(content, picture := read_picture(content, WORKING_SIDE))
    if preprocessing.scaling and max(picture.full_size) > LARGEST_SMALL_SIDE:
        return to_pixels(content, preprocessing), keys  # which decodes it to a size of its own
    try:
        return convert(picture, preprocessing), keys
    except BlankImage:
        if picture.grey.shape != preprocessing.size:
            raise
        # As in any other kind of data set.
        return np.full(preprocessing.shape, picture.grey[0, 0]), keys


def _keys(content: bytes, picture: Picture) -> tuple[int, int]:
    """A file's keys by pixels and by bytes. Neither depends on the form."""
    if max((grey := picture.grey).shape) > LARGEST_SMALL_SIDE:
        return _photo_key(grey), zlib.crc32(content)
    return (zlib.crc32(grey.data),) * 2


def _photo_key(grey: Pixels) -> int:
    """The same whichever way the photo is turned, since its orientation is metadata too."""
    turns = (np.rot90(side, turn) for side in (grey, grey.T) for turn in range(4))
    return sum(zlib.crc32(turned.tobytes()) for turned in turns) % 2**32
