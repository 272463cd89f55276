"""A card's record of how its model answered some test images, by which two cards are compared."""

import base64

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Integers
from sartor_core.model.card import Card
from sartor_core.statistics.metrics import Difference

_ROW = np.dtype([("key", "<u4"), ("truth", "<u2"), ("predicted", "<u2")])
_MOST = 2048  # images: those with the lowest keys, so that two records overlap where the data does
_ENOUGH = 30


def record_of(keys: Integers, truth: Integers, predicted: Integers) -> str:
    chosen = np.unique(keys, return_index=True)[1][:_MOST]
    rows = np.rec.fromarrays([keys[chosen], truth[chosen], predicted[chosen]], _ROW)
    return base64.b64encode(rows.tobytes()).decode()


def recorded_keys(card: Card) -> list[int]:
    return list(map(int, _rows(card)["key"]))


def compared(old: Card, new: Card) -> Difference | None:
    """On the test images that both held out. None if there are too few.

    The answers are the likeliest classes, whatever a rule makes of them. The old labels count,
    so a model that agrees with newly wrong labels is seen to be worse.
    """
    if old.test_record and new.test_record:
        ours, theirs = _rows(old), _rows(new)
        _, here, there = np.intersect1d(ours["key"], theirs["key"], return_indices=True)
        if len(here) >= min(_ENOUGH, len(ours) / 2):
            truth = np.array(old.labels)[ours["truth"][here]]
            before = np.array(old.labels)[ours["predicted"][here]]
            return Difference.between(
                before == truth, np.array(new.labels)[theirs["predicted"][there]] == truth
            )
    if _share_test_data(old, new):
        first, second = (
            card.metrics.get("likeliest_accuracy", card.metrics["test_accuracy"])
            for card in (old, new)
        )
        return Difference.of_accuracies(first, second, int(old.metrics["test_images"]))
    return None


def _rows(card: Card) -> NDArray[np.void]:
    return np.frombuffer(base64.b64decode(card.test_record), _ROW)


def _share_test_data(one: Card, other: Card) -> bool:
    if one.test_fingerprint and one.test_fingerprint == other.test_fingerprint:
        return True
    # Older cards, and those of resized images, can be matched by their training data.
    sizes = [card.metrics.get("test_images") for card in (one, other)]
    marks = [(card.data and card.data.fingerprint, card.labels) for card in (one, other)]
    return bool(sizes[0] and marks[0][0]) and sizes[0] == sizes[1] and marks[0] == marks[1]
