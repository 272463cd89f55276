"""Scores for images that a model was not fitted on, and the calibration that rests on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sartor_core.arrays import Flags, Floats, Integers
from sartor_core.datasets import Examples

FOLDS = 5
ENOUGH = 100  # held-out images; with fewer, cross-validation adds to them

Score = Callable[[Examples, Examples], Floats]  # learns from the first, and scores the second


@dataclass(frozen=True)
class Validation:
    logits: Floats  # [N, C]
    labels: Integers
    fair: Flags  # False where no model could have known the image's class
    groups: Integers  # negative for held-out images

    @cached_property
    def temperature(self) -> float:
        """One divisor for the logits, so that 90% confident means 90% right."""
        if not self.fair.any():
            return 1.0
        return best_temperature(self.logits[self.fair], self.labels[self.fair])

    def calibrated(self) -> Self:
        return replace(self, logits=self.logits / np.float32(self.temperature))

    @property
    def probabilities(self) -> Floats:
        return softmax(self.logits / self.temperature)

    @property
    def right(self) -> Flags:
        return np.asarray(self.logits.argmax(axis=1) == self.labels)

    @property
    def accuracy(self) -> float:
        return float(self.right[self.fair].mean())

    @property
    def loss(self) -> float:
        on_truth = self.probabilities[np.arange(len(self.labels)), self.labels]
        return float(-np.log(on_truth[self.fair] + 1e-9).sum() / max(1, self.fair.sum()))


def validate(
    score: Score,
    training: Examples,
    held_out: Examples | None = None,
    folds: int = FOLDS,
    enough: float = ENOUGH,
) -> Validation:
    """Scores the held-out images and, if those are few, each training image without its group."""
    scored = []
    if held_out:
        fair = np.isin(held_out.labels, training.labels)
        scored.append((score(training, held_out), held_out.labels, fair, -1 - held_out.group_ids))
    if len(held_out or []) < enough and (fair := has_company(training)).any():
        scores = out_of_fold(training, lambda out: score(training[~out], training[out]), folds)
        scored.append((scores, training.labels, fair, training.group_ids))
    if not scored:
        nothing = np.zeros(0, int)
        return Validation(np.zeros((0, 1), np.float32), nothing, nothing > 0, nothing)
    return Validation(*map(np.concatenate, zip(*scored, strict=True)))


def out_of_fold(examples: Examples, score: Callable[[Flags], Floats], count: int = FOLDS) -> Floats:
    """A row for each image. `score` learns from all but the images that it is given, and scores
    those."""
    rounds = list(_folds(examples, count))
    order = np.argsort(np.concatenate([np.flatnonzero(left_out) for left_out in rounds]))
    return np.concatenate([score(left_out) for left_out in rounds])[order]


def has_company(examples: Examples) -> Flags:
    """The only group of a class cannot be recognised while it is left out."""
    labels_of_groups = np.unique([examples.labels, examples.group_ids], axis=1)[0]
    return np.asarray(np.bincount(labels_of_groups)[examples.labels] > 1)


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


def _folds(examples: Examples, count: int) -> Iterator[Flags]:
    """The images that each round leaves out: whole groups, evenly from every class."""
    _, firsts, groups = np.unique(examples.group_ids, return_index=True, return_inverse=True)
    labels, shuffled = examples.labels[firsts], np.random.default_rng(0).permutation(len(firsts))
    turns = np.empty(len(labels), int)
    turns[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % count
    return (turns[groups] == turn for turn in range(min(count, len(labels))))
