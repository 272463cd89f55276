"""Shows where a model looked, by covering each part of an image in turn and asking again."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from sartor_core.arrays import Floats, Pixels

_STEPS, _COVER = 8, 3  # the cover moves by an eighth of the side, and is three such steps wide
_LEAST_SIDE = 224  # pixels of the picture
_HOT = np.array([255, 40, 0], np.float32)


def heat_map(image: Pixels, label: int, probabilities_of: Callable[[Pixels], Floats]) -> Floats:
    """[steps, steps], from 0 to 1: how much the label loses while each part is covered."""
    rows, columns = (np.arange(side) * _STEPS // side for side in image.shape[:2])
    # It hangs over the edges, so that those are not covered less often than the middle.
    spans = np.array([abs(np.arange(_STEPS) - centre) <= _COVER // 2 for centre in range(_STEPS)])
    covers = np.array([np.outer(down, across) for down in spans for across in spans])
    images = np.repeat(image[np.newaxis], len(covers) + 1, axis=0)
    images[1:][covers[:, rows][:, :, columns]] = np.median(image, axis=(0, 1))

    probabilities = probabilities_of(images).astype(float) + 1e-30
    own, others = probabilities[:, label], np.delete(probabilities, label, axis=1).sum(axis=1)
    # The odds still move where the probability is too near 1 to.
    support = own + 0.02 * np.log(own / others)
    losses = (support[0] - support[1:]).clip(min=0)
    heat = np.tensordot(losses, covers, 1) / covers.sum(axis=0)
    return np.asarray((heat - heat.min()) / (np.ptp(heat) or 1), np.float32)


def overlaid(image: Pixels, heat: Floats) -> Pixels:
    """The image, and beside it the same with the heat in red."""
    scale = -(-_LEAST_SIDE // max(image.shape[:2]))
    plain = Image.fromarray(image.repeat(scale, 0).repeat(scale, 1))
    smooth = Image.fromarray(heat).resize(plain.size, Image.Resampling.BICUBIC)
    strength = 0.65 * np.asarray(smooth).clip(0, 1)[..., np.newaxis] ** 2
    marked = np.asarray(plain.convert("L"))[..., np.newaxis] * (1 - strength) + _HOT * strength
    return np.hstack([np.asarray(plain.convert("RGB")), marked.astype(np.uint8)])
