"""Opens untrusted image files: eight formats, within the limits, and without noise."""

import contextlib
import ctypes
import functools
import io
import logging
import warnings
from collections.abc import Iterator

from PIL import Image, UnidentifiedImageError

from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput, SartorError, TooLarge
from sartor_core.limits import MAX_FILE_BYTES, MAX_FILE_PIXELS, MIB

# Pillow knows dozens more, and runs Ghostscript for one of them.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF")
_NAMES = "PNG, JPEG, HEIC, AVIF, WebP, BMP, GIF or TIFF"
# Pillow keeps a pointer per row, so a one-pixel-wide image costs far more than its pixels.
MAX_SIDE = 65_535


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """The image with only its header read. Any failure in the block becomes a `BadInput`."""
    if not data:
        raise BadInput("the file is empty")
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(
            f"the file has {len(data):,} bytes and the limit is {MAX_FILE_BYTES // MIB} MiB; "
            "save it smaller"
        )
    _configure_pillow()
    try:
        with Image.open(io.BytesIO(data), formats=_formats(data)) as image:
            if image.width * image.height > MAX_FILE_PIXELS or max(image.size) > MAX_SIDE:
                raise _too_many_pixels(f"{image.width:,}×{image.height:,}")
            yield image
    except SartorError:
        raise
    except Image.DecompressionBombError:
        raise _too_many_pixels("too many") from None
    except UnidentifiedImageError:
        raise BadInput(f"not a {_NAMES} image, or its header is damaged") from None
    except Exception as error:  # decoders raise nearly every built-in kind on damaged files
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise BadInput(f"the image is damaged or of an unsupported kind: {cause}") from None


def _too_many_pixels(count: str) -> TooLarge:
    return TooLarge(
        f"the image has {count} pixels and the limit is {MAX_FILE_PIXELS:,} in all "
        f"and {MAX_SIDE:,} a side; scale it down"
    )


def as_file(image: Image.Image | Pixels, kind: str = "PNG") -> bytes:
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def _formats(data: bytes) -> tuple[str, ...]:
    if data[:2] in (b"II", b"MM"):
        _silence_libtiff()
    if data[4:8] != b"ftyp":
        return _FORMATS
    _load_heif()
    return ("AVIF", "HEIF")


@functools.cache
def _silence_libtiff() -> None:
    """It prints its errors itself. Pillow's wheels carry a copy, which is loaded already."""
    from importlib.metadata import files

    for file in files("pillow") or []:
        if file.name.startswith("libtiff"):
            ctypes.CDLL(str(file.locate())).TIFFSetErrorHandler(None)


@functools.cache
def _load_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


@functools.cache
def _configure_pillow() -> None:
    """Process-wide: Pillow has no other settings, and undoing these is not thread-safe."""
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_FILE_PIXELS)
    # A damaged file gets one error for its sender, not lines in the server's log.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("PIL.TiffImagePlugin").disabled = True
