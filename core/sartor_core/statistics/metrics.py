"""Measures of a classifier's quality, from a few numbers per image."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Floats, Integers

Z_95 = 1.959963984540054
CALIBRATION_BINS = 15
GOALS = [0.95, 0.99]


class ClassScores(NamedTuple):
    """One value per class. A ratio with nothing below the line is zero."""

    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    f1: NDArray[np.float64]
    support: Integers


class Reliability(NamedTuple):
    """One value per occupied bin of confidence."""

    confidence: NDArray[np.float64]
    accuracy: NDArray[np.float64]
    images: Integers


class Threshold(NamedTuple):
    """Answers with at least this confidence passed the goal by more than chance."""

    goal: float
    min_confidence: float
    accuracy: float
    coverage: float  # their share of all answers
    images: int  # their number


@dataclass(frozen=True)
class Outcomes:
    """All that the metrics need: 12 bytes an image, however many classes there are."""

    classes: int
    truth: Integers
    predicted: NDArray[np.int16]
    confidence: Floats
    true_probability: Floats
    rank: NDArray[np.int16]  # how many classes were placed above the true one

    @classmethod
    def awaiting(cls, truth: Integers, classes: int) -> Self:
        integers, floats = np.zeros(len(truth), np.int16), np.zeros(len(truth), np.float32)
        return cls(classes, truth, integers, floats, floats.copy(), integers.copy())

    @classmethod
    def of(cls, truth: Integers, probabilities: Floats, predicted: Integers | None = None) -> Self:
        """By default, the likeliest class is predicted."""
        outcomes = cls.awaiting(truth, probabilities.shape[1])
        outcomes.record(
            0, probabilities, probabilities.argmax(axis=1) if predicted is None else predicted
        )
        return outcomes

    def record(self, start: int, probabilities: Floats, predicted: Integers) -> None:
        batch, rows = slice(start, start + len(probabilities)), np.arange(len(probabilities))
        truth = self.truth[batch]
        on_truth = probabilities[rows, truth]
        self.predicted[batch] = predicted
        self.confidence[batch] = np.minimum(probabilities[rows, predicted], 1)
        self.true_probability[batch] = on_truth
        # A tie goes to the lower class, as it does for the label itself.
        wrong = np.flatnonzero(predicted != truth)
        others, own = probabilities[wrong], on_truth[wrong, None]
        ahead = (others > own) | (others == own) & (np.arange(self.classes) < truth[wrong, None])
        ahead[np.arange(len(wrong)), predicted[wrong]] = True  # also where a rule chose it
        self.rank[start + wrong] = ahead.sum(axis=1)

    def __getitem__(self, chosen: NDArray[np.bool_]) -> Self:
        arrays = {name: array[chosen] for name, array in vars(self).items() if name != "classes"}
        return replace(self, **arrays)

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray(self.predicted == self.truth)

    @property
    def correct(self) -> int:
        return int(np.count_nonzero(self.right))

    @property
    def accuracy(self) -> float:
        return self.correct / len(self)

    def top_k_accuracy(self, k: int) -> float:
        return float(np.mean(self.rank < k))

    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        scores = self.by_class()
        return float(scores.recall[scores.support > 0].mean())

    def auc(self) -> float | None:
        """For two classes: how often an image of the second scores above one of the first."""
        if self.classes != 2 or len(np.unique(self.truth)) < 2:
            return None
        on_truth = self.true_probability.astype(float)
        first, second = np.sort(1 - on_truth[self.truth == 0]), on_truth[self.truth == 1]
        below = np.searchsorted(first, second, "left") + np.searchsorted(first, second, "right")
        return float(below.mean() / 2 / len(first))

    def log_loss(self) -> float:
        tiny = np.finfo(np.float32).eps
        clipped = self.true_probability.clip(tiny, 1 - tiny)
        return float(-np.log(clipped, out=clipped).mean(dtype=np.float64))

    def confusion(self) -> Integers:
        """Counts with the true class down and the predicted class across."""
        counts = np.zeros((self.classes, self.classes), int)
        np.add.at(counts, (self.truth, self.predicted), 1)
        return counts

    def by_class(self) -> ClassScores:
        confusion = self.confusion()
        hits, claimed, support = confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)
        return ClassScores(
            precision=hits / np.maximum(claimed, 1),
            recall=hits / np.maximum(support, 1),
            f1=2 * hits / np.maximum(claimed + support, 1),
            support=support,
        )

    def reliability(self) -> Reliability:
        histogram = partial(np.histogram, bins=CALIBRATION_BINS, range=(0, 1))
        confidence = self.confidence
        images, right = histogram(confidence)[0], histogram(confidence[self.right])[0]
        total_confidence, used = histogram(confidence, weights=confidence)[0], images > 0
        return Reliability(
            total_confidence[used] / images[used], right[used] / images[used], images[used]
        )

    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy (ECE)."""
        bins = self.reliability()
        return float(np.average(abs(bins.confidence - bins.accuracy), weights=bins.images))

    def coverage(self) -> tuple[Floats, NDArray[np.float64], NDArray[np.float64]]:
        """For each confidence, falling: the share of images at or above it, and their accuracy."""
        order = np.argsort(-self.confidence)
        confidence = self.confidence[order]
        kept = np.flatnonzero(np.append(confidence[1:] != confidence[:-1], True))
        accuracy = np.cumsum(self.right[order], dtype=np.int32)[kept] / (kept + 1)
        return confidence[kept], (kept + 1) / len(self), accuracy

    def thresholds(self, worth: float = 1) -> list[Threshold]:
        """For each goal, the threshold that keeps the most images while the whole 95% interval of
        their accuracy stays above it. An image is `worth` less than one if it has copies."""
        confidences, shares, accuracies = self.coverage()
        counts, found = np.rint(shares * len(self)), []
        lows = wilson(accuracies, counts * worth)[0]
        for goal in GOALS:
            for at in np.flatnonzero(lows >= goal)[-1:]:
                kept, *dropped = confidences[at : at + 2].tolist()
                least = shortest_between(dropped[0], kept) if dropped else _floor(kept, 2)
                figures = float(accuracies[at]), float(shares[at]), int(counts[at])
                found.append(Threshold(goal, least, *figures))
        return found

    def better_order(self) -> Integers | None:
        """The true class behind each predicted one, if the answers clearly fit another order."""
        left, order = self.confusion(), np.arange(self.classes)
        left = 2 * left + np.eye(self.classes, dtype=int)  # a tie leaves a class where it is
        for _ in range(self.classes):
            true, predicted = divmod(int(left.argmax()), self.classes)
            order[predicted] = true
            left[true] = left[:, predicted] = -1
        reordered = int(np.sum(order[self.predicted] == self.truth))
        # Any answers can be matched to one image of each class, so that much counts for nothing.
        by_luck = min(self.classes, reordered)
        least = wilson_interval(reordered - by_luck, max(1, len(self) - by_luck))[0]
        return order if least > max(self.accuracy + 0.1, 0.3) else None


def shortest_between(low: float, high: float) -> float:
    """The number with the fewest decimals that is above `low` and at most `high`."""
    return next(
        (cut for places in range(2, 40) if low < (cut := _floor(high, places)) <= high), high
    )


def _floor(number: float, places: int) -> float:
    return float(math.floor(number * 10**places) / 10**places)


def wilson_interval(correct: float, total: float) -> tuple[float, float]:
    """The 95% interval of a proportion."""
    low, high = wilson(correct / total, total)
    return max(0.0, float(low)), min(1.0, float(high))


def wilson(share: Any, total: Any, z: float = Z_95) -> tuple[Any, Any]:
    """Both ends of the interval, for numbers or arrays."""
    centre = share * total + z**2 / 2
    spread = z * np.sqrt(share * (1 - share) * total + z**2 / 4)
    return (centre - spread) / (total + z**2), (centre + spread) / (total + z**2)


class Difference(NamedTuple):
    """How a second set of answers compares with a first, on the same images. Only the images that
    flip are evidence."""

    gained: int
    lost: int
    total: int

    @classmethod
    def between(cls, first_right: NDArray[np.bool_], second_right: NDArray[np.bool_]) -> Self:
        gained, lost = second_right & ~first_right, first_right & ~second_right
        return cls(int(gained.sum()), int(lost.sum()), len(gained))

    @classmethod
    def of_accuracies(cls, first: float, second: float, total: int) -> Self:
        """Where the answers are not known, their errors are taken to be unrelated. That makes for
        more flips than there were, and so for a cautious verdict."""
        return cls(round(total * second * (1 - first)), round(total * first * (1 - second)), total)

    @property
    def change(self) -> float:
        return (self.gained - self.lost) / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the change (Agresti and Min). That is approximate, so where it and
        the exact test disagree about zero, it ends there."""
        up, down, size = self.gained + 0.5, self.lost + 0.5, self.total + 2
        spread = Z_95 * math.sqrt(up + down - (up - down) ** 2 / size)
        low, high = max(-1.0, (up - down - spread) / size), min(1.0, (up - down + spread) / size)
        return (min(low, 0.0), max(high, 0.0)) if self.verdict == "no different" else (low, high)

    @property
    def p_value(self) -> float:
        """McNemar's exact, two-sided chance of so uneven a split if both were equally good."""
        flips, k = self.gained + self.lost, np.arange(1, min(self.gained, self.lost) + 1)
        log_ways = np.append(0.0, np.cumsum(np.log((flips - k + 1) / k)))  # log C(flips, k)
        return min(1.0, 2 * math.exp(np.logaddexp.reduce(log_ways) - flips * math.log(2)))

    @property
    def verdict(self) -> Literal["better", "worse", "no different"]:
        if self.p_value >= 0.05:
            return "no different"
        return "better" if self.gained > self.lost else "worse"
