"""The one conversion from an image file to a model's input, for serving and training alike."""

import math

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.errors import BlankImage
from sartor_core.form import ImageForm
from sartor_core.imaging.decode import Picture, read_picture
from sartor_core.imaging.resize import resize

# Enough to place a small subject's edges, and a 12-megapixel JPEG still decodes at an eighth.
_WORKING_SIDE = 400
_GROUND_TOLERANCE = 16


def to_pixels(data: bytes, form: ImageForm, max_memory: float = math.inf) -> Pixels:
    """The [height, width] pixels that a model of this form should see for the file.

    Thread-safe and deterministic. Raises `BlankImage`, `TooLarge` or `BadInput`, nothing else.
    """
    picture = read_picture(data, max(_WORKING_SIDE, *form.size), max_memory)
    grey = picture.grey
    if grey.min() == grey.max():
        raise BlankImage("the image is blank: every pixel has the same shade")
    if form.framing == "full":
        return np.asarray(resize(grey[None], form.size)[0])
    pixels = _already_framed(picture, grey, form)
    if pixels is None:
        from sartor_core.imaging.subject import frame_subject  # loads OpenCV

        pixels = frame_subject(picture, form)
    return pixels if form.ground == "dark" else 255 - pixels


def _already_framed(picture: Picture, grey: Pixels, form: ImageForm) -> Pixels | None:
    """Light-on-dark pixels, if the file has the form's size and a black or white ground."""
    if grey.shape != form.size or picture.reduced:
        return None
    border = np.concatenate([grey[0], grey[-1], grey[1:-1, 0], grey[1:-1, -1]])
    dark = np.count_nonzero(border <= _GROUND_TOLERANCE)
    light = np.count_nonzero(border >= 255 - _GROUND_TOLERANCE)
    own, other = (dark, light) if form.ground == "dark" else (light, dark)
    if own == other == 0:
        return None
    on_dark = (own >= other) == (form.ground == "dark")
    return grey if on_dark else 255 - grey
