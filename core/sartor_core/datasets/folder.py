"""A folder of image files for each class."""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.datasets.examples import Examples
from sartor_core.errors import BadInput, BlankImage
from sartor_core.files import files_under, read_at_most, visible
from sartor_core.form import ImageForm, describe
from sartor_core.imaging.convert import to_pixels
from sartor_core.imaging.decode import read_grey
from sartor_core.limits import MAX_FILE_BYTES
from sartor_core.terminal import progress

_MAX_NATIVE_SIDE = 64  # larger files are photos, not ready-made model input
_NOT_IMAGES = {".txt", ".md", ".json", ".xml", ".csv", ".xmp", ".aae", ".mov", ".mp4"}


def read(folder: Path, form: ImageForm | None, photo_form: ImageForm) -> Examples:
    """Convert the files to `form`. With none given, find the form that they have."""
    by_class = {
        entry.name: [file for file in files_under(entry) if file.suffix.lower() not in _NOT_IMAGES]
        for entry in visible(folder)
        if entry.is_dir()
    }
    by_class = {name: files for name, files in by_class.items() if files}
    if not by_class:
        raise BadInput(
            f"{folder} holds no data set: expected IDX files or a folder of images for each class"
        )
    files = [file for members in by_class.values() for file in members]
    form = form or _native_form(files) or photo_form
    images, keys = np.empty((len(files), *form.size), np.uint8), np.empty(len(files), np.uint32)
    with progress(f"Reading {folder}", len(files)) as show:
        for at, file in enumerate(files):
            images[at], keys[at] = _convert(file, form)
            show(at + 1)

    labels = np.repeat(np.arange(len(by_class)), [len(members) for members in by_class.values()])
    return Examples(
        str(folder),
        images,
        labels,
        classes=list(by_class),
        undivided=True,
        form=form,
        files=np.array([str(file) for file in files], object),
        file_keys=keys,
    )


def _native_form(files: list[Path]) -> ImageForm | None:
    """The form of the files, if most of them share one small size."""
    sample: list[Pixels | None] = []
    for file in files[:: max(1, len(files) // 500)]:
        with _naming(file):
            sample.append(read_grey(read_at_most(file, MAX_FILE_BYTES), _MAX_NATIVE_SIDE))
    small = [image for image in sample if image is not None]
    for size, count in Counter(image.shape for image in small).most_common(1):
        if count > len(sample) / 2:
            return describe(np.stack([image for image in small if image.shape == size]))
    return None


def _convert(file: Path, form: ImageForm) -> tuple[Pixels, int]:
    """A file's pixels, and a key that does not depend on the form."""
    with _naming(file):
        content = read_at_most(file, MAX_FILE_BYTES)
        native = read_grey(content, _MAX_NATIVE_SIDE)
        key = zlib.crc32(content if native is None else native.tobytes())
        try:
            return to_pixels(content, form), key
        except BlankImage:
            if native is None or native.shape != form.size:
                raise
            return native, key  # as it would be in any other kind of data set


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from error
