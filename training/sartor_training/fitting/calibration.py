"""Temperature scaling: one divisor for the logits, so that 90% confident means 90% right."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Floats, Integers


def best_temperature(logits: Floats, labels: Integers) -> float:
    """The temperature that gives held-out images the least cross-entropy."""
    count, classes = logits.shape
    # Laplace's rule: a few right answers in a row are no proof of certainty.
    doubt = 1 / (count + 2)
    targets = (labels[:, None] == np.arange(classes)) * np.float32(1 - doubt) + doubt / classes

    # The loss is convex in 1/temperature, so bisect on the sign of its slope.
    low, high = 1e-4, 1e4
    for _ in range(30):
        middle = (low * high) ** 0.5
        slope = ((softmax(logits / middle) - targets) * logits).sum(dtype=float)
        low, high = (middle, high) if slope > 0 else (low, middle)
    return float(middle)


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def folds(labels: Integers, count: int) -> Iterator[NDArray[np.bool_]]:
    """For cross-validation: the images that each round leaves out, evenly from every class."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    turns = np.empty(len(labels), int)
    turns[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % count
    return (turns == turn for turn in range(min(count, len(labels))))
