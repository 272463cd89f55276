"""Wraps a foreign classifier in the model contract."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import compose, helper

from sartor_core import datasets
from sartor_core.arrays import Floats, Pixels
from sartor_core.card import Card, Provenance
from sartor_core.datasets.matching import examples_for
from sartor_core.drift import input_statistics
from sartor_core.errors import BadInput, BadModel
from sartor_core.form import ImageForm, describe
from sartor_core.runtime import Session
from sartor_training import export, foreign
from sartor_training.graph import IMAGES, Graph

_MNIST_FILL = 0.71  # its digits span 20 of 28 pixels
_NEWEST_IR_VERSION = 10  # that every supported onnxruntime reads


@dataclass(frozen=True)
class Choices:
    input_max: float
    mean: float = 0.0
    std: float = 1.0
    labels: list[str] | None = None
    output: str | None = None
    size: tuple[int, int] | None = None
    fill: float | None = None
    data: str | None = None


def import_model(source: Path, out: Path, choices: Choices) -> Card:
    original = foreign.read(source, choices.size)
    trials = _trial_images(original.size)
    scores = _run(_wrap(original, choices, one_by_one=True), trials)
    if (count := scores.shape[1]) < 2:
        raise BadModel("it returns one score per image; expected one for each class")
    output = choices.output or _kind_of(scores)
    if output == "probabilities" and not ((scores >= 0).all() and scores.sum(axis=1).all()):
        raise BadInput("--output probabilities does not fit: the scores are negative or all zero")

    one_by_one = not (original.batched and _batches_safely(original, choices, trials, scores))
    graph = _wrap(original, choices, one_by_one, output, count)
    height, width = original.size
    labels = choices.labels or original.classes or [str(number) for number in range(count)]
    digits = labels == list("0123456789")
    form = ImageForm(height, width, fill=choices.fill or (_MNIST_FILL if digits else 1.0))
    recipe = {"input_max": choices.input_max, "mean": choices.mean, "std": choices.std}
    card = Card(
        "imported",
        labels,
        height,
        width,
        form,
        None,
        recipe | {"output": output},
    )
    if choices.data:
        card, trials = _verified(card, graph, choices.data, rename=not choices.labels)
    if len(card.labels) != count or len(set(card.labels)) != count:
        raise BadInput(f"the model has {count} classes; --labels needs as many different names")
    export.write(out, graph, card, trials)
    return card


def _verified(card: Card, graph: bytes, data: str, rename: bool) -> tuple[Card, Pixels]:
    """Fill the card from a data set."""
    built_in = data in datasets.BUILT_IN
    if built_in and rename:
        # A folder's order says nothing about the model's, but a built-in data set's is standard.
        classes = datasets.load(data, "test").classes or []
        if card.labels == [str(number) for number in range(len(classes))]:
            card = replace(card, labels=classes)
    test, _ = examples_for(card, data)
    card = replace(
        card,
        form=describe(test.images),
        data=Provenance(Path(data).name, built_in, test.fingerprint(), card.labels),
        metrics=export.measure(graph, test),
        input_statistics=input_statistics(test.images),
    )
    return card, test.images


def _wrap(
    original: foreign.Foreign,
    choices: Choices,
    one_by_one: bool,
    output: str | None = None,
    classes: int | None = None,
) -> bytes:
    """The whole graph. With no `output`, it returns the model's own scores."""
    inner = compose.add_prefix_graph(original.model.graph, "imported_")
    graph = Graph(*original.size, classes)
    pixels = graph.Mul(graph.floats(IMAGES), np.float32(choices.input_max / 255))
    pixels = graph.Div(graph.Sub(pixels, np.float32(choices.mean)), np.float32(choices.std))
    pixels = graph.Cast(pixels, to=original.input.type.tensor_type.elem_type)
    batch_axes = [-1, 1] if one_by_one else [-1]
    pixels = graph.Reshape(pixels, np.array([*batch_axes, *original.image_shape]))
    if one_by_one:
        scores = graph.Scan(pixels, body=inner, num_scan_inputs=1)
    else:
        graph.nodes += [helper.make_node("Identity", [pixels], [inner.input[0].name]), *inner.node]
        graph.constants += inner.initializer
        scores = inner.output[0].name
    scores = graph.Flatten(graph.floats(scores))
    if output == "probabilities":
        scores = graph.Div(scores, graph.ReduceSum(scores, np.array([1])))
    elif output:
        scores = graph.Softmax(scores)  # log-probabilities are logits too

    model = graph.finish(scores)
    versions = {entry.domain: entry.version for entry in model.opset_import}
    versions |= {entry.domain: entry.version for entry in original.model.opset_import}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
    model.functions.extend(original.model.functions)
    model.ir_version = min(max(model.ir_version, original.model.ir_version), _NEWEST_IR_VERSION)
    return bytes(onnx.ModelProto.SerializeToString(model))


def _trial_images(size: tuple[int, int]) -> Pixels:
    """Noise of many densities, from nearly blank to full."""
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, (32, *size), np.uint8)
    return np.asarray(
        noise * (random.random(noise.shape) < np.geomspace(0.01, 1, 32)[:, None, None])
    )


def _run(graph: bytes, images: Pixels) -> Floats:
    try:
        scores = Session(graph).run(images)
    except Exception as error:  # onnxruntime's exception types share no other base
        raise BadModel(f"the model fails on a trial image: {error}") from error
    if not np.isfinite(scores).all():
        raise BadModel("the model returns NaN or infinity; check --input-max, --mean and --std")
    return scores


def _batches_safely(
    original: foreign.Foreign, choices: Choices, images: Pixels, alone: Floats
) -> bool:
    """Whether a batch gets the answers that its images get one by one."""
    try:
        together = _run(_wrap(original, choices, one_by_one=False), images)
    except BadModel:
        return False
    return together.shape == alone.shape and np.allclose(together, alone, rtol=1e-3, atol=1e-4)


def _kind_of(scores: Floats) -> str:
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
