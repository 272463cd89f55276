"""Reads someone else's ONNX classifier and finds its image input and its scores."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import inliner, version_converter

from sartor_core.errors import BadInput, BadModel
from sartor_core.model_file import STANDARD_DOMAINS
from sartor_core.text import quoted
from sartor_training.export.graph import OPSET
from sartor_training.importing import outputs

_NEWEST_OPSET = 21  # that every supported onnxruntime runs


@dataclass(frozen=True)
class Foreign:
    model: onnx.ModelProto  # left with one input and one output
    size: tuple[int, int]
    image_shape: list[int]  # its input, without the batch axis
    batched: bool  # whether it claims to take any number of images
    labeller: onnx.ModelProto | None  # the same model with its label as the output, if it has one
    declared: list[str] | None  # its classes, where the file lists them
    digest: str

    @property
    def input(self) -> onnx.ValueInfoProto:
        return self.model.graph.input[0]


def read(path: Path, size: tuple[int, int] | None, scores_name: str | None) -> Foreign:
    try:
        model = onnx.load(path, format="protobuf")  # with any weights in files beside it
        digest = hashlib.sha256(model.SerializeToString()).hexdigest()
        _keep_one_input(model.graph)
        model.ir_version = max(model.ir_version, 4)  # earlier ones list weights as inputs
        declared, label = outputs.declared_classes(model.graph), outputs.label_of(model.graph)
        scores = outputs.scores_of(model.graph, scores_name)
        labeller = _runnable(outputs.with_one_output(model, label)) if label else None
        outputs.follow_svm_votes(model.graph)
        model = _runnable(outputs.with_one_output(model, scores))
    except BadModel as error:
        raise BadModel(f"cannot import {path}: {error}") from error
    except Exception as error:  # onnx raises many unrelated types
        raise BadModel(f"{path} is not a usable ONNX model: {error}") from error

    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    size, image_shape = _layout([max(length, 0) for length in shape[1:]], size)
    if shape[0] > 1:
        raise BadModel(f"its batch size is fixed at {shape[0]}; export it with 1 or a free size")
    return Foreign(model, size, image_shape, shape[0] < 1, labeller, declared, digest)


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
        it.op_type for it in model.graph.node if it.domain.encode() not in STANDARD_DOMAINS
    }:
        raise BadModel(
            f"it uses operators outside the ONNX standard, {quoted(sorted(private))}, which the "
            "server does not run. Export it without onnxruntime's optimisations and, if it is "
            "quantised, with quant_format=QuantFormat.QDQ"
        )
    standard = [it for it in model.opset_import if it.domain.encode() in STANDARD_DOMAINS]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    version = next((it.version for it in standard if it.domain in ("", "ai.onnx")), OPSET)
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


def _layout(shape: list[int], size: tuple[int, int] | None) -> tuple[tuple[int, int], list[int]]:
    """The image size, and the input's shape with any free axes (zeros) filled in."""
    axes = [at for at, length in enumerate(shape) if length != 1]
    if len(shape) > 3 or len(axes) not in (1, 2):
        raise BadModel(
            f"its input has the shape {['N', *shape]}; expected grey images, "
            "as NCHW or NHWC with one channel, NHW, or flat"
        )
    lengths = [shape[at] for at in axes]
    stated = (lengths[0], lengths[1]) if len(axes) == 2 else (math.isqrt(lengths[0]),) * 2
    height, width = size or stated
    wanted = [height, width] if len(axes) == 2 else [height * width]
    if min(height, width) < 1 or any(
        length not in (0, want) for length, want in zip(lengths, wanted, strict=True)
    ):
        raise BadInput(f"its input has the shape {['N', *shape]}; give a --size that fits it")
    filled = dict(zip(axes, wanted, strict=True))
    return (height, width), [filled.get(at, 1) for at in range(len(shape))]
