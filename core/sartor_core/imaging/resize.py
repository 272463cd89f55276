"""Scales grey images, one or a batch, with the same arithmetic."""

import functools

import numpy as np

from sartor_core.arrays import Floats, Pixels

_CHUNK_PIXELS = 1 << 20


def resize(images: Pixels, size: tuple[int, int]) -> Pixels:
    """Scale [N, H, W] to [N, *size]: antialiased when shrinking, bilinear when enlarging."""
    count, height, width = images.shape
    if (height, width) == size:
        return images
    rows, columns = _weights(height, size[0]), _weights(width, size[1])
    resized = np.empty((count, *size), np.uint8)
    step = max(1, _CHUNK_PIXELS // (max(height, size[0]) * max(width, size[1])))
    for start in range(0, count, step):
        chunk = images[start : start + step].astype(np.float32)
        resized[start : start + step] = np.rint(rows @ chunk @ columns.T)
    return resized


@functools.lru_cache(maxsize=32)
def _weights(source: int, target: int) -> Floats:
    """[target, source]: each new pixel is the mean over its area, or one old pixel's if larger."""
    step = source / target
    centres = (np.arange(target)[:, None] + 0.5) * step
    reach, starts = max(step, 1) / 2, np.arange(source)
    overlap = np.minimum(centres + reach, starts + 1) - np.maximum(centres - reach, starts)
    overlap = overlap.clip(min=0)
    return np.asarray(overlap / overlap.sum(axis=1, keepdims=True), np.float32)
