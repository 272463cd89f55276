"""Brings a whole picture to a model's size, as torchvision and transformers do with Pillow."""

import math

import numpy as np
from PIL import Image

from sartor_core.arrays import Pixels
from sartor_core.errors import BlankImage
from sartor_core.imaging.decode import Picture
from sartor_core.imaging.preprocessing import Preprocessing, Scaling


def side_to_decode(preprocessing: Preprocessing, scaling: Scaling) -> int:
    """The least that the picture's shorter side must keep."""
    return scaling.oversampling * max(scaling.resize or preprocessing.size)


def scaled(picture: Picture, preprocessing: Preprocessing, scaling: Scaling) -> Pixels:
    image = picture.in_colour if preprocessing.channels > 1 else picture.image.convert("L")
    width, height = _resized(picture.full_size, scaling.resize or list(preprocessing.size))
    to_whole = round if scaling.rounding == "even" else math.floor
    left, top = (
        to_whole((width - preprocessing.width) / 2),
        to_whole((height - preprocessing.height) / 2),
    )
    # Only the part that is kept is resized, or a narrow strip would grow huge.
    box = (
        left * image.width / width,
        top * image.height / height,
        (left + preprocessing.width) * image.width / width,
        (top + preprocessing.height) * image.height / height,
    )
    interpolation = Image.Resampling[scaling.interpolation.upper()]
    image = image.resize((preprocessing.width, preprocessing.height), interpolation, box)
    return np.asarray(image.convert("RGB") if preprocessing.channels > 1 else image)


def check_not_blank(picture: Picture, preprocessing: Preprocessing) -> None:
    """To a model that sees colour, a plain red is not blank."""
    image = picture.in_colour if preprocessing.channels > 1 else picture.image.convert("L")
    if np.ptp(np.array(image.getextrema())) == 0:
        raise BlankImage("the image is blank: every pixel has the same shade")


def _resized(size: tuple[int, int], resize: list[int]) -> tuple[int, int]:
    if len(resize) == 2:
        return resize[1], resize[0]
    width, height = (int(resize[0] * side / min(size)) for side in size)
    return width, height
