"""Wraps a foreign classifier in the model contract."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import compose, helper

from sartor_core.arrays import Floats, Pixels
from sartor_core.errors import BadInput, BadModel
from sartor_core.runtime import Session
from sartor_training.export.graph import IMAGES, Graph
from sartor_training.importing.choices import Choices
from sartor_training.importing.foreign import Foreign

SMALLEST_PROBABILITY = 1e-30  # so that its logarithm is finite
_NEWEST_IR_VERSION = 10  # that every supported onnxruntime reads


def wrap(
    original: Foreign,
    choices: Choices,
    one_by_one: bool,
    output: str | None = None,
    classes: int | None = None,
    temperature: float = 1.0,
) -> bytes:
    """The whole graph. With no `output`, it returns the model's own scores."""
    graph = Graph(*original.size, classes)
    scores = graph.Flatten(
        graph.floats(_embed(graph, original, original.model, choices, one_by_one))
    )
    if output == "probabilities":
        scores = graph.Div(scores, graph.ReduceSum(scores, np.array([1])))
    if output and (output != "probabilities" or temperature != 1):
        if output == "probabilities":
            scores = graph.Log(graph.Max(scores, np.float32(SMALLEST_PROBABILITY)))
        # Log-probabilities are logits too.
        scores = graph.Softmax(graph.Div(scores, np.float32(temperature)))
    return _serialised(graph.finish(scores), original.model)


def own_labels(original: Foreign, choices: Choices, images: Pixels) -> NDArray[Any]:
    """What the model's own label output says of each image."""
    assert original.labeller
    graph = Graph(*original.size, None)
    labels = _embed(graph, original, original.labeller, choices, one_by_one=False)
    model = graph.finish(graph.Reshape(labels, np.array([1, -1])))
    label_type = original.labeller.graph.output[0].type.tensor_type.elem_type
    model.graph.output[0].type.tensor_type.elem_type = label_type
    return Session(_serialised(model, original.labeller)).run(images, chunk=1)[:, 0]


def _embed(
    graph: Graph, original: Foreign, model: onnx.ModelProto, choices: Choices, one_by_one: bool
) -> str:
    """Add the scaling of the pixels and then the model, and name its output."""
    inner = compose.add_prefix_graph(model.graph, "imported_")
    pixels = graph.Mul(graph.floats(IMAGES), np.float32(choices.input_max / 255))
    pixels = graph.Div(graph.Sub(pixels, np.float32(choices.mean)), np.float32(choices.std))
    pixels = graph.Cast(pixels, to=original.input.type.tensor_type.elem_type)
    batch_axes = [-1, 1] if one_by_one else [-1]
    pixels = graph.Reshape(pixels, np.array([*batch_axes, *original.image_shape]))
    if one_by_one:
        return graph.Scan(pixels, body=inner, num_scan_inputs=1)
    graph.nodes += [helper.make_node("Identity", [pixels], [inner.input[0].name]), *inner.node]
    graph.constants += inner.initializer
    return str(inner.output[0].name)


def _serialised(model: onnx.ModelProto, inner: onnx.ModelProto) -> bytes:
    versions = {entry.domain: entry.version for entry in model.opset_import}
    versions |= {entry.domain: entry.version for entry in inner.opset_import}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
    model.ir_version = min(max(model.ir_version, inner.ir_version), _NEWEST_IR_VERSION)
    return bytes(onnx.ModelProto.SerializeToString(model))


def trial_images(size: tuple[int, int]) -> Pixels:
    """Noise of many densities, from nearly blank to full."""
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, (32, *size), np.uint8)
    return np.asarray(
        noise * (random.random(noise.shape) < np.geomspace(0.01, 1, 32)[:, None, None])
    )


def run(graph: bytes, images: Pixels) -> Floats:
    try:
        scores = Session(graph).run(images)
    except Exception as error:  # onnxruntime's exception types share no other base
        raise BadModel(f"the model fails on a trial image: {error}") from error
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


def kind_of(scores: Floats) -> str:
    if (scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-3):
        return "probabilities"
    if (scores <= 0).all() and np.allclose(np.exp(scores).sum(axis=1), 1, atol=1e-3):
        return "log-probabilities"
    if ((scores >= 0) & (scores <= 1)).all():
        raise BadInput(
            "the model's scores lie within 0–1 but do not sum to 1; "
            "say what they are with --output logits or --output probabilities"
        )
    return "logits"
