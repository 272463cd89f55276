"""What a model says about some images."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Flags, Floats, Integers
from sartor_core.errors import BadInput
from sartor_core.model.rule import Rule

# The graph's outputs. Only some models have the second.
PROBABILITIES, DISTANCES = "probabilities", "distances"
PICTURES = "pictures"  # what the model saw
# What a model may say of an image besides its label. Each interface passes these on by name.
FLAGS = ("unfamiliar", "uncertain")


Labels = tuple[Integers, Floats]  # each image's class as an int32, and its probability


class Answers:
    """A row for each image. One that failed has the label -1, and zeros otherwise.

    They never change. Unless a rule has decided the labels, they are worked out on first use, since
    a tensor needs none.
    """

    __slots__ = ("_labels", "extras", "failures", "probabilities", "seconds")

    def __init__(
        self,
        probabilities: Floats,  # [N, C]
        extras: Mapping[str, NDArray[Any]],  # by name: any flags, distances and pictures
        failures: Mapping[int, BadInput],  # by position
        seconds: float,  # of the runs that gave them
        labels: Labels | None = None,
    ) -> None:
        self.probabilities: Final = probabilities
        self.extras: Final = extras
        self.failures: Final = failures
        self.seconds: Final = seconds
        self._labels = labels

    def __len__(self) -> int:
        return len(self.probabilities)

    @property
    def labels(self) -> Labels:
        if not self._labels:
            self._labels = _likeliest(self.probabilities)
        return self._labels

    @property
    def label_ids(self) -> Integers:
        return self.labels[0]

    @property
    def confidences(self) -> Floats:
        return self.labels[1]

    @property
    def flags(self) -> dict[str, Flags]:
        """Those that this model gives."""
        return {name: self.extras[name] for name in FLAGS if name in self.extras}

    @property
    def all_flags(self) -> dict[str, Flags]:
        """A flag that the model does not give is never set."""
        return {name: np.zeros(len(self), bool) for name in FLAGS} | self.flags

    def ranked(self, count: int) -> Integers:
        """[N, count]: each image's label, and then its next likeliest classes."""
        order, count = -self.probabilities, min(count, self.probabilities.shape[1])
        order[np.arange(len(self)), self.label_ids] = -np.inf
        best = np.sort(np.argpartition(order, count - 1)[:, :count])
        return np.take_along_axis(best, np.take_along_axis(order, best, 1).argsort(stable=True), 1)

    def decided_by(self, rule: Rule | None) -> "Answers":
        if not rule:
            return self
        label_ids, confidences, uncertain = rule.decide(self.probabilities)
        extras = {**self.extras, "uncertain": uncertain}
        labels = label_ids, confidences
        return Answers(self.probabilities, extras, self.failures, self.seconds, labels)

    def rows(self, chosen: slice) -> "Answers":
        extras, failures = self.extras, self.failures
        if extras:
            extras = {name: values[chosen] for name, values in extras.items()}
        if failures:
            kept = enumerate(range(len(self))[chosen])
            failures = {new: failures[old] for new, old in kept if old in failures}
        label_ids, confidences = self._labels or self.labels
        labels = label_ids[chosen], confidences[chosen]
        return Answers(self.probabilities[chosen], extras, failures, self.seconds, labels)

    def with_pictures(self, pictures: NDArray[np.uint8]) -> "Answers":
        extras = {**self.extras, PICTURES: pictures}
        return Answers(self.probabilities, extras, self.failures, self.seconds, self._labels)

    def with_reasons(self, reasons: Mapping[int, BadInput]) -> "Answers":
        """With better reasons for some of the failures."""
        failures = {**self.failures, **reasons}
        return Answers(self.probabilities, self.extras, failures, self.seconds, self._labels)

    def around(self, failures: Mapping[int, BadInput]) -> "Answers":
        """With a row put in for each image that failed. Their positions must rise."""
        gaps = [at - earlier for earlier, at in enumerate(failures)]
        return Answers(
            np.insert(self.probabilities, gaps, 0, axis=0),
            {name: np.insert(values, gaps, 0, axis=0) for name, values in self.extras.items()},
            failures,
            self.seconds,
            (np.insert(self.label_ids, gaps, -1), np.insert(self.confidences, gaps, 0)),
        )


def _likeliest(probabilities: Floats) -> Labels:
    count, classes = probabilities.shape
    if count < 512 or classes > 32:
        label_ids = probabilities.argmax(axis=1)
        return label_ids.astype("<i4"), probabilities[np.arange(count), label_ids]
    # NumPy searches short rows one by one. Going by columns takes half the time.
    columns = probabilities.T.copy()
    confidences = columns.max(axis=0)
    from_end = np.arange(classes, 0, -1, dtype=np.uint8)[:, np.newaxis]
    first = ((columns == confidences).view(np.uint8) * from_end).max(axis=0, initial=1)
    return np.subtract(classes, first, dtype="<i4"), confidences


def joined(parts: Sequence[Answers]) -> Answers:
    if len(parts) == 1:
        return parts[0]
    starts = zip(accumulate(map(len, parts), initial=0), parts, strict=False)
    labels = None
    if any(part._labels for part in parts):
        label_ids, confidences = zip(*(part.labels for part in parts), strict=True)
        labels = np.concatenate(label_ids), np.concatenate(confidences)
    return Answers(
        np.concatenate([part.probabilities for part in parts]),
        {name: np.concatenate([part.extras[name] for part in parts]) for name in parts[0].extras},
        {start + at: error for start, part in starts for at, error in part.failures.items()},
        sum(part.seconds for part in parts),
        labels,
    )
