"""Wraps a foreign classifier in the model contract."""

import math
from copy import copy
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from sartor_core.arrays import Floats, Pixels
from sartor_core.errors import BadInput, BadModel
from sartor_core.imaging.preprocessing import Shape, is_large
from sartor_core.inference.session import Session
from sartor_core.progress import remark
from sartor_core.text import cause_of
from sartor_training.export.graph import Graph
from sartor_training.importing.choices import Choices
from sartor_training.importing.foreign import Foreign
from sartor_training.importing.outputs import ends_in_sigmoid

SMALLEST_PROBABILITY = 1e-30  # so that its logarithm is finite
_ROUNDING = 0.005  # of a sum in float16


def wrap(
    original: Foreign,
    choices: Choices,
    one_by_one: bool,
    classes: int | None = None,
    temperature: float = 1.0,
) -> bytes:
    """The whole graph. With no number of `classes`, it returns the model's own scores."""
    graph, output = Graph(original.shape, classes), classes and choices.output
    scores = graph.Flatten(
        graph.floats(_embed(graph, original, original.model, choices, one_by_one))
    )
    is_share = choices.output == "probabilities"
    if original.score_count == 1:  # it is the second class's
        other = graph.Sub(np.float32(1), scores) if is_share else graph.Sub(scores, scores)
        scores = graph.Concat(other, scores, axis=1)
    elif original.score_count and is_share and ends_in_sigmoid(original.model.graph):
        scores = _shared_out(graph, scores, original.score_count)
    if output == "probabilities":
        scores = graph.Max(scores, np.float32(SMALLEST_PROBABILITY))
        scores = graph.Div(scores, graph.ReduceSum(scores, np.array([1])))
    if output and (output != "probabilities" or temperature != 1):
        if output == "probabilities":
            scores = graph.Log(scores)
        # Log-probabilities are logits too.
        scores = graph.Softmax(graph.Div(scores, np.float32(temperature)))
    return bytes(graph.finish(scores).SerializeToString())


def _shared_out(graph: Graph, sigmoids: str, count: int) -> str:
    """Low scores for every class mean "none of these", so what they lack of 1 is spread evenly."""
    scores = graph.Max(sigmoids, np.float32(SMALLEST_PROBABILITY))
    total = graph.ReduceSum(scores, np.array([1]))
    # A little weight is left, or rounding would lose which class was ahead.
    weight = graph.Clip(total, np.float32(0.01), np.float32(1))
    even = graph.Div(graph.Sub(np.float32(1), weight), np.float32(count))
    return graph.Add(graph.Mul(graph.Div(scores, total), weight), even)


def own_labels(original: Foreign, choices: Choices, images: Pixels) -> NDArray[Any]:
    """What the model's own label output says of each image."""
    assert original.labeller
    graph = Graph(original.shape, None)
    labels = _embed(graph, original, original.labeller, choices, one_by_one=False)
    model = graph.finish(graph.Reshape(labels, np.array([1, -1])))
    label_type = original.labeller.graph.output[0].type.tensor_type.elem_type
    model.graph.output[0].type.tensor_type.elem_type = label_type
    return Session(model.SerializeToString(), chunk=1).run(images)[:, 0]


def _embed(
    graph: Graph, original: Foreign, model: onnx.ModelProto, choices: Choices, one_by_one: bool
) -> str:
    """Add the scaling of the pixels and then the model, and name its output."""
    pixels = graph.normalised(choices.normalisation)
    if list(original.shape) == original.input_shape != [3, *original.shape[:2]]:
        pixels = graph.Transpose(pixels, perm=[0, 2, 3, 1])
    return graph.embedded(copy(model), pixels, original.input_shape, one_by_one)


def trial_images(shape: Shape) -> Pixels:
    """Noise of many densities, from nearly blank to full."""
    random, count = np.random.default_rng(0), 6 if is_large(shape) else 32
    noise = random.integers(0, 256, (count, math.prod(shape)), np.uint8)
    noise *= random.random(noise.shape) < np.geomspace(0.01, 1, count)[:, np.newaxis]
    return noise.reshape(count, *shape)


def run(graph: bytes, images: Pixels) -> Floats:
    try:
        scores = Session(graph, chunk=len(images)).run(images)
    except Exception as error:  # onnxruntime's exception types share no other base
        raise BadModel(f"the model fails on a trial image: {cause_of(error)}") from error
    if not np.isfinite(scores).all():
        raise BadModel("the model returns NaN or infinity; check --input-max, --mean and --std")
    return scores


def batches_safely(original: Foreign, choices: Choices, images: Pixels, alone: Floats) -> bool:
    """Whether a batch gets the answers that its images get one by one."""
    try:
        together = run(wrap(original, choices, one_by_one=False), images)
    except BadModel:
        return False
    return together.shape == alone.shape and np.allclose(together, alone, rtol=1e-3, atol=1e-4)


def kind_of(scores: Floats, original: Foreign) -> str:
    """What the model's scores are, where that is evident."""
    is_sigmoid = ends_in_sigmoid(original.model.graph)
    if scores.shape[1] == 1:
        if is_sigmoid:
            return "probabilities"
        raise BadInput(
            "the model returns one number for an image, as a regression does. If that is the score "
            "of the second of two classes, give --output logits or --output probabilities"
        )
    if is_sigmoid and original.labeller:  # so it means one label, although it scores each alone
        remark("It scores each class on its own. Where all are low, they get about equal shares.")
        return "probabilities"
    if (scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=_ROUNDING):
        return "probabilities"
    if (scores <= 0).all() and np.allclose(np.exp(scores).sum(axis=1), 1, atol=_ROUNDING):
        return "log-probabilities"
    if ((scores >= 0) & (scores <= 1)).all():
        raise BadInput(
            "the model's scores lie within 0–1 but do not sum to 1, as in a multi-label model, and "
            "Sartor gives each image exactly one class. If its images do have just one, say what "
            "the scores are with --output probabilities or --output logits"
        )
    return "logits"
