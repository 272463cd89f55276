"""What callers may pass as images, and how it is cut into batches that fit a message."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import LazyImages, Pixels
from sartor_core.errors import BadInput, TooLarge
from sartor_core.files import read_at_most
from sartor_core.limits import MAX_FILE_BYTES, MAX_IMAGES_PER_REQUEST, MIB

if TYPE_CHECKING:
    import PIL.Image

Image: TypeAlias = "NDArray[Any] | bytes | str | os.PathLike[str] | IO[bytes] | PIL.Image.Image"
Images: TypeAlias = "NDArray[Any] | LazyImages | Iterable[Image]"
Source: TypeAlias = "Iterable[Images | Image]"

BATCH_SIZE = 2048
FILES_PER_BATCH = 32
_BYTES_PER_BATCH = 8 * MIB
_CAPTURED_BYTES = 64 * MIB  # of the files that an iterator names
_MAX_PIL_SIDE = 2048  # more would only cost time


class Options(TypedDict, total=False):
    """What any call may be given besides its images."""

    model: str  # by default the client's, or else the server's
    version: int  # by default the live one, or for some calls its canary
    digest: str  # only the model with this digest may answer
    pictures: bool  # also return what the model saw
    timeout: float  # seconds, retries included


def check_names(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")


class Files(NamedTuple):
    contents: list[bytes]
    unreadable: dict[int, BadInput]  # their contents are empty, to keep the positions


class _Unread(NamedTuple):
    """A file that is read later, and must not have changed by then."""

    path: Path
    stamp: tuple[int, ...]

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            status = path.stat()
        except (OSError, ValueError):
            return cls(path, ())
        return cls(path, (status.st_ino, status.st_size, status.st_mtime_ns))


Batch = Pixels | Files


def is_array(image: object) -> bool:
    return hasattr(image, "__array__")  # NumPy's and torch's, but not Pillow's


def is_one_image(shape: tuple[int, ...]) -> bool:
    """[H, W] or [H, W, 3]. The shape [N, 3, 3] is taken for grey images of three pixels a side."""
    return len(shape) == 2 or (len(shape) == 3 and shape[2] == 3 != shape[1])


def as_image(array: Any) -> Pixels:
    values = np.asarray(array)
    if not (values.ndim == 2 or values.shape[2:] == (3,)):
        raise _wrong_shape(values, "[H, W] or [H, W, 3]")
    return _as_bytes(values)


def as_batch(array: Any) -> Pixels:
    values = np.asarray(array)
    if is_one_image(values.shape):
        values = values[np.newaxis]
    if not (values.ndim == 3 or values.shape[3:] == (3,)):
        raise _wrong_shape(values, "[N, H, W] or [N, H, W, 3]")
    return _as_bytes(values)


def _wrong_shape(values: NDArray[Any], expected: str) -> BadInput:
    return BadInput(
        f"expected grey or RGB pixels as {expected}, not the shape {list(values.shape)}. Use "
        "classify for one image and classify_batch for many, and put the channels last"
    )


def _as_bytes(values: NDArray[Any]) -> Pixels:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "iu":
        raise BadInput(
            f"pixels of type {values.dtype} could run to 1 or to 255, or be normalised; "
            "pass uint8, for example (x * 255).round().astype('uint8')"
        )
    if values.size and not (values.min() >= 0 and values.max() <= 255):
        raise BadInput(f"pixels must lie within 0–255, not {values.min()} to {values.max()}")
    return values.astype(np.uint8)


def single(image: Image) -> Batch:
    return next(batches([image] if shape_of(image) is None else as_image(image)[np.newaxis]))


def batches(images: "Images | Image", size: int = BATCH_SIZE) -> Iterator[Batch]:
    """Cut any input into batches, in order. Files are read only when their turn comes."""
    if not 1 <= size <= MAX_IMAGES_PER_REQUEST:
        raise BadInput(f"the batch size must be from 1 to {MAX_IMAGES_PER_REQUEST}, not {size}")
    if isinstance(images, LazyImages):
        yield from _slices(images, size)
        return
    if is_array(images) and (array := np.asarray(images)).dtype.kind not in "UO":
        yield from _slices(as_batch(array), size)
        return
    many: Any = [images] if is_single(images) else images
    if not isinstance(many, list | tuple):
        many = map(_captured, many)
    run = None
    for shape, run in groupby(many, shape_of):
        if shape is None:
            yield from _file_batches(run, min(size, FILES_PER_BATCH))
        else:
            while group := list(map(as_image, islice(run, _most_in_batch(shape, size)))):
                yield from _slices(np.array(group), size)
    if run is None:
        raise BadInput("the batch is empty")


def streamed(source: Source, size: int) -> Iterator[Batch]:
    """The batches of each of a source's items in turn."""
    items: Iterable[Any] = [source] if is_array(source) or is_single(source) else source
    for item in items:
        yield from batches(item, size)


def is_single(images: object) -> bool:
    is_file = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    return is_file or not isinstance(images, Iterable)


def with_paths(images: Any) -> tuple[Any, list[str | None]]:
    """The same images, and a list that has each one's path or None once they have been read."""
    paths: list[str | None] = []
    if is_array(images) and np.asarray(images).dtype.kind not in "UO":
        return images, paths
    if hasattr(images, "columns"):
        raise BadInput('pass one column of the table, such as table["path"]')

    def note(image: Any) -> Any:
        paths.append(os.fspath(image) if isinstance(image, str | os.PathLike) else None)
        return image

    many = [images] if is_single(images) else images
    noted = map(note, many)
    return list(noted) if isinstance(many, list | tuple) or is_array(many) else noted, paths


def repeatable(images: Any) -> Any:
    """The same images, in a form that gives them again each time that it is read."""
    if is_array(images):
        return images
    many = [images] if is_single(images) else images
    if isinstance(many, list | tuple):
        return [_captured(image) if hasattr(image, "read") else image for image in many]
    captured, room = [], _CAPTURED_BYTES
    for image in many:
        is_path = isinstance(image, str | os.PathLike)
        captured.append(_Unread.of(Path(image)) if is_path and room < 0 else _captured(image))
        room -= len(captured[-1]) if isinstance(captured[-1], bytes) else 0
    return captured


def _captured(image: Any) -> Any:
    """The image as it is now, since an iterator may give the same object again with a new one."""
    if is_array(image) and not isinstance(image, str):
        return np.asarray(image).copy()
    try:
        return _encoded(image)
    except BadInput as error:
        return error


def shape_of(image: Any) -> tuple[int, ...] | None:
    """Images can share a message if this is the same. Files have no shape."""
    return tuple(image.shape) if is_array(image) and not isinstance(image, str) else None


def _slices(pixels: Pixels | LazyImages, size: int) -> Iterator[Pixels]:
    if 0 in pixels.shape:
        raise BadInput(f"there are no pixels in an array of the shape {list(pixels.shape)}")
    for start in range(0, len(pixels), step := _most_in_batch(pixels.shape[1:], size)):
        yield np.ascontiguousarray(pixels[start : start + step])


def _most_in_batch(shape: tuple[int, ...], size: int) -> int:
    """Asking for more than the usual number of images also allows as many more bytes."""
    if (image_bytes := max(1, math.prod(shape))) > MAX_FILE_BYTES:
        raise TooLarge("raw pixels must have the model's size; pass a photo as a file")
    most_bytes = min(_BYTES_PER_BATCH * max(1, size // BATCH_SIZE), MAX_FILE_BYTES)
    return max(1, min(size, most_bytes // image_bytes))


def _file_batches(images: Iterable[object], size: int) -> Iterator[Files]:
    batch = Files([], {})
    for image in images:
        content, failure = b"", None
        try:
            content = _encoded(image)
        except BadInput as error:
            failure = error
        taken = sum(map(len, batch.contents))
        if len(batch.contents) == size or (taken and taken + len(content) > _BYTES_PER_BATCH):
            yield batch
            batch = Files([], {})
        if failure:
            batch.unreadable[len(batch.contents)] = failure
        batch.contents.append(content)
    yield batch


def _encoded(image: Any) -> bytes:
    if isinstance(image, BadInput):
        raise image
    if isinstance(image, _Unread):
        if _Unread.of(image.path) != image:
            raise BadInput("the file changed after the iterator gave its path; pass its bytes")
        image = image.path
    if isinstance(image, str | os.PathLike):
        return read_at_most(Path(image), MAX_FILE_BYTES)
    if hasattr(image, "read"):
        image = _contents(image)
    if isinstance(image, bytes | bytearray | memoryview):
        if len(image) > MAX_FILE_BYTES:
            raise TooLarge(f"the file is larger than the limit of {MAX_FILE_BYTES // MIB} MiB")
        return bytes(image)
    import PIL.Image

    if not isinstance(image, PIL.Image.Image):
        raise BadInput(
            f"expected an array, a path, bytes, a file or a PIL image, not {type(image)}"
        )
    return _encoded_pil(image)


def _contents(file: Any) -> bytes:
    """The whole file, from its start as Pillow reads it."""
    if isinstance(file, io.TextIOBase):
        raise BadInput("the file is open as text; open it with mode 'rb'")
    content = bytearray()
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        while len(content) <= MAX_FILE_BYTES and (block := file.read(MIB)):
            content += block
    except Exception as error:  # whatever the caller's object raises is that caller's alone
        raise BadInput(f"cannot read the file: {error}") from error
    return bytes(content)


def _encoded_pil(image: "PIL.Image.Image") -> bytes:
    from PIL import ImageOps

    if image.mode == "F":
        raise BadInput("a float image could run to 1 or to 255; convert it to mode L")
    file = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode in ("L", "RGB", "RGBA", "CMYK"):
            upright.thumbnail((_MAX_PIL_SIDE, _MAX_PIL_SIDE))
        # Both are lossless. PNG keeps every kind of transparency, and TIFF takes the other modes.
        fits_png = upright.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
        upright.save(file, "PNG" if fits_png else "TIFF", compress_level=1)
    except Exception as error:  # decoders raise nearly every built-in kind on damaged files
        raise BadInput(f"cannot read the PIL image: {error}") from error
    return file.getvalue()
