"""Scores for images that a model was not fitted on, and the calibration that rests on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sartor_core.arrays import Flags, Floats, Integers

FOLDS = 5


@dataclass(frozen=True)
class Validation:
    logits: Floats  # [N, C]
    labels: Integers
    fair: Flags  # False where no model could have known the image's class

    @cached_property
    def temperature(self) -> float:
        """One divisor for the logits, so that 90% confident means 90% right."""
        if not self.fair.any():
            return 1.0
        return best_temperature(self.logits[self.fair], self.labels[self.fair])

    @property
    def probabilities(self) -> Floats:
        return softmax(self.logits / self.temperature)

    @property
    def loss(self) -> float:
        on_truth = self.probabilities[np.arange(len(self.labels)), self.labels]
        return float(-np.log(on_truth[self.fair] + 1e-9).sum() / max(1, self.fair.sum()))


def out_of_fold(labels: Integers, score: Callable[[Flags], Floats], count: int = FOLDS) -> Floats:
    """A row for each image. `score` learns from all but the images that it is given, and scores
    those."""
    rounds = list(_folds(labels, count))
    order = np.argsort(np.concatenate([np.flatnonzero(left_out) for left_out in rounds]))
    return np.concatenate([score(left_out) for left_out in rounds])[order]


def has_company(labels: Integers) -> Flags:
    """The only image of a class cannot be recognised while it is left out."""
    return np.asarray(np.bincount(labels)[labels] > 1)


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


def _folds(labels: Integers, count: int) -> Iterator[Flags]:
    """The images that each round leaves out, evenly from every class."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    turns = np.empty(len(labels), int)
    turns[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % count
    return (turns == turn for turn in range(min(count, len(labels))))
