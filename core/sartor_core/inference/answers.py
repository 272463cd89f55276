"""What a model says about some images."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Flags, Floats, Integers
from sartor_core.errors import BadInput

# The graph's outputs. Only some models have the second.
PROBABILITIES, DISTANCES = "probabilities", "distances"
PICTURES = "pictures"  # what the model saw
# What a model may say of an image besides its label. Each interface passes these on by name.
FLAGS = ("unfamiliar",)


class Answers(NamedTuple):
    """A row for each image. One that failed has the label -1, and zeros otherwise."""

    probabilities: Floats  # [N, C]
    label_ids: Integers  # [N], as int32
    confidences: Floats  # [N]
    extras: Mapping[str, NDArray[Any]]  # by name: any flags, distances and pictures
    failures: Mapping[int, BadInput]  # by position
    seconds: float  # of the runs that gave them

    @property
    def size(self) -> int:
        return len(self.label_ids)

    @property
    def flags(self) -> dict[str, Flags]:
        """Those that this model gives."""
        return {name: self.extras[name] for name in FLAGS if name in self.extras}

    @property
    def all_flags(self) -> dict[str, Flags]:
        """A flag that the model does not give is never set."""
        return {name: np.zeros(self.size, bool) for name in FLAGS} | self.flags

    def rows(self, chosen: slice) -> "Answers":
        probabilities, label_ids, confidences, extras, failures, seconds = self
        if extras:
            extras = {name: values[chosen] for name, values in extras.items()}
        if failures:
            kept = enumerate(range(self.size)[chosen])
            failures = {new: failures[old] for new, old in kept if old in failures}
        return Answers(
            probabilities[chosen], label_ids[chosen], confidences[chosen], extras, failures, seconds
        )

    def with_pictures(self, pictures: NDArray[np.uint8]) -> "Answers":
        return self._replace(extras={**self.extras, PICTURES: pictures})

    def around(self, failures: Mapping[int, BadInput]) -> "Answers":
        """With a row put in for each image that failed. Their positions must rise."""
        gaps = [at - earlier for earlier, at in enumerate(failures)]
        return Answers(
            np.insert(self.probabilities, gaps, 0, axis=0),
            np.insert(self.label_ids, gaps, -1),
            np.insert(self.confidences, gaps, 0),
            {name: np.insert(values, gaps, 0, axis=0) for name, values in self.extras.items()},
            failures,
            self.seconds,
        )


def joined(parts: Sequence[Answers]) -> Answers:
    if len(parts) == 1:
        return parts[0]
    probabilities, label_ids, confidences, extras, failures, seconds = zip(*parts, strict=True)
    starts = zip(accumulate(map(len, label_ids), initial=0), failures, strict=False)
    return Answers(
        np.concatenate(probabilities),
        np.concatenate(label_ids),
        np.concatenate(confidences),
        {name: np.concatenate([part[name] for part in extras]) for name in extras[0]},
        {start + at: error for start, part in starts if part for at, error in part.items()},
        sum(seconds),
    )
