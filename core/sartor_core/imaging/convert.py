"""The one conversion from an image file to a model's input, for serving and training alike."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

import numpy as np

from sartor_core.arrays import Flags, Pixels
from sartor_core.errors import BadInput
from sartor_core.form import LARGEST_SMALL_SIDE, ImageForm
from sartor_core.imaging import placement, scaling
from sartor_core.imaging.decode import Picture, read_picture, read_small
from sartor_core.imaging.placement import GROUND_TOLERANCE
from sartor_core.imaging.resize import resize

# Enough to place a small subject's edges, and a 12-megapixel JPEG still decodes at an eighth.
WORKING_SIDE = 400
_CLEAR_BORDER = 0.95  # the share of it that is one ground, where a subject has a margin
_SMALL_FILE, _WORTH_A_BATCH = 8192, 4  # bytes, and files
_SAME_SHAPE = 0.15  # how far two aspect ratios may differ


def to_pixels(data: bytes, form: ImageForm, max_memory: float = math.inf) -> Pixels:
    """The pixels that a model of this form should see for the file.

    Thread-safe and deterministic. Raises `BlankImage`, `TooLarge` or `BadInput`, nothing else.
    """
    if form.scaling:
        side = scaling.side_to_decode(form, form.scaling)
        return convert(read_picture(data, side, max_memory, of=min), form)
    return convert(read_picture(data, max(WORKING_SIDE, *form.size), max_memory), form)


def convert(picture: Picture, form: ImageForm) -> Pixels:
    scaling.check_not_blank(picture, form)
    if form.scaling:
        return scaling.scaled(picture, form, form.scaling)
    grey = picture.grey
    if form.has_own_levels and _has_levels_of(form, grey):
        picture = picture.with_grey(grey := form.stretched(grey))

    size = (form.width, form.height) if form.transposed else form.size
    if form.framing == "full":
        pixels = resize(grey[np.newaxis], size)[0]
    else:
        is_native, is_framed = grey.shape == size and not picture.reduced, False
        if is_native or form.framing == "in-place" or _is_tight_crop(grey, size, form):
            [on_dark], [is_framed] = _whole_frames(resize(grey[np.newaxis], size), form)
        if not is_framed:
            from sartor_core.imaging.subject import frame_subject  # loads OpenCV

            on_dark = frame_subject(picture, size, form.fill)
        pixels = on_dark if form.ground == "dark" else 255 - on_dark
    if form.has_own_levels:
        pixels = np.rint(form.black + pixels * ((form.white - form.black) / 255))
    return np.ascontiguousarray(pixels.T if form.transposed else pixels, np.uint8)


def ready_made(files: Sequence[bytes | memoryview], form: ImageForm) -> dict[int, Pixels]:
    """The pixels of the small files that `convert` would leave alone, by position."""
    if len(files) < _WORTH_A_BATCH or form.scaling or max(form.size) > LARGEST_SMALL_SIDE:
        return {}
    greys = {}
    for at, file in enumerate(files):
        if len(file) <= _SMALL_FILE:
            with suppress(BadInput):  # `to_pixels` will say why
                picture = read_small(bytes(file), max(form.size))
                if picture and picture.grey.shape == form.size:
                    greys[at] = picture.grey
    if not greys:
        return {}
    images = np.stack(list(greys.values()))
    usable = stay_unchanged(images, form) & (np.ptp(images, axis=(1, 2)) > 0)  # not blank
    return dict(compress(greys.items(), usable))


def stay_unchanged(greys: Pixels, form: ImageForm) -> Flags:
    """Which images of the form's own size `convert` is sure to leave alone. Asking for many at
    once is far quicker than converting each."""
    if form.scaling or form.has_own_levels or form.transposed:
        return np.zeros(len(greys), bool)
    if form.framing == "full":
        return np.ones(len(greys), bool)
    on_dark, is_framed = _whole_frames(greys, form)
    pixels = on_dark if form.ground == "dark" else 255 - on_dark
    return np.asarray(is_framed & (pixels == greys).all(axis=(1, 2)))


def _has_levels_of(form: ImageForm, grey: Pixels) -> bool:
    """Whether the file was saved with the data set's own values. JPEG overshoots those a little."""
    below, above = form.black - grey.astype(np.int16), grey - np.int16(form.white)
    outside, contrast = np.maximum(below, above), form.white - form.black
    return bool(outside.max() <= contrast / 2 + 8 and np.mean(outside > contrast / 8 + 4) <= 0.02)


def _whole_frames(images: Pixels, form: ImageForm) -> tuple[Pixels, Flags]:
    """Each image light on dark, and whether it is framed as the data set's images are."""
    has_ground = _black_or_white(images) > 0
    on_dark = np.where(_are_on_light(images, has_ground, form)[:, None, None], 255 - images, images)
    if form.framing == "in-place":
        return on_dark, np.ones(len(images), bool)
    if form.placement:
        return on_dark, has_ground & placement.are_within(form.placement, on_dark)
    return on_dark, has_ground


def _is_tight_crop(grey: Pixels, size: tuple[int, int], form: ImageForm) -> bool:
    """Such a subject covers so much of the border that its ground cannot be found there."""
    aspect = grey.shape[0] / grey.shape[1] * size[1] / size[0]
    return bool(
        form.polarity
        and abs(aspect - 1) <= _SAME_SHAPE
        and _black_or_white(grey[np.newaxis]) > 0.4
        and abs(placement.light_ground(grey[np.newaxis])) < _CLEAR_BORDER
    )


def _are_on_light(images: Pixels, has_ground: Flags, form: ImageForm) -> Flags:
    lightness = placement.light_ground(images)
    on_light = lightness >= 0 if form.ground == "light" else lightness > 0
    if form.polarity:
        if (unclear := abs(lightness) < _CLEAR_BORDER).any():
            on_light[unclear] = placement.are_negatives(form.polarity, images[unclear])
    elif len(on_grey := images[~has_ground]):
        paper = np.median(placement.borders(on_grey), axis=1)
        on_light[~has_ground] = paper > on_grey.mean(axis=(1, 2))
    return on_light


def _black_or_white(images: Pixels) -> placement.Shares:
    """The share of each border that is one or the other."""
    border = placement.borders(images)
    return np.asarray((np.minimum(border, 255 - border) <= GROUND_TOLERANCE).mean(axis=1))
