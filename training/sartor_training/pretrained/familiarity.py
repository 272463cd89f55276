"""How far an image lies from the training images, so that other things can be told apart.

It is the Mahalanobis distance to the nearest class mean, between features of unit length.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sartor_core.arrays import Floats, Integers
from sartor_core.datasets import Examples
from sartor_training.export.graph import Graph
from sartor_training.fitting.validation import out_of_fold, validate

_FAMILIAR = 0.985  # the share of held-out images that lie within the threshold
_LEAST_BEYOND = 2.5  # images


@dataclass(frozen=True)
class Familiarity:
    whitening: Floats  # [F, F]
    centres: Floats  # [C, F], whitened

    @classmethod
    def of(cls, features: Floats, labels: Integers) -> Self:
        X = unit_length(features)
        present, numbers = np.unique(labels, return_inverse=True)
        means = np.stack([X[labels == label].mean(axis=0) for label in present])
        residuals = X - means[numbers]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(X))
        # Few images show few directions, so the fewer there are, the more all count alike.
        even = max(float(variances.mean()), 1e-9)
        shrinkage = max(0.05, X.shape[1] / (X.shape[1] + len(X)))
        whitening = axes / np.sqrt((1 - shrinkage) * variances.clip(min=0) + shrinkage * even)
        return cls(whitening, means @ whitening)

    def in_units_of(self, distance: float) -> Self:
        return replace(self, whitening=self.whitening / distance, centres=self.centres / distance)

    def distances(self, features: Floats) -> Floats:
        X = unit_length(features) @ self.whitening
        squares = (X**2).sum(axis=1) + ((self.centres**2).sum(axis=1) - 2 * X @ self.centres.T).min(
            axis=1
        )
        return np.asarray(np.sqrt(squares.clip(min=0)))

    def export(self, graph: Graph, features: str) -> str:
        X = graph.MatMul(graph.LpNormalization(features), self.whitening)
        offsets = graph.Sub(graph.Unsqueeze(X, np.array([1])), self.centres)  # [N, C, F]
        return graph.ReduceMin(
            graph.ReduceL2(offsets, np.array([2]), keepdims=0), np.array([1]), keepdims=0
        )


def threshold(training: Examples, held_out: Examples) -> float:
    """The distance within which nearly all left-out images lie. Their images are features."""

    def distances(known: Examples, new: Examples) -> Floats:
        return Familiarity.of(np.asarray(known.images), known.labels).distances(
            np.asarray(new.images)
        )

    found = validate(distances, training, held_out)
    # A class's only image is far from every other class, which says nothing about new ones.
    if not len(fair := found.logits[found.fair]):
        fair = out_of_fold(training, lambda out: distances(training[~out], training[out]))
    # Among few images, one odd photo must not set the threshold.
    beyond = np.clip(_LEAST_BEYOND / len(fair), 1 - _FAMILIAR, 0.5)
    return float(np.quantile(fair, 1 - beyond))


def unit_length(features: Floats) -> Floats:
    return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12))
