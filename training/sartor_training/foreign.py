"""Reads someone else's ONNX classifier and finds its image input and its scores."""

import math
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import TensorProto, helper, version_converter

from sartor_core.errors import BadInput, BadModel
from sartor_core.text import quoted
from sartor_training.graph import OPSET

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


@dataclass(frozen=True)
class Foreign:
    model: onnx.ModelProto  # left with one input and one output
    size: tuple[int, int]
    image_shape: list[int]  # its input, without the batch axis
    batched: bool  # whether it claims to take any number of images
    classes: list[str] | None  # where the file names them

    @property
    def input(self) -> onnx.ValueInfoProto:
        return self.model.graph.input[0]

    @property
    def output(self) -> onnx.ValueInfoProto:
        return self.model.graph.output[0]


def read(path: Path, size: tuple[int, int] | None) -> Foreign:
    try:
        model = onnx.load(path, format="protobuf")  # with any weights in files beside it
        classes = _class_names(model.graph)
        _refuse_bare_svm(model.graph)
        _keep_one_input(model.graph)
        _keep_scores(model.graph)
        model.ir_version = max(model.ir_version, 4)  # earlier ones list weights as inputs
        if any(entry.domain == "" and entry.version < OPSET for entry in model.opset_import):
            model = version_converter.convert_version(model, OPSET)
    except BadModel as error:
        raise BadModel(f"cannot import {path}: {error}") from error
    except Exception as error:  # onnx raises many unrelated types
        raise BadModel(f"{path} is not a usable ONNX model: {error}") from error

    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    size, image_shape = _layout([max(length, 0) for length in shape[1:]], size)
    if shape[0] > 1:
        raise BadModel(f"its batch size is fixed at {shape[0]}; export it with 1 or a free size")
    return Foreign(model, size, image_shape, shape[0] < 1, classes)


def _class_names(graph: onnx.GraphProto) -> list[str] | None:
    """scikit-learn's exports list the class that each column stands for."""
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name.startswith("classlabels_"):
            return [name.decode() for name in attribute.strings] or list(map(str, attribute.ints))
    return None


def _refuse_bare_svm(graph: onnx.GraphProto) -> None:
    """Its scores are margins between pairs of classes, and the largest need not be its label."""
    for node in graph.node:
        if node.op_type == "SVMClassifier" and not any(
            it.name == "prob_a" for it in node.attribute
        ):
            raise BadModel("this SVM has no probabilities; fit it with probability=True")


def _keep_one_input(graph: onnx.GraphProto) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in weights]
    if len(inputs) != 1:
        raise BadModel(f"expected one input, but it has {[entry.name for entry in inputs]}")
    del graph.input[:]
    graph.input.extend(inputs)


def _keep_scores(graph: onnx.GraphProto) -> None:
    """Drop every other output, such as scikit-learn's label, and undo its list of dictionaries."""
    zipped = [node for node in graph.node if node.op_type == "ZipMap"]
    scores = [entry for entry in graph.output if entry.type.tensor_type.elem_type in _FLOATS]
    for node in zipped:
        scores.append(helper.make_tensor_value_info(node.input[0], TensorProto.FLOAT, [None, None]))
        graph.node.remove(node)
    if len(scores) != 1:
        names = [entry.name for entry in graph.output]
        raise BadModel(f"expected one output of class scores among {quoted(names)}")
    del graph.output[:]
    graph.output.extend(scores)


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
