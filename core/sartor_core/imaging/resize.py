"""Scales arrays of images, one or a batch, with the same arithmetic. Needs NumPy alone."""

import functools

import numpy as np

from sartor_core.arrays import Floats, Images, LazyImages, Pixels
from sartor_core.imaging.preprocessing import Shape, channels_in, is_large

_CHUNK_PIXELS = 1 << 20
_LUMA = np.array([19595, 38470, 7471], np.uint32)  # Pillow's weights, in 65,536ths


def reshaped(images: Images, shape: Shape) -> Images:
    """The images at another size, in grey or in colour. Large results are made on demand."""
    if images.shape[1:] == shape:
        return images
    if len(images) > 1 and (is_large(shape) or isinstance(images, LazyImages)):
        return LazyImages(lambda at: reshaped(images[at : at + 1], shape)[0], len(images), shape)
    pixels, size = np.asarray(images), (shape[0], shape[1])
    if pixels.ndim == 4 and channels_in(shape) > 1:
        return np.stack([resize(pixels[..., channel], size) for channel in range(3)], axis=3)
    grey = resize(greyed(pixels), size)
    return np.stack([grey] * 3, axis=3) if channels_in(shape) > 1 else grey


def greyed(images: Pixels) -> Pixels:
    if images.ndim == 3:
        return images
    return np.stack([((image @ _LUMA + 2**15) >> 16).astype(np.uint8) for image in images])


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
