"""Fits `--model pretrained`: features from the backbone, then a head on those, then one graph."""

import math
import time
from dataclasses import replace

import numpy as np
import onnx

from sartor_core.arrays import Flags, Floats
from sartor_core.datasets import Examples
from sartor_core.inference.runner import answers_from
from sartor_core.inference.session import INPUT
from sartor_core.progress import remark
from sartor_training.estimator import Estimator, Export
from sartor_training.export import writing
from sartor_training.export.graph import Graph
from sartor_training.fitting import loop
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.validation import Validation, has_company, out_of_fold, softmax
from sartor_training.hub.sources import Source
from sartor_training.pretrained import backbones, familiarity
from sartor_training.pretrained.extractor import Extractor, extractors
from sartor_training.pretrained.familiarity import Familiarity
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
        self._backbone, self._extractors, self.seconds = backbone, list[Extractor](), 0

    def adjusted(self, choices: Choices) -> Choices:
        side = choices.side or backbones.side_for(self._backbone)
        return replace(choices, side=side, needs_colour=True, least_held_out=math.inf)

    def features(self, examples: Examples) -> Floats:
        started = time.perf_counter()
        self._extractors = self._extractors or extractors(self._backbone, examples.images.shape[1:])
        features = self._extractors[0].features(examples, f"Features of {len(examples):,} images")
        self.seconds += time.perf_counter() - started
        return features

    def fit(self, data: Splits, recipe: Recipe) -> Validation:
        classes, training = len(data.labels), self._embedded(data.training)
        held_out, started = self._embedded(data.held_out), time.perf_counter()
        recipe, validation = tuned(training, held_out, classes, recipe)
        if self._extractors[0].is_int8 and not self._agrees(data, training, recipe):
            del self._extractors[0]
            return self.fit(data, recipe)
        if validation.fair.any():
            remark(
                f"{'Validation' if held_out else 'Cross-validation'} chose a weight decay of "
                f"{recipe.weight_decay:g}, and got {validation.accuracy:.2%} right."
            )
        self._threshold = familiarity.threshold(training, held_out)
        self._learn(training, classes, recipe)
        self.seconds += time.perf_counter() - started
        return validation

    def refit(self, training: Examples) -> None:
        self._learn(self._embedded(training), self.model.classes, self.model.recipe)

    def export(self, data: Splits, temperature: float) -> Export:
        extractor, training = self._extractors[0], data.training
        features, test_features = self.features(training), self.features(data.test)
        W, b = self.model.affine(temperature)
        familiar = Familiarity.of(features, training.labels).in_units_of(self._threshold)
        graph = Graph(training.images.shape[1:], len(b))
        X = graph.embedded(onnx.load_from_string(extractor.graph), INPUT, graph.shape, False)
        whole = graph.finish(graph.Softmax(graph.Gemm(X, W, b)), familiar.export(graph, X))
        expected = softmax(features[:_CHECKED] @ W + b)
        return Export(
            writing.first_faithful(
                [writing.Candidate(whole)], training.images[:_CHECKED], expected
            ),
            answers_from([softmax(test_features @ W + b), familiar.distances(test_features)]),
            {"int8": extractor.is_int8, **self._backbone.credit()},
            _INT8_PROBE_TOLERANCE if extractor.is_int8 else 0.01,
        )

    def _embedded(self, examples: Examples) -> Examples:
        return replace(examples, images=self.features(examples)) if examples else examples

    def _learn(self, training: Examples, classes: int, recipe: Recipe) -> None:
        self.model = Head(training, classes, recipe)
        self.epochs = list(loop.fit(self.model, training))

    def _agrees(self, data: Splits, int8: Examples, recipe: Recipe) -> bool:
        """Whether the float graph's features get the same labels, from heads that left them out."""
        chosen = np.argsort(data.training.keys())[:_AGREEMENT_SAMPLE]  # mostly the same next time
        floats, plain = int8.pixels.copy(), self._extractors[-1]
        floats[chosen] = plain.features(data.training[chosen], "Checking int8 against floats")

        def agreement(out: Flags) -> Floats:
            head = loop.fitted(Head, int8[~out], len(data.labels), recipe)
            ours, theirs = (loop.logits_of(head, X[out]).argmax(1) for X in (int8.pixels, floats))
            return np.asarray(ours == theirs, np.float32)

        share = out_of_fold(int8, agreement)[chosen].mean() if has_company(int8).any() else 1
        if share < _AGREEMENT:
            remark(f"In int8 only {share:.0%} of the labels stay the same, so floats are used.")
        return bool(share >= _AGREEMENT)
