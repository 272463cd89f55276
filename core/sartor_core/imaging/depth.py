"""Brings grey images of more than 8 bits to 8. No image's own brightest pixel sets its scale."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, TiffImagePlugin

from sartor_core.arrays import Floats
from sartor_core.errors import BadInput

_MAX_SAMPLE, _SIGNED_MIN, _SIGNED_MAX = 281, 340, 341  # TIFF tags
_USUAL_WHITES = (1, 255, 65_535)


def is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def values_of(image: Image.Image, part: Image.Image | None = None) -> Floats:
    """Of the image or a part of it. Higher is brighter, whichever way the file counts."""
    values = np.asarray(part or image).astype(np.float32)
    is_white_zero = _tag(image, TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    return np.float32(_full_scale(image)) - values if is_white_zero else values


def range_of(image: Image.Image, known: Sequence[float] | None) -> Sequence[float]:
    """The values for black and white: the data set's if those are `known`, or else the file's."""
    if known:
        return known
    low, high = _tag(image, _SIGNED_MIN) or 0, _tag(image, _SIGNED_MAX) or _tag(image, _MAX_SAMPLE)
    if high and low < high < math.inf:
        return low, high
    brightest = _brightest(image)
    if image.mode.startswith("I;16"):
        if not 0 < brightest < (white := _full_scale(image)) / 256:
            return 0, white
    else:  # such a file has no range of its own, and there are only these conventions
        for white in _USUAL_WHITES[image.mode != "F" :]:
            if not brightest > white:
                return 0, white
    raise BadInput(
        f"the image's values reach {brightest:g}, and neither the file nor the model says which "
        "value is white; save it with 8 bits, or train on files like it"
    )


def _brightest(image: Image.Image) -> float:
    """In strips, so that a large image is never held twice."""
    tops = range(0, image.height, 256)
    strips = (image.crop((0, top, image.width, min(top + 256, image.height))) for top in tops)
    return float(max(np.fmax.reduce(values_of(image, strip), axis=None) for strip in strips))


def _full_scale(image: Image.Image) -> float:
    bits = _tag(image, TiffImagePlugin.BITSPERSAMPLE) or 16
    return 1 if image.mode == "F" else float(2 ** min(bits, 16) - 1)


def _tag(image: Image.Image, number: int) -> float | None:
    value = image.tag_v2.get(number) if isinstance(image, TiffImagePlugin.TiffImageFile) else None
    value = value[0] if isinstance(value, tuple) and value else value
    return float(value) if isinstance(value, int | float) else None
