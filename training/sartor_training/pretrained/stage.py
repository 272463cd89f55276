"""One backbone with its softmax, and its measure of what is unfamiliar."""

import math
from dataclasses import replace

import numpy as np
import onnx

from sartor_core.arrays import Floats
from sartor_core.datasets import Examples
from sartor_core.statistics.metrics import wilson_interval
from sartor_training.export.graph import Graph
from sartor_training.fitting import loop
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.validation import ENOUGH, Validation, validate
from sartor_training.pretrained import class_names, familiarity
from sartor_training.pretrained.extractor import Extractor
from sartor_training.pretrained.familiarity import Familiarity
from sartor_training.pretrained.head import Head, tuned
from sartor_training.splits import Splits

_NAME_WEIGHTS = [0, 0.25, 0.5, 1, 2]


class Stage:
    """Its logits are `features @ W + b`, already calibrated.

    A backbone that has learned from the training images can be validated on held-out ones alone.
    """

    def __init__(
        self, extractor: Extractor, data: Splits, recipe: Recipe, has_learned: bool = False
    ) -> None:
        self.extractor, self._classes = extractor, len(data.labels)
        training, held_out = self._embedded(data.training), self._embedded(data.held_out)
        enough = 0 if has_learned else math.inf if data.cross_validates else ENOUGH
        self._recipe, by_head = tuned(training, held_out, self._classes, recipe, enough)
        self._temperature = by_head.temperature
        self._names = class_names.directions(extractor.source, data.labels)
        self.name_weight, found = self._weigh_names(
            by_head.calibrated(), training, held_out, enough
        )
        self._last_temperature, self.validation = found.temperature, found.calibrated()
        self._bounds, self.distances = familiarity.validated(training, held_out, enough)
        self.learn(data.training)

    def learn(self, photos: Examples) -> None:
        """With the choices that validation made."""
        training = self._embedded(photos)
        self.head = Head(training, self._classes, self._recipe)
        self.epochs = list(loop.fit(self.head, training))
        W, b = self.head.affine(self._temperature)
        if self._names is not None:
            W = W + self.name_weight * self._names
            b = b - self.name_weight * _centre(training) @ self._names
        self.W, self.b = W / self._last_temperature, b / self._last_temperature
        self._familiarity = Familiarity.of(training).in_units_of(self._bounds)

    @property
    def seconds(self) -> float:
        """For an image, on one core."""
        return self.extractor.session.seconds_per_image

    def scores(self, photos: Examples) -> tuple[Floats, Floats]:
        """Logits [N, C] and distances [N]."""
        features = self.extractor.features(photos)
        return features @ self.W + self.b, self._familiarity.distances(features)

    def export(self, graph: Graph, images: str) -> tuple[str, str]:
        """The same, in the graph."""
        backbone = onnx.load_from_string(self.extractor.graph)
        # Image by image, since int8 takes its scale from all that it is given at once.
        features = graph.Flatten(graph.embedded(backbone, images, graph.shape, one_by_one=True))
        return graph.Gemm(features, self.W, self.b), self._familiarity.export(graph, features)

    def _embedded(self, photos: Examples) -> Examples:
        return replace(photos, images=self.extractor.features(photos)) if photos else photos

    def _weigh_names(
        self, by_head: Validation, training: Examples, held_out: Examples, enough: float
    ) -> tuple[float, Validation]:
        """How much the classes' names should count beside the head, and the scores then."""
        if (names := self._names) is None:
            return 0, by_head

        def by_names(known: Examples, new: Examples) -> Floats:
            # Some names suit every photo a little, so each is measured from its mean.
            return np.asarray((new.pixels - _centre(known)) @ names)

        if not by_head.fair.any():  # with one photo a class, only the names can be tried
            right = by_names(training, training).argmax(axis=1) == training.labels
            return float(wilson_interval(right.sum(), len(right))[0] > 1 / self._classes), by_head
        added = validate(by_names, training, held_out, enough=enough).logits
        trials = {
            weight: replace(by_head, logits=by_head.logits + np.float32(weight) * added)
            for weight in _NAME_WEIGHTS
        }
        return min(trials.items(), key=lambda trial: trial[1].loss)


def _centre(features: Examples) -> Floats:
    """The mean, with every class counting alike."""
    weights = 1 / np.bincount(features.labels)[features.labels]
    return np.asarray(np.average(features.pixels, axis=0, weights=weights), np.float32)
