"""A model's output for some images."""

import numpy as np

from sartor_core.arrays import Floats, Integers


class Scores:
    """The labels are worked out on first use, since a tensor's answer can leave without them."""

    __slots__ = ("_best", "probabilities")

    def __init__(self, probabilities: Floats) -> None:
        self.probabilities = probabilities  # [N, C]
        self._best: tuple[Integers, Floats] | None = None

    def best(self) -> tuple[Integers, Floats]:
        """Each image's likeliest class, and its probability."""
        if self._best is None:
            label_ids = self.probabilities.argmax(axis=1)
            row_starts = np.arange(0, self.probabilities.size, self.probabilities.shape[1])
            self._best = label_ids, self.probabilities.take(row_starts + label_ids)
        return self._best
