"""How far an image lies from the training images, so that other things can be told apart.

It is the Mahalanobis distance to the nearest class mean, between features of unit length, and it
is measured twice. In all directions, it shows what is unlike every class. In only those in which
the classes differ, it shows what is much like them but none of them.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sartor_core.arrays import Floats, unit_length
from sartor_core.datasets import Examples
from sartor_training.export.graph import Graph
from sartor_training.fitting.validation import out_of_fold, validate

_FAMILIAR = 0.985  # the share of held-out images that lie within the threshold
_LEAST_BEYOND = 2.5  # images


class _Space(NamedTuple):
    projection: Floats  # [F, K]
    centres: Floats  # [C, K]

    def distances(self, features: Floats) -> Floats:
        X, centres = features @ self.projection, self.centres
        squares = (X**2).sum(axis=1) + ((centres**2).sum(axis=1) - 2 * X @ centres.T).min(axis=1)
        return np.asarray(np.sqrt(squares.clip(min=0)))

    def export(self, graph: Graph, features: str) -> str:
        X = graph.MatMul(features, self.projection)
        offsets = graph.Sub(graph.Unsqueeze(X, np.array([1])), self.centres)  # [N, C, K]
        lengths = graph.ReduceL2(offsets, np.array([2]), keepdims=0)
        return graph.ReduceMin(lengths, np.array([1]), keepdims=0)


@dataclass(frozen=True)
class Familiarity:
    spaces: list[_Space]

    @classmethod
    def of(cls, features: Examples) -> Self:
        X, labels = unit_length(np.asarray(features.images)), features.labels
        present, numbers = np.unique(labels, return_inverse=True)
        means = np.stack([X[labels == label].mean(axis=0) for label in present])
        X -= means[numbers]
        spread = X.T @ X / len(X)
        # Few images show few directions, so the fewer there are, the more all count alike.
        even = max(float(spread.diagonal().mean()), 1e-9)
        shrinkage = max(0.05, X.shape[1] / (X.shape[1] + len(X)))
        spread = (1 - shrinkage) * spread + shrinkage * even * np.eye(len(spread))
        whitening = np.linalg.inv(np.linalg.cholesky(spread)).T.astype(np.float32)
        centres = means @ whitening
        axes = np.linalg.svd(centres - centres.mean(axis=0), full_matrices=False).Vh
        between = axes[: max(1, len(centres) - 1)].T
        return cls([_Space(whitening, centres), _Space(whitening @ between, centres @ between)])

    def in_units_of(self, bounds: Floats) -> Self:
        pairs = zip(self.spaces, bounds, strict=True)
        return type(self)([_Space(*(each / bound for each in space)) for space, bound in pairs])

    def both_distances(self, features: Floats) -> Floats:
        return np.stack([space.distances(unit_length(features)) for space in self.spaces], axis=1)

    def distances(self, features: Floats) -> Floats:
        return np.asarray(self.both_distances(features).max(axis=1))

    def export(self, graph: Graph, features: str) -> str:
        unit = graph.LpNormalization(features)
        return graph.Max(*(space.export(graph, unit) for space in self.spaces))


def validated(training: Examples, held_out: Examples, enough: float) -> tuple[Floats, Floats]:
    """The two distances within which nearly all left-out images lie, and how far each image is in
    those units. Their images are features."""

    def distances(known: Examples, new: Examples) -> Floats:
        return Familiarity.of(known).both_distances(np.asarray(new.images))

    found = validate(distances, training, held_out, enough=enough)
    # A class's only image is far from every other class, which says nothing about new ones.
    if not len(fair := found.logits[found.fair]):
        fair = out_of_fold(training, lambda out: distances(training[~out], training[out]))
    # Among few images, one odd photo must not set the threshold.
    within = 1 - np.clip(_LEAST_BEYOND / len(fair), 1 - _FAMILIAR, 0.5)
    bounds = np.quantile(fair, within, axis=0).clip(min=1e-6)
    bounds *= max(1, np.quantile((fair / bounds).max(axis=1), within))  # for both together
    return bounds.astype(np.float32), (found.logits / bounds).max(axis=1)
