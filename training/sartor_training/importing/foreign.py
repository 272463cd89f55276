"""Reads someone else's ONNX classifier and finds its image input and its scores."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import inliner, version_converter

from sartor_core.errors import BadModel, SartorError
from sartor_core.imaging.preprocessing import Shape
from sartor_core.model.model_file import STANDARD_DOMAINS
from sartor_core.text import quoted
from sartor_training.export.graph import OPSET
from sartor_training.importing import layouts, outputs
from sartor_training.importing.choices import Choices

_NEWEST_OPSET = 21  # that every supported onnxruntime runs


@dataclass(frozen=True)
class Foreign:
    model: onnx.ModelProto  # left with one input and one output
    shape: Shape  # of the images
    input_shape: list[int]  # how it takes one of them, without the batch axis
    batched: bool  # whether it claims to take any number of images
    labeller: onnx.ModelProto | None  # the same model with its label as the output, if it has one
    declared: list[str] | None  # its classes, where the file lists them
    digest: str


def read(path: Path, choices: Choices) -> Foreign:
    try:
        model = onnx.load(path, format="protobuf")  # with any weights in files beside it
        return of_model(model, hashlib.sha256(model.SerializeToString()).hexdigest(), choices)
    except SartorError as error:
        raise type(error)(f"cannot import {path}: {error}") from error
    except Exception as error:  # onnx raises many unrelated types
        raise BadModel(f"{path} is not a usable ONNX model: {error}") from error


def of_model(model: onnx.ModelProto, digest: str, choices: Choices) -> Foreign:
    _keep_one_input(model.graph)
    model.ir_version = max(model.ir_version, 4)  # earlier ones list weights as inputs
    declared, label = outputs.declared_classes(model.graph), outputs.label_of(model.graph)
    scores = outputs.scores_of(model.graph, choices.scores)
    labeller = _runnable(outputs.with_one_output(model, label)) if label else None
    outputs.follow_svm_votes(model.graph)
    model = _runnable(outputs.with_one_output(model, scores))

    batch, *axes = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    shape, input_shape = layouts.find([max(length, 0) for length in axes], choices)
    if batch > 1:
        raise BadModel(f"its batch size is fixed at {batch}; export it with 1 or a free size")
    return Foreign(model, shape, input_shape, batch < 1, labeller, declared, digest)


def weight_files(path: Path) -> list[Path]:
    """The files beside it in which a model keeps its weights."""
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except Exception:  # `read` reports it
        return []
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    return list({path.parent / entry.value for entry in entries if entry.key == "location"})


def _runnable(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model in standard operators, of a version that the server runs."""
    if model.functions:
        model = inliner.inline_local_functions(model)
    if private := {
        node.op_type for node in model.graph.node if node.domain.encode() not in STANDARD_DOMAINS
    }:
        raise BadModel(
            f"it uses operators outside the ONNX standard, {quoted(sorted(private))}, which the "
            "server does not run. Export it without onnxruntime's optimisations and, if it is "
            "quantised, with quant_format=QuantFormat.QDQ"
        )
    standard = [opset for opset in model.opset_import if opset.domain.encode() in STANDARD_DOMAINS]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    version = next((opset.version for opset in standard if opset.domain in ("", "ai.onnx")), OPSET)
    if version == (wanted := min(max(version, OPSET), _NEWEST_OPSET)):
        return model
    try:
        return version_converter.convert_version(model, wanted)
    except Exception as error:
        raise BadModel(
            f"its opset {version} cannot be converted to {wanted}; export it with opset "
            f"{OPSET} to {_NEWEST_OPSET}. onnx says: {str(error).rpartition('failed: ')[2]}"
        ) from error


def _keep_one_input(graph: onnx.GraphProto) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in weights]
    if len(inputs) != 1:
        raise BadModel(f"expected one input, but it has {[entry.name for entry in inputs]}")
    del graph.input[:]
    graph.input.extend(inputs)
