"""Fits `--model pretrained`: features from the backbone, then a head on those, then one graph."""

import time
from dataclasses import asdict

import numpy as np
import onnx

from sartor_core.arrays import Floats
from sartor_core.datasets import Examples
from sartor_core.runtime import INPUT
from sartor_core.terminal import say
from sartor_training.export import writing
from sartor_training.export.graph import Graph
from sartor_training.export.writing import Candidate
from sartor_training.fitting.calibration import folds, softmax
from sartor_training.fitting.loop import Fitted
from sartor_training.fitting.recipe import Recipe
from sartor_training.hub.sources import Source
from sartor_training.pretrained import familiarity, head
from sartor_training.pretrained.duplicates import near_duplicates
from sartor_training.pretrained.extractor import Extractor, extractors
from sartor_training.splits import Splits

_AGREEMENT, _AGREEMENT_SAMPLE = 0.95, 100  # of int8's labels with the float graph's
_CHECKED = 4  # images, on which the finished graph must repeat the head's answers
# Another CPU rounds a few values the other way, and each int8 layer passes that on.
_INT8_PROBE_TOLERANCE = 0.25


def fit(source: Source, recipe: Recipe, data: Splits) -> Fitted:
    started, training = time.perf_counter(), data.training
    candidates = extractors(source, training.images.shape[1:])
    for extractor in candidates:
        features = extractor.features(training, "Features of the training images")
        validation = head.validated(features, training.labels, len(data.labels), recipe)
        if not extractor.is_int8 or _agrees(candidates[-1], validation, training):
            break
    accuracy = np.mean(validation.logits.argmax(axis=1) == training.labels)
    decay = validation.recipe.weight_decay
    say(f"Cross-validation chose a weight decay of {decay:g}, and got {accuracy:.2%} right.")

    fitted = head.fit(features, training.labels, len(data.labels), validation.recipe)
    W, b = (part / np.float32(validation.temperature) for part in (fitted.W, fitted.b))
    graph, inner = Graph(training.images.shape[1:], len(b)), onnx.load_from_string(extractor.graph)
    X = graph.embedded(inner, INPUT, graph.shape, one_by_one=False)
    familiar = familiarity.fit(features, training.labels)
    distances = familiar.export(graph, X)
    whole = Candidate(graph.finish(graph.Softmax(graph.Gemm(X, W, b)), distances))

    test_features = extractor.features(data.test, "Features of the test images")
    _remark_on_copies(training, features, data.test, test_features)
    expected = softmax(features[:_CHECKED] @ W + b)
    return Fitted(
        writing.first_faithful([whole], training.images[:_CHECKED], expected),
        softmax(test_features @ W + b),
        asdict(validation.recipe)
        | {"temperature": round(validation.temperature, 5), "int8": extractor.is_int8}
        | source.credit(),
        parameters=W.size + b.size,
        epochs=fitted.epochs,
        seconds=time.perf_counter() - started,
        test_distances=familiar.distances(test_features),
        probe_tolerance=_INT8_PROBE_TOLERANCE if extractor.is_int8 else 0.01,
    )


def _agrees(plain: Extractor, validation: head.Validation, training: Examples) -> bool:
    """Whether the float graph's features get the same labels, from heads that left them out."""
    chosen = np.argsort(training.keys())[:_AGREEMENT_SAMPLE]  # mostly the same in the next run
    features = plain.features(training[chosen], "Checking int8 against floats")
    rounds = zip(validation.heads, folds(training.labels, head.FOLDS), strict=True)
    logits = sum(it.logits(features) * left_out[chosen, None] for it, left_out in rounds)
    agreement = np.mean(np.argmax(logits, axis=1) == validation.logits[chosen].argmax(axis=1))
    if agreement < _AGREEMENT:
        say(f"In int8 only {agreement:.0%} of the labels stay the same, so floats are used.")
    return bool(agreement >= _AGREEMENT)


def _remark_on_copies(training: Examples, X: Floats, test: Examples, test_X: Floats) -> None:
    copies = {at for at, _ in near_duplicates(test.images, test_X, training.images, X)}
    if len(copies) > 0.01 * len(test):
        say(
            f"{len(copies):,} of the {len(test):,} test images are near copies of training "
            "images, so the accuracy flatters the model. `sartor audit` lists them."
        )
