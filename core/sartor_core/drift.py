"""Statistics of images and of answers, by which a change in a model's input shows.

Each signal is scaled so that ordinary traffic stays below 1, and more than 2 deserves an alert.
"""

from typing import NamedTuple

import numpy as np

from sartor_core.arrays import Floats, Images, Integers, Pixels
from sartor_core.card import Card
from sartor_core.form import is_photo

_CONFIDENCE_UNIT, _UNFAMILIAR_UNIT = 0.04, 0.08  # what counts as 1
_PRIOR_ANSWERS = 5  # a class with few test answers is taken to be much like the others


class Answers(NamedTuple):
    """Sums over some of a model's answers."""

    by_class: Integers
    confidence: float
    unfamiliar: int


def input_statistics(images: Images) -> dict[str, list[float]]:
    """The mean and the spread, between images, of a few traits of each image."""
    wanted = 100 if is_photo(images.shape[1:]) else 5000
    sample = np.asarray(images[:: max(1, len(images) // wanted)])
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


def answer_statistics(probabilities: Floats) -> dict[str, list[float]]:
    """For each class: how many of these answers it had, and their mean confidence."""
    best, classes = probabilities.argmax(axis=1), probabilities.shape[1]
    counts = np.bincount(best, minlength=classes)
    sums = np.bincount(best, probabilities.max(axis=1), classes)
    return {"count": counts.tolist(), "confidence": (sums / counts.clip(1)).round(3).tolist()}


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


def confidence_drift(card: Card, seen: Answers) -> float:
    """How much less sure the model is than it was of the same classes on its test images.

    A change in the mix of classes strengthens that, but is no drift by itself: a day of nothing
    but shoes is ordinary.
    """
    if "test_accuracy" not in card.metrics:
        return 0.0
    count = int(seen.by_class.sum())
    mix, confidence = seen.by_class / count, seen.confidence / count
    if card.answer_statistics:
        counts, means = (np.array(card.answer_statistics[it]) for it in ("count", "confidence"))
        overall = counts @ means / counts.sum()
        expected = mix @ ((counts * means + _PRIOR_ANSWERS * overall) / (counts + _PRIOR_ANSWERS))
        weight = 1 + abs(mix - counts / counts.sum()).sum() / 2
    else:  # an older card does not say which classes are hard
        expected, weight = card.metrics["test_accuracy"] - card.metrics["calibration_error"], 0.5
    # Two standard errors, since a confidence varies about half as much as a coin of that chance.
    chance = np.sqrt(
        max(confidence * (1 - confidence), 0) * (1 / count + 1 / card.metrics["test_images"])
    )
    return float(max(0, expected - confidence - chance) * weight / _CONFIDENCE_UNIT)


def unfamiliar_drift(seen: Answers) -> float:
    beyond_chance = max(0, seen.unfamiliar - 2 * seen.unfamiliar**0.5)
    return float(beyond_chance / seen.by_class.sum() / _UNFAMILIAR_UNIT)
