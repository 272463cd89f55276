"""A decision rule: how a model's probabilities become a label, and when that is uncertain."""

from dataclasses import dataclass

import numpy as np

from sartor_core.arrays import Flags, Floats, Integers


@dataclass(frozen=True)
class Rule:
    """Each promise comes with the threshold that keeps it."""

    # The guarded class is the label wherever it has at least `min_probability`.
    guarded: int | None = None
    recall: float | None = None
    min_probability: float = 1.0
    # A label with less than `min_confidence` is uncertain.
    answer_accuracy: float | None = None
    min_confidence: float = 0.0

    def decide(self, probabilities: Floats) -> tuple[Integers, Floats, Flags]:
        """Each image's label, its probability, and whether it is uncertain."""
        labels = probabilities.argmax(axis=1).astype("<i4")
        # In float64, as any other program would compare them.
        if self.guarded is not None:
            labels[probabilities[:, self.guarded] >= np.float64(self.min_probability)] = (
                self.guarded
            )
        confidences = probabilities[np.arange(len(labels)), labels]
        return labels, confidences, confidences < np.float64(self.min_confidence)
