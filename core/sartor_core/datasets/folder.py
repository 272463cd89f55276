"""A folder of image files for each class."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Images, Integers, LazyImages, Pixels, evenly_spaced
from sartor_core.cache import remembered
from sartor_core.cpus import in_parallel
from sartor_core.datasets.examples import Examples
from sartor_core.datasets.layout import FORMS
from sartor_core.errors import BadInput, BlankImage
from sartor_core.files import files_under, read_at_most, subfolders
from sartor_core.form import LARGEST_SMALL_SIDE, ImageForm, is_photo
from sartor_core.imaging.convert import WORKING_SIDE, convert, stay_unchanged, to_pixels
from sartor_core.imaging.decode import Picture, read_picture, read_small
from sartor_core.imaging.describe import describe, has_colours
from sartor_core.imaging.scaling import check_not_blank
from sartor_core.limits import MAX_FILE_BYTES, MIB
from sartor_core.terminal import progress

_NOT_IMAGES = ".txt .md .json .xml .csv .html .onnx .xmp .aae .mov .mp4".split()  # noqa: SIM905
_BLOCK = 256  # images
_MOST_SKIPPED, _ALWAYS_SKIPPED = 0.1, 5  # a share of the files, and a number that is always allowed


class _Reading(NamedTuple):
    images: Images
    keys: Integers  # [N, 2]
    faults: dict[int, str]  # by position
    digests: list[bytes] | None = None


def files_by_class(folder: Path) -> dict[str, list[Path]]:
    by_class = {
        entry.name: [file for file in files_under(entry) if file.suffix.lower() not in _NOT_IMAGES]
        for entry in subfolders(folder)
    }
    return {name: files for name, files in by_class.items() if files}


def read(
    folder: Path, form: ImageForm | None, photo_form: ImageForm, colour: bool | None
) -> Examples:
    """Convert the files to `form`. With none given, find the form that they have."""
    if not (by_class := files_by_class(folder)):
        raise BadInput(f"{folder} holds no data set. Expected {FORMS}")
    files = [file for members in by_class.values() for file in members]
    native = None if form else _native_form(files, colour)
    form = form or native or photo_form
    reading = (_read_lazily if is_photo(form.shape) else _read_now)(folder, files, form)
    faults = {str(files[at]): fault for at, fault in sorted(reading.faults.items())}
    labels = np.repeat(np.arange(len(by_class)), [len(members) for members in by_class.values()])
    examples = Examples(
        str(folder),
        reading.images,
        labels,
        classes=list(by_class),
        notes=[f"Skipped {fault}" for fault in _listed(faults)],
        form=form,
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


def _read_now(folder: Path, files: list[Path], form: ImageForm) -> _Reading:
    images, keys = np.empty((len(files), *form.shape), np.uint8), np.empty((len(files), 2), "<u4")
    faults: dict[int, str] = {}
    with progress(f"Reading {folder}", len(files)) as show:
        # Small files go faster when each step is done for many before the next.
        for contents in _in_blocks(files, faults):
            native = {}
            for at, content in contents.items():
                try:
                    picture = read_picture(content, WORKING_SIDE)
                    if picture.full_size[::-1] == form.shape and not form.scaling:
                        native[at] = picture
                    else:
                        images[at] = _convert(content, picture, form)
                        keys[at] = _keys(content, picture)
                except BadInput as error:
                    faults[at] = str(error)
            if native:
                keys[list(native)] = [_keys(contents[at], it) for at, it in native.items()]
                images[list(native)] = _convert_native(list(native.values()), form)
            show(max(contents, default=0) + 1)
    return _Reading(images, keys, faults)


def _in_blocks(files: list[Path], faults: dict[int, str]) -> Iterator[dict[int, bytes]]:
    """The files' contents by position. One that cannot be read goes into `faults`."""
    block, size = {}, 0
    for at, file in enumerate(files):
        try:
            block[at] = read_at_most(file, MAX_FILE_BYTES)
            size += len(block[at])
        except BadInput as error:
            faults[at] = str(error)
        if len(block) == _BLOCK or size > MIB:
            yield block
            block, size = {}, 0
    yield block


def _read_lazily(folder: Path, files: list[Path], form: ImageForm) -> _Reading:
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
            check_not_blank(picture, form)
            return np.array(_keys(content, picture), "<u4").tobytes()
        except BadInput as error:
            faults[digests[at]] = str(error)
            return b""

    def pixels_of(at: int) -> Pixels:
        try:
            return to_pixels(content_of(at), form)
        except BadInput as error:
            raise BadInput(f"{files[at]}: {error}") from error

    digests = []
    with progress(f"Reading {folder}", len(files)) as show:
        for digest in in_parallel(digest_of, files):
            digests.append(digest)
            show(len(digests))
    keys = remembered("photo-keys", digests, keys_of, f"Checking the photos in {folder}")
    return _Reading(
        LazyImages(pixels_of, len(files), form.shape),
        np.frombuffer(b"".join(it or bytes(8) for it in keys), "<u4").reshape(-1, 2),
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


def _native_form(files: list[Path], colour: bool | None) -> ImageForm | None:
    """The form of the files, if most of them share one small size."""
    sample = _small_pictures(files, 500)
    small = [picture for picture in sample if picture]
    for size, count in Counter(picture.full_size for picture in small).most_common(1):
        if count > len(sample) / 2:
            same = [picture for picture in small if picture.full_size == size]
            in_colour = np.stack([np.asarray(it.in_colour.convert("RGB")) for it in same])
            if has_colours(in_colour) if colour is None else colour:
                return describe(in_colour)
            return describe(np.stack([picture.grey for picture in same]))
    return None


def _convert(content: bytes, picture: Picture, form: ImageForm) -> Pixels:
    if form.scaling and max(picture.full_size) > LARGEST_SMALL_SIDE:
        return to_pixels(content, form)  # which decodes it to a size of its own
    return _converted(picture, form)


def _convert_native(pictures: list[Picture], form: ImageForm) -> Pixels:
    images = np.stack([picture.grey for picture in pictures])
    for at in np.flatnonzero(~stay_unchanged(images, form)):
        images[at] = _converted(pictures[at], form)
    return images


def _converted(picture: Picture, form: ImageForm) -> Pixels:
    try:
        return convert(picture, form)
    except BlankImage:
        if picture.grey.shape != form.size:
            raise
        return np.full(form.shape, picture.grey[0, 0])  # as in any other kind of data set


def _keys(content: bytes, picture: Picture) -> tuple[int, int]:
    """A file's keys by pixels and by bytes. Neither depends on the form."""
    if max((grey := picture.grey).shape) > LARGEST_SMALL_SIDE:
        return _photo_key(grey), zlib.crc32(content)
    return (zlib.crc32(grey.data),) * 2


def _photo_key(grey: Pixels) -> int:
    """The same whichever way the photo is turned, since its orientation is metadata too."""
    turns = (np.rot90(side, turn) for side in (grey, grey.T) for turn in range(4))
    return sum(zlib.crc32(turned.tobytes()) for turned in turns) % 2**32
