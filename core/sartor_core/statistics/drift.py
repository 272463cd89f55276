"""Statistics of images and of answers, by which a change in a model's input shows.

Each signal is scaled so that ordinary traffic stays below 1, and more than 2 deserves an alert.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Floats, Images, Integers, Pixels, evenly_spaced
from sartor_core.imaging.preprocessing import is_large
from sartor_core.model.card import Card

_CONFIDENCE_UNIT, _UNFAMILIAR_UNIT, _DISTANCE_UNIT = 0.04, 0.08, 0.06  # what counts as 1
_DISTANCE_SPREAD = 0.16  # between images of one class
_PRIOR_ANSWERS = 5  # a class with few test answers is taken to be much like the others


class AnswerSums(NamedTuple):
    """Sums over some of a model's answers."""

    by_class: Integers
    confidence: float
    unfamiliar: int = 0
    distance: float = 0


def input_statistics(images: Images) -> dict[str, list[float]]:
    """The mean and the spread, between images, of a few traits of each image."""
    wanted = 100 if is_large(images.shape[1:]) else 5000
    sample = np.asarray(evenly_spaced(images, wanted))
    each_image = tuple(range(1, sample.ndim))
    traits = {
        "brightness": sample.mean(axis=each_image),
        "peak": sample.max(axis=each_image),
        "top_and_bottom": sample[:, [0, -1]].mean(axis=each_image),
        "sides": sample[:, :, [0, -1]].mean(axis=each_image),
    }
    if sample.ndim == 4:  # it changes its sign when callers send BGR
        traits["red_less_blue"] = sample[..., 0].mean(axis=(1, 2)) - sample[..., 2].mean(
            axis=(1, 2)
        )
    return {
        name: [round(float(values.mean()), 2), round(float(values.std()), 2)]
        for name, values in traits.items()
    }


def answer_statistics(
    labels: tuple[Integers, Floats], classes: int, distances: Floats | None
) -> dict[str, list[float]]:
    """For each class: how many of these answers it had, and their mean confidence and distance."""
    best, confidences = labels
    counts = np.bincount(best, minlength=classes)
    return {"count": counts.tolist()} | {
        name: (np.bincount(best, values, classes) / counts.clip(1)).round(3).tolist()
        for name, values in {"confidence": confidences, "distance": distances}.items()
        if values is not None
    }


def pixel_drift(expected: dict[str, list[float]], images: Pixels) -> float:
    """How far the trait that moved most has moved, in standard deviations of the training data."""
    least_spread = 16  # grey levels; a trait that never varied must not magnify a small change
    seen = input_statistics(images)
    shifts = (
        abs(seen[name][0] - mean) / max(spread, least_spread)
        for name, (mean, spread) in expected.items()
        if name in seen
    )
    return max(shifts, default=0.0)


def answer_drift(card: Card, seen: AnswerSums) -> dict[str, float]:
    """Each signal that this model's answers can give."""
    signals = {"confidence": confidence_drift(card, seen)}
    if card.marks_unfamiliar:
        signals |= {"unfamiliar": _unfamiliar_drift(seen), "distance": _distance_drift(card, seen)}
    return signals


def confidence_drift(card: Card, seen: AnswerSums) -> float:
    """How much less sure the model is than it was of the same classes on its test images.

    A change in the mix of classes strengthens that, but is no drift by itself: a day of nothing
    but shoes is ordinary.
    """
    if "test_accuracy" not in card.metrics:
        return 0.0
    count = int(seen.by_class.sum())
    mix, confidence = seen.by_class / count, seen.confidence / count
    if card.answer_statistics:
        usual_mix = np.divide(counts := card.answer_statistics["count"], sum(counts))
        expected, weight = _expected(card, "confidence", mix), 1 + abs(mix - usual_mix).sum() / 2
    else:  # an older card does not say which classes are hard
        expected, weight = card.metrics["test_accuracy"] - card.metrics["calibration_error"], 0.5
    # A confidence varies about half as much as a coin of that chance.
    chance = _chance(card, count, spread=max(confidence * (1 - confidence), 0) ** 0.5 / 2)
    return float(max(0, expected - confidence - chance) * weight / _CONFIDENCE_UNIT)


def _unfamiliar_drift(seen: AnswerSums) -> float:
    beyond_chance = max(0, seen.unfamiliar - 2 * seen.unfamiliar**0.5)
    return float(beyond_chance / seen.by_class.sum() / _UNFAMILIAR_UNIT)


def _distance_drift(card: Card, seen: AnswerSums) -> float:
    """How much further the images lie from the training images than its test images did."""
    if "distance" not in card.answer_statistics:
        return 0.0
    count = int(seen.by_class.sum())
    further = seen.distance / count - _expected(card, "distance", seen.by_class / count)
    return max(0, further - _chance(card, count, _DISTANCE_SPREAD)) / _DISTANCE_UNIT


def _expected(card: Card, statistic: str, mix: NDArray[np.float64]) -> float:
    """Its mean on the test images, had those had this mix of classes."""
    counts, means = (np.array(card.answer_statistics[key]) for key in ("count", statistic))
    overall = counts @ means / counts.sum()
    return float(mix @ ((counts * means + _PRIOR_ANSWERS * overall) / (counts + _PRIOR_ANSWERS)))


def _chance(card: Card, count: int, spread: float) -> float:
    """Two standard errors of the difference from the test images' mean."""
    return 2 * spread * math.sqrt(1 / count + 1 / card.metrics["test_images"])
