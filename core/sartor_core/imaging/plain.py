"""Finds what stands on a plain ground: shop images, scans, drawings and screenshots."""

from dataclasses import dataclass

import cv2
import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.imaging import masks

_FAINTEST = 2  # levels from the ground; a white garment on white is little more
_MOST_SPREAD = 4  # of a plain border's levels; paper and sensors are never perfectly even
_EDGE = 0.12  # of the strongest contrast: above JPEG's ringing, below a soft outline
_RINGING = 5  # how many pixels JPEG's ripples reach from an edge
_SPECK = 0.02  # of the largest piece's area


@dataclass(frozen=True)
class Ground:
    level: int
    noise: int  # the ground's own pixels differ from `level` by no more than this


def plain_ground(grey: Pixels) -> Ground | None:
    """The shade that the border has, if it has just one."""
    border = masks.border(grey).astype(int)
    # A studio's pure white or black is ground even where the subject covers much of the border.
    for level in (255, 0):
        offsets = abs(border - level)
        if np.mean(offsets <= _FAINTEST) > 0.4:
            return Ground(level, _noise(np.quantile(offsets[offsets <= 16], 0.8)))
    level = int(np.median(border))
    spread = np.quantile(abs(border - level), 0.8)
    return Ground(level, _noise(spread)) if spread <= _MOST_SPREAD else None


def commoner_tone(grey: Pixels) -> Ground | None:
    """The ground of a two-tone picture that is cropped so tightly that the border shows both."""
    level = int(np.median(grey))
    contrast = _contrast(grey, level)
    is_two_tone = np.mean((contrast > 2 * _MOST_SPREAD) & (contrast < contrast.max() / 2)) < 0.1
    is_clear = np.mean(contrast >= max(contrast.max() / 2, 32)) > 0.1
    return Ground(level, 2 * _MOST_SPREAD) if is_two_tone and is_clear else None


def is_mostly_bare(grey: Pixels) -> bool:
    """Whether most of the picture has one shade, as a sheet of paper does."""
    sample = grey[::4, ::4]
    return bool(np.mean(_contrast(sample, int(np.median(sample))) <= 2 * _MOST_SPREAD) > 0.6)


def _noise(spread: float | np.floating) -> int:
    return max(_FAINTEST, round(3 * float(spread)))


def levelled(grey: Pixels) -> Pixels:
    """The image with its grain and smooth shading taken out, as on paper under a lamp."""
    small = cv2.resize(grey, (48, 48), interpolation=cv2.INTER_AREA)
    shading = cv2.resize(cv2.medianBlur(small, 21), grey.shape[::-1])
    return np.asarray(cv2.addWeighted(cv2.blur(grey, (3, 3)), 1, shading, -1, 128), np.uint8)


def inner_picture(grey: Pixels, ground: Ground) -> tuple[Pixels, Ground] | None:
    """A picture with its own black or white ground that was pasted onto this one, if any."""
    contrast = _contrast(grey, ground.level)
    for level in (0, 255):
        gap = abs(level - ground.level)
        if gap <= ground.noise + 1:
            continue
        tile = grey[masks.bounds(masks.main_parts(masks.above(contrast, gap / 2), 0.5))]
        if min(tile.shape) < 24:
            continue
        inner = _contrast(tile, level)[1:-1, 1:-1]  # JPEG smears the outermost pixels
        own_ground = inner <= min(gap / 2, 12)
        corners = own_ground[:: len(inner) - 1, :: inner.shape[1] - 1]
        if masks.border(own_ground).mean() > 0.4 and corners.sum() >= 2 and _spanned(inner):
            return tile, Ground(level, _FAINTEST)
    return None


def _spanned(contrast: Pixels) -> bool:
    """Whether something spans most of the tile, as a print on a black bag does not."""
    subject = contrast[masks.bounds(masks.above(contrast, 40))]
    return bool(np.divide(subject.shape, contrast.shape).max() > 0.65)


def ink(grey: Pixels, ground: Ground) -> tuple[Pixels, Pixels]:
    """Each pixel's contrast with the ground, and the mask of where that is clear."""
    contrast = _contrast(grey, ground.level)
    level = max(2 * ground.noise, _EDGE * int(contrast.max()))
    return contrast, masks.main_parts(masks.above(contrast, level), _SPECK)


def pale_silhouette(contrast: Pixels, clear: Pixels, ground: Ground) -> Pixels | None:
    """The whole subject, if much of it has nearly the ground's shade: a white shirt on white."""
    radius = max(1, max(contrast.shape) // 120)
    faint = masks.above(cv2.blur(contrast, (3, 3)), ground.noise)
    whole = masks.main_parts(masks.shrunk(masks.filled(masks.grown(faint, radius)), radius), 0.2)
    pale = whole > masks.grown(clear, _RINGING)
    # Bare ground inside a ring or a bag's handle has no shading, and cloth has some.
    pale_area, shaded_area = np.count_nonzero(pale), np.count_nonzero(faint[pale])
    mostly_pale = pale_area > 0.3 * np.count_nonzero(whole)
    if not (mostly_pale and shaded_area > 0.15 * pale_area):
        return None
    # A pale rectangle is a backdrop, not a garment.
    return whole if whole[masks.bounds(whole)].mean() < 0.95 else None


def _contrast(grey: Pixels, level: int) -> Pixels:
    return np.maximum(grey, level) - np.minimum(grey, level)
