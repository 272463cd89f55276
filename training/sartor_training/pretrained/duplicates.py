"""Finds the same photo again after it was resized or saved anew."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from sartor_core.arrays import Floats, Images, unit_length
from sartor_core.imaging.resize import reshaped

_LEAST_SIMILARITY = 0.6  # of features; it only decides whose pixels are compared
_THUMBNAIL = (24, 24, 3)
_MOST_DIFFERENCE = 0.1  # between thumbnails, as a share of their contrast
_BLOCK = 512


def near_duplicates(
    images: Images, features: Floats, others: Images, other_features: Floats
) -> Iterator[tuple[int, int]]:
    """Positions in `images` and in `others`. Within one set, each is matched to earlier ones."""
    ours, theirs = (cache(partial(_thumbnail, batch)) for batch in (images, others))
    X, Y = unit_length(features), unit_length(other_features)
    for start in range(0, len(X), _BLOCK):
        similarities = X[start : start + _BLOCK] @ Y.T
        if images is others:
            similarities = np.tril(similarities, start - 1)
        for at, other in enumerate(similarities.argmax(axis=1).tolist(), start):
            if similarities[at - start, other] >= _LEAST_SIMILARITY:
                a, b = ours(at), theirs(other)
                if np.sqrt(np.mean((a - b) ** 2)) <= _MOST_DIFFERENCE * a.std(axis=(0, 1)).mean():
                    yield at, other


def _thumbnail(images: Images, at: int) -> Floats:
    return reshaped(images[at : at + 1], _THUMBNAIL)[0].astype(np.float32)
