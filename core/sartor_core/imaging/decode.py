"""Decodes a file into upright 8-bit pixels, whatever its depth, palette or transparency."""

import contextlib
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from PIL import ExifTags, Image

from sartor_core.arrays import Pixels
from sartor_core.errors import TooMuchMemory
from sartor_core.imaging.depth import is_deep, range_of, values_of
from sartor_core.imaging.formats import opened
from sartor_core.imaging.memory import memory_needed
from sartor_core.limits import MIB

Side = Callable[[int, int], int]  # `max` for the longer side, or `min` for the shorter
Range = list[float] | None  # the values for black and white in files of over 8 bits

_GREY_MODES = ("1", "L", "LA")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]
_RESULT_BYTES = 16  # a pixel
_STRIP_PIXELS = 1 << 19
# Huge images are decoded one at a time, so peak memory does not grow with the number of callers.
_HUGE = 128 * MIB
_huge_decode = threading.Lock()


@dataclass(frozen=True)
class Picture:
    image: Image.Image  # upright and opaque, in mode L or RGB
    cutout: Pixels | None  # the alpha channel, where it outlines a subject with colours of its own
    full_size: tuple[int, int]  # the file's own width and height, upright
    in_colour: Image.Image  # as `image`, except that a drawing in one ink keeps that ink's colour

    @property
    def reduced(self) -> bool:
        return self.image.size != self.full_size

    @cached_property
    def grey(self) -> Pixels:
        """Read-only."""
        return np.asarray(self.image if self.image.mode == "L" else self.image.convert("L"))

    def with_grey(self, grey: Pixels) -> Self:
        return replace(self, image=Image.fromarray(grey))


def read_small(data: bytes, max_side: int, deep_range: Range = None) -> Picture | None:
    """The file's picture as it is, or None, without decoding, if a side is too long."""
    with opened(data) as image:
        return None if max(image.size) > max_side else _decode(image, max_side, max, deep_range)


def read_picture(
    data: bytes, side: int, max_memory: float = math.inf, of: Side = max, deep_range: Range = None
) -> Picture:
    """The file's picture, shrunk by a whole factor so that one side stays at least `side`.

    Raises `TooMuchMemory`, before decoding, if that would take more than `max_memory` bytes.
    """
    with opened(data) as image:
        return _decode(image, side, of, deep_range, max_memory)


def _decode(
    image: Image.Image, side: int, of: Side, deep_range: Range, max_memory: float = math.inf
) -> Picture:
    width, height = image.size
    factor = of(width, height) // side
    if factor > 1:  # JPEG can skip most of its work for a smaller result
        image.draft(None, (max(1, width // factor), max(1, height // factor)))
    factor = max(1, of(*image.size) // side)
    memory = memory_needed(image, (width, height))
    if of is min:  # the result can then be large, and flattening copies it
        memory += _RESULT_BYTES * image.width * image.height // factor**2
    if memory > max_memory:
        raise TooMuchMemory(f"this {image.format} image of {width:,}×{height:,} pixels", memory)
    with _huge_decode if memory > _HUGE else contextlib.nullcontext():
        _match_transparency_depth(image)
        before = image.size
        image.load()  # which turns a TIFF by itself
        small, turn = _shrink(image, factor, deep_range), _turn(image)
        is_turned = (image.size != before) != (turn in _QUARTER_TURNS)
        if small is not image:
            image.close()
    upright = small if turn is None else small.transpose(turn)
    flat, cutout, in_colour = _flatten(upright)
    return Picture(flat, cutout, (height, width) if is_turned else (width, height), in_colour)


def _turn(image: Image.Image) -> Image.Transpose | None:
    if image.format == "PNG" and not image.info:  # asking costs a tenth of a small file's time
        return None
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata is no reason to refuse sound pixels
        return None


def _match_transparency_depth(image: Image.Image) -> None:
    """Pillow scales a PNG's pixels to 8 bits but not the colour that it names as transparent."""
    key = image.info.get("transparency")
    if image.format == "PNG" and isinstance(key, tuple) and max(key) > 255:
        image.info["transparency"] = tuple(level >> 8 for level in key)


def _shrink(image: Image.Image, factor: int, deep_range: Range) -> Image.Image:
    """Convert and reduce in strips, so that a large image is never held twice."""
    eight_bit = (
        partial(_from_deep, image, range_of(image, deep_range)) if is_deep(image) else _plain
    )
    if factor == 1:
        return eight_bit(image)
    rows = factor * max(1, _STRIP_PIXELS // (image.width * factor))
    strips = []
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        strips.append(np.asarray(eight_bit(strip).reduce(factor)))
    return Image.fromarray(np.concatenate(strips))


def _plain(image: Image.Image) -> Image.Image:
    """The image in mode L, LA, RGB or RGBA."""
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    mode += "A" if image.has_transparency_data else ""
    return image if (image.format, image.mode) == ("PNG", mode) else image.convert(mode)


def _from_deep(whole: Image.Image, ends: Sequence[float], image: Image.Image) -> Image.Image:
    with np.errstate(all="ignore"):
        levels = np.nan_to_num((values_of(whole, image) - ends[0]) * (255 / (ends[1] - ends[0])))
    grey = Image.fromarray(np.rint(levels.clip(0, 255)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(np.asarray(image) != image.info["transparency"]))
    return grey


def _flatten(image: Image.Image) -> tuple[Image.Image, Pixels | None, Image.Image]:
    """Remove the alpha channel, keeping whatever it shows. `Picture` names the results."""
    if not image.mode.endswith("A"):
        return image, None, image
    alpha, colour = np.asarray(image.getchannel("A")), image.convert(image.mode[:-1])
    if alpha.min() == alpha.max() > 0:
        return colour, None, colour
    visible = np.asarray(colour.convert("L"))[alpha > alpha.max() // 2]
    # With one ink, the picture lives in the alpha channel. Light ink needs a dark ground.
    one_ink = visible.size == 0 or np.ptp(visible) <= 8
    light = one_ink and visible.size > 0 and visible.min() > 127
    ground = Image.new(colour.mode, colour.size, "black" if light else "white")
    flat = Image.composite(colour, ground, image.getchannel("A"))
    if one_ink:
        return Image.fromarray(alpha if light else 255 - alpha), None, flat
    return flat, alpha, flat
