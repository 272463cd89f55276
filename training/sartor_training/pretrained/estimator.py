"""Fits `--model pretrained`: features from the backbone, then a head on those, then one graph."""

import math
import time
from dataclasses import replace

import numpy as np
import onnx

from sartor_core.arrays import Floats
from sartor_core.datasets import Examples
from sartor_core.inference.runner import answers_from
from sartor_core.inference.session import INPUT
from sartor_core.progress import remark
from sartor_training.estimator import Estimator, Export
from sartor_training.export import writing
from sartor_training.export.graph import Graph
from sartor_training.fitting import loop
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.validation import Validation, softmax
from sartor_training.hub.sources import Source
from sartor_training.pretrained import backbones, familiarity
from sartor_training.pretrained.duplicates import near_duplicates
from sartor_training.pretrained.extractor import Extractor, extractors
from sartor_training.pretrained.head import Head, tuned
from sartor_training.splits import Choices, Splits

_AGREEMENT, _AGREEMENT_SAMPLE = 0.95, 100  # of int8's labels with the float graph's
_CHECKED = 4  # images, on which the finished graph must repeat the head's answers
# Another CPU rounds a few values the other way, and each int8 layer passes that on.
_INT8_PROBE_TOLERANCE = 0.25


class Pretrained(Estimator):
    name, kind = "pretrained", Head
    model: Head

    def __init__(self, backbone: Source) -> None:
        self._backbone = backbone

    def adjusted(self, choices: Choices) -> Choices:
        side = choices.side or backbones.side_for(self._backbone)
        return replace(choices, side=side, needs_colour=True, least_held_out=math.inf)

    def fit(self, data: Splits, recipe: Recipe) -> Validation:
        started, classes = time.perf_counter(), len(data.labels)
        candidates = extractors(self._backbone, data.training.images.shape[1:])
        for self._extractor in candidates:
            self._features = self._extractor.features(
                data.training, "Features of the training images"
            )
            examples = replace(data.training, images=self._features)
            recipe, validation = tuned(examples, classes, recipe)
            if not self._extractor.is_int8 or self._agrees(
                candidates[-1], data, recipe, validation
            ):
                break
        accuracy = np.mean(validation.logits.argmax(axis=1) == validation.labels)
        remark(
            f"Cross-validation chose a weight decay of {recipe.weight_decay:g}, "
            f"and got {accuracy:.2%} right."
        )
        self.model = Head(examples, classes, recipe)
        self.epochs = list(loop.fit(self.model, examples))
        self.seconds = time.perf_counter() - started
        return validation

    def export(self, data: Splits, temperature: float) -> Export:
        extractor, features, training = self._extractor, self._features, data.training
        (W, b), familiar = (
            self.model.affine(temperature),
            familiarity.fit(features, training.labels),
        )
        graph = Graph(training.images.shape[1:], len(b))
        X = graph.embedded(onnx.load_from_string(extractor.graph), INPUT, graph.shape, False)
        whole = graph.finish(graph.Softmax(graph.Gemm(X, W, b)), familiar.export(graph, X))
        expected = softmax(features[:_CHECKED] @ W + b)

        test_features = extractor.features(data.test, "Features of the test images")
        _remark_on_copies(training, features, data.test, test_features)
        return Export(
            writing.first_faithful(
                [writing.Candidate(whole)], training.images[:_CHECKED], expected
            ),
            answers_from([softmax(test_features @ W + b), familiar.distances(test_features)]),
            {"int8": extractor.is_int8, **self._backbone.credit()},
            _INT8_PROBE_TOLERANCE if extractor.is_int8 else 0.01,
        )

    def _agrees(self, plain: Extractor, data: Splits, recipe: Recipe, int8: Validation) -> bool:
        """Whether the float graph's features get the same labels, from heads that left them out."""
        training, mixed = data.training, self._features.copy()
        chosen = np.argsort(training.keys())[:_AGREEMENT_SAMPLE]  # mostly the same in the next run
        mixed[chosen] = plain.features(training[chosen], "Checking int8 against floats")
        examples = replace(training, images=self._features)
        floats = loop.cross_validate(Head, examples, len(data.labels), recipe, mixed)
        agreement = np.mean((floats.logits.argmax(axis=1) == int8.logits.argmax(axis=1))[chosen])
        if agreement < _AGREEMENT:
            remark(f"In int8 only {agreement:.0%} of the labels stay the same, so floats are used.")
        return bool(agreement >= _AGREEMENT)


def _remark_on_copies(training: Examples, X: Floats, test: Examples, test_X: Floats) -> None:
    copies = {at for at, _ in near_duplicates(test.images, test_X, training.images, X)}
    if len(copies) > 0.01 * len(test):
        remark(
            f"{len(copies):,} of the {len(test):,} test images are near copies of training "
            "images, so the accuracy flatters the model. `sartor audit` lists them."
        )
