"""The one conversion from an image file to a model's input, for serving and training alike."""

import math
from functools import partial

import numpy as np

from sartor_core.arrays import Flags, Pixels
from sartor_core.imaging import placement, scaling
from sartor_core.imaging.decode import Picture, read_picture
from sartor_core.imaging.placement import GROUND_TOLERANCE
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.resize import resize

# Enough to place a small subject's edges, and a 12-megapixel JPEG still decodes at an eighth.
WORKING_SIDE = 400
_CLEAR_BORDER = 0.95  # the share of it that is one ground, where a subject has a margin
_SAME_SHAPE = 0.15  # how far two aspect ratios may differ


def to_pixels(data: bytes, preprocessing: Preprocessing, max_memory: float = math.inf) -> Pixels:
    """The pixels that a model of this form should see for the file.

    Thread-safe and deterministic. Raises `BlankImage`, `TooLarge` or `BadInput`, nothing else.
    """
    decode = partial(read_picture, data, max_memory=max_memory, deep_range=preprocessing.deep_range)
    if preprocessing.scaling:
        picture = decode(scaling.side_to_decode(preprocessing, preprocessing.scaling), of=min)
    else:
        picture = decode(max(WORKING_SIDE, *preprocessing.size))
    return convert(picture, preprocessing)


def convert(picture: Picture, preprocessing: Preprocessing) -> Pixels:
    scaling.check_not_blank(picture, preprocessing)
    if preprocessing.scaling:
        return scaling.scaled(picture, preprocessing, preprocessing.scaling)
    grey = picture.grey
    if preprocessing.has_own_levels and _has_levels_of(preprocessing, grey):
        picture = picture.with_grey(grey := preprocessing.stretched(grey))

    size = (
        (preprocessing.width, preprocessing.height)
        if preprocessing.transposed
        else preprocessing.size
    )
    if preprocessing.framing == "full":
        pixels = resize(grey[np.newaxis], size)[0]
    else:
        is_native, is_framed = grey.shape == size and not picture.reduced, False
        if (
            is_native
            or preprocessing.framing == "in-place"
            or _is_tight_crop(grey, size, preprocessing)
        ):
            [on_dark], [is_framed] = _whole_frames(resize(grey[np.newaxis], size), preprocessing)
        if not is_framed:
            from sartor_core.imaging.subject import frame_subject  # loads OpenCV

            on_dark = frame_subject(picture, size, preprocessing.fill)
        pixels = on_dark if preprocessing.ground == "dark" else 255 - on_dark
    if preprocessing.has_own_levels:
        pixels = np.rint(
            preprocessing.black + pixels * ((preprocessing.white - preprocessing.black) / 255)
        )
    return np.ascontiguousarray(pixels.T if preprocessing.transposed else pixels, np.uint8)


def stay_unchanged(greys: Pixels, preprocessing: Preprocessing) -> Flags:
    """Which images of the form's own size `convert` is sure to leave alone. Asking for many at
    once is far quicker than converting each."""
    if preprocessing.scaling or preprocessing.has_own_levels or preprocessing.transposed:
        return np.zeros(len(greys), bool)
    if preprocessing.framing == "full":
        return np.ones(len(greys), bool)
    on_dark, is_framed = _whole_frames(greys, preprocessing)
    pixels = on_dark if preprocessing.ground == "dark" else 255 - on_dark
    return np.asarray(is_framed & (pixels == greys).all(axis=(1, 2)))


def _has_levels_of(preprocessing: Preprocessing, grey: Pixels) -> bool:
    """Whether the file was saved with the data set's own values. JPEG overshoots those a little."""
    below, above = preprocessing.black - grey.astype(np.int16), grey - np.int16(preprocessing.white)
    outside, contrast = np.maximum(below, above), preprocessing.white - preprocessing.black
    return bool(outside.max() <= contrast / 2 + 8 and np.mean(outside > contrast / 8 + 4) <= 0.02)


def _whole_frames(images: Pixels, preprocessing: Preprocessing) -> tuple[Pixels, Flags]:
    """Each image light on dark, and whether it is framed as the data set's images are."""
    has_ground = _black_or_white(images) > 0
    on_dark = np.where(
        _are_on_light(images, has_ground, preprocessing)[:, None, None], 255 - images, images
    )
    if preprocessing.framing == "in-place":
        return on_dark, np.ones(len(images), bool)
    if preprocessing.placement:
        return on_dark, has_ground & placement.are_within(preprocessing.placement, on_dark)
    return on_dark, has_ground


def _is_tight_crop(grey: Pixels, size: tuple[int, int], preprocessing: Preprocessing) -> bool:
    """Such a subject covers so much of the border that its ground cannot be found there."""
    aspect = grey.shape[0] / grey.shape[1] * size[1] / size[0]
    return bool(
        preprocessing.polarity
        and abs(aspect - 1) <= _SAME_SHAPE
        and _black_or_white(grey[np.newaxis]) > 0.4
        and abs(placement.light_ground(grey[np.newaxis])) < _CLEAR_BORDER
    )


def _are_on_light(images: Pixels, has_ground: Flags, preprocessing: Preprocessing) -> Flags:
    lightness = placement.light_ground(images)
    on_light = lightness >= 0 if preprocessing.ground == "light" else lightness > 0
    if preprocessing.polarity:
        if (unclear := abs(lightness) < _CLEAR_BORDER).any():
            on_light[unclear] = placement.are_negatives(preprocessing.polarity, images[unclear])
    elif len(on_grey := images[~has_ground]):
        paper = np.median(placement.borders(on_grey), axis=1)
        on_light[~has_ground] = paper > on_grey.mean(axis=(1, 2))
    return on_light


def _black_or_white(images: Pixels) -> placement.Shares:
    """The share of each border that is one or the other."""
    border = placement.borders(images)
    return np.asarray((np.minimum(border, 255 - border) <= GROUND_TOLERANCE).mean(axis=1))
