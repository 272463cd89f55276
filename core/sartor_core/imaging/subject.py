"""Cuts the subject out of a picture and frames it as the data set's images are framed."""

import cv2
import numpy as np

from sartor_core.arrays import Floats, Pixels
from sartor_core.errors import BlankImage
from sartor_core.imaging import masks, plain, ruling, scene
from sartor_core.imaging.decode import Picture

cv2.setNumThreads(0)  # callers convert files in parallel, and OpenCV's pool would fight them

_SOLID_FILL = 0.9  # data sets that leave a wider margin hold strokes: digits, letters, signs
_PEN, _HAIRLINE = 0.12, 0.05  # the least stroke width, over the subject's span, in those and others
_CLOTH = 0.6  # a silhouette's brightness
_DETAIL, _MUTED = 0.11, 0.025  # the spread of its shading
_DIMMEST_BODY = 0.5  # of the strongest contrast
_FLAT = 16  # levels: a subject's shading is not amplified beyond this spread, which would be noise
_SHARPENING = 0.4


def frame_subject(picture: Picture, size: tuple[int, int], fill: float) -> Pixels:
    """The subject, light on black, centred, and scaled to span `fill` of the frame."""
    return _framed(_subject(picture, strokes=fill < _SOLID_FILL), size, fill)


def _subject(picture: Picture, strokes: bool) -> Floats:
    """Light on black and tightly cropped, by the simplest method that fits the picture."""
    grey, alpha, rgb = picture.grey, picture.cutout, np.asarray(picture.image.convert("RGB"))
    if alpha is not None and not strokes and masks.border(alpha).mean() < 128:
        return _shaded(grey, masks.main_parts(masks.above(alpha, alpha.max() // 2), 0.02))
    if (strokes or plain.is_mostly_bare(grey)) and (
        bare := ruling.without_ruling(grey)
    ) is not None:
        grey = bare
    ground = plain.plain_ground(grey) or (plain.commoner_tone(grey) if strokes else None)
    if strokes and ground is None:
        paper = plain.levelled(grey)
        if ground := plain.plain_ground(paper):
            grey = paper
    if ground is None:
        return _shaded(grey, scene.silhouette(rgb))
    grey, ground = plain.inner_picture(grey, ground) or (grey, ground)
    if strokes:
        return _inked(*plain.ink(grey, ground), ground, _PEN)
    return _on_plain_ground(grey, ground, coloured=bool(np.ptp(rgb[::8, ::8], axis=2).max() > 48))


def _on_plain_ground(grey: Pixels, ground: plain.Ground, coloured: bool) -> Floats:
    contrast, clear = plain.ink(grey, ground)
    if (whole := plain.pale_silhouette(contrast, clear, ground)) is not None:
        return _shaded(grey, whole)
    ink = _inked(contrast, clear, ground, _HAIRLINE)
    body = np.median(contrast[clear > 0]) / contrast.max()
    if body >= _DIMMEST_BODY:
        return ink
    # A light garment, which its own dark print or sleeves would outshine.
    if coloured:  # a change of hue turns into shading that the cloth does not have
        cloth = clear | masks.above(contrast, 4 * ground.noise)
        return _shaded(grey, masks.main_parts(cloth, 0.02), _MUTED)
    return np.asarray(ink ** max(0.35, np.log(_DIMMEST_BODY) / np.log(body)), np.float32)


def _inked(contrast: Pixels, clear: Pixels, ground: plain.Ground, least_stroke: float) -> Floats:
    """The contrast with the ground, from 0 to 1."""
    box = _bounds(clear)
    ink = contrast[box].clip(min=ground.noise) - ground.noise
    return np.asarray(_thickened(ink, clear[box], least_stroke) / ink.max(), np.float32)


def _thickened(ink: Pixels, mask: Pixels, least: float) -> Pixels:
    """Widen a line drawing's strokes, which would fade when scaled down."""
    depth = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3)
    half_width = 2 * depth[depth > 0].mean() - 1  # depth rises evenly to a stroke's middle
    radius = int(least * max(mask.shape) / 2 - half_width)
    return ink if radius < 1 else masks.grown(np.pad(ink, radius), radius)


def _shaded(grey: Pixels, mask: Pixels, strength: float = _DETAIL) -> Floats:
    """A bright silhouette with its folds and prints in negative, whatever its own colour."""
    box = _bounds(mask)
    shades, inside = grey[box].astype(np.float32), mask[box] > 0
    detail = (np.median(shades[inside]) - shades) / max(shades[inside].std(), _FLAT)
    return np.asarray((_CLOTH + strength * detail).clip(0.15, 1) * inside, np.float32)


def _bounds(mask: Pixels) -> masks.Box:
    if not mask.any():
        raise BlankImage("the image is blank: nothing stands out from its ground")
    return masks.bounds(mask)


def _framed(subject: Floats, size: tuple[int, int], fill: float) -> Pixels:
    """Scale, centre, sharpen and stretch the contrast, much as Fashion-MNIST's makers did."""
    scale = fill * min(size[0] / subject.shape[0], size[1] / subject.shape[1])
    height, width = (max(1, round(side * scale)) for side in subject.shape)
    top, left = (size[0] - height + 1) // 2, (size[1] - width + 1) // 2
    frame = np.zeros(size, np.float32)
    frame[top : top + height, left : left + width] = cv2.resize(
        subject, (width, height), interpolation=cv2.INTER_AREA
    )
    frame = (frame + _SHARPENING * (frame - cv2.blur(frame, (3, 3)))).clip(min=0)
    return np.asarray(np.rint(frame * (255 / max(frame.max(), 1e-6))), np.uint8)
