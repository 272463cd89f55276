"""A folder of image files for each class."""

import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.datasets.examples import Examples
from sartor_core.datasets.layout import FORMS
from sartor_core.errors import BadInput, BlankImage
from sartor_core.files import files_under, read_at_most, visible
from sartor_core.form import ImageForm
from sartor_core.imaging.convert import WORKING_SIDE, convert
from sartor_core.imaging.decode import read_grey, read_picture
from sartor_core.imaging.describe import describe
from sartor_core.limits import MAX_FILE_BYTES
from sartor_core.terminal import progress

_MAX_NATIVE_SIDE = 64  # larger files are photos, not ready-made model input
_NOT_IMAGES = ".txt .md .json .xml .csv .html .onnx .xmp .aae .mov .mp4".split()  # noqa: SIM905
_MOST_SKIPPED, _ALWAYS_SKIPPED = 0.1, 5  # a share of the files, and a number that is always allowed


def files_by_class(folder: Path) -> dict[str, list[Path]]:
    by_class = {
        entry.name: [file for file in files_under(entry) if file.suffix.lower() not in _NOT_IMAGES]
        for entry in visible(folder)
        if entry.is_dir()
    }
    return {name: files for name, files in by_class.items() if files}


def read(folder: Path, form: ImageForm | None, photo_form: ImageForm) -> Examples:
    """Convert the files to `form`. With none given, find the form that they have."""
    if not (by_class := files_by_class(folder)):
        raise BadInput(f"{folder} holds no data set. Expected {FORMS}")
    files = [file for members in by_class.values() for file in members]
    native = None if form else _native_form(files)
    form = form or native or photo_form
    images, keys = (
        np.empty((len(files), *form.size), np.uint8),
        np.empty((len(files), 2), np.uint32),
    )
    skipped: dict[int, str] = {}
    with progress(f"Reading {folder}", len(files)) as show:
        for at, file in enumerate(files):
            try:
                images[at], keys[at] = _convert(file, form)
            except BadInput as error:
                skipped[at] = f"{file}: {error}"
            show(at + 1)
    if len(skipped) > min(max(_ALWAYS_SKIPPED, _MOST_SKIPPED * len(files)), len(files) / 2):
        raise BadInput(
            f"{len(skipped):,} of the {len(files):,} files in {folder} cannot be used, which is "
            f"too many to skip. {'. '.join(skipped.values())}"
        )

    labels = np.repeat(np.arange(len(by_class)), [len(members) for members in by_class.values()])
    examples = Examples(
        str(folder),
        images,
        labels,
        classes=list(by_class),
        notes=[f"Skipped {fault}" for fault in skipped.values()],
        form=form,
        from_photos=not native,
        files=np.array([str(file) for file in files], object),
        file_keys=keys[:, 0],
        byte_keys=keys[:, 1],
    )
    return examples[np.delete(np.arange(len(files)), list(skipped))] if skipped else examples


def _native_form(files: list[Path]) -> ImageForm | None:
    """The form of the files, if most of them share one small size."""
    sample: list[Pixels | None] = []
    for file in files[:: max(1, len(files) // 500)]:
        with suppress(BadInput):  # it is reported when it is converted
            sample.append(read_grey(read_at_most(file, MAX_FILE_BYTES), _MAX_NATIVE_SIDE))
    small = [image for image in sample if image is not None]
    for size, count in Counter(image.shape for image in small).most_common(1):
        if count > len(sample) / 2:
            return describe(np.stack([image for image in small if image.shape == size]))
    return None


def _convert(file: Path, form: ImageForm) -> tuple[Pixels, tuple[int, int]]:
    """A file's pixels, and its keys by pixels and by bytes. Neither key depends on the form."""
    content = read_at_most(file, MAX_FILE_BYTES)
    picture = read_picture(content, WORKING_SIDE)
    grey = picture.grey
    is_photo = max(grey.shape) > _MAX_NATIVE_SIDE
    keys = (_photo_key(grey), zlib.crc32(content)) if is_photo else (zlib.crc32(grey.data),) * 2
    try:
        return convert(picture, form), keys
    except BlankImage:
        if grey.shape != form.size:
            raise
        return grey, keys  # as it would be in any other kind of data set


def _photo_key(grey: Pixels) -> int:
    """The same whichever way the photo is turned, since its orientation is metadata too."""
    turns = (np.rot90(side, turn) for side in (grey, grey.T) for turn in range(4))
    return sum(zlib.crc32(turned.tobytes()) for turned in turns) % 2**32
