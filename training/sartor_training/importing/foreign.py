"""Reads someone else's ONNX classifier and finds its image input and its scores."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from sartor_core.errors import BadInput, BadModel, SartorError
from sartor_core.imaging.preprocessing import Shape
from sartor_core.progress import remark
from sartor_core.text import cause_of
from sartor_training.importing import layouts, outputs, recorded
from sartor_training.importing.choices import Choices
from sartor_training.importing.modernising import runnable, sort_nodes

_LFS = b"version https://git-lfs"


@dataclass(frozen=True)
class Foreign:
    model: onnx.ModelProto  # left with one input and one output
    shape: Shape  # of the images
    input_shape: list[int]  # how it takes one of them, without the batch axis
    batched: bool  # whether it claims to take any number of images
    labeller: onnx.ModelProto | None  # the same model with its label as the output, if it has one
    declared: list[str] | None  # its classes, where the file lists them
    digest: str
    score_count: int = 0  # for each image, once that has been seen


def read(path: Path, flags: dict[str, Any]) -> tuple[Foreign, Choices]:
    """What the `flags` leave open is taken from the file."""
    try:
        model = onnx.load(path, format="protobuf")  # with any weights in files beside it
        known = _merged(recorded.choices_in(model), flags)
        digest = hashlib.sha256(model.SerializeToString()).hexdigest()
        original = of_model(model, digest, choices := Choices(**known))
        if "input_max" not in known:
            raise BadInput("it does not record its pixels' range; give --input-max, often 1 or 255")
        return original, choices
    except SartorError as error:
        raise type(error)(f"cannot import {path}: {error}") from error
    except Exception as error:  # onnx raises many unrelated types
        with path.open("rb") as file:
            is_pointer = file.read(len(_LFS)) == _LFS
        cause = "it is a pointer to one; run `git lfs pull`" if is_pointer else cause_of(error)
        raise BadModel(f"{path} is not a usable ONNX model: {cause}") from error


def _merged(own: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    if flags.keys() & {"resize", "crop"}:
        own = {name: value for name, value in own.items() if name not in ("framing", "size")}
    for name in ("input_max", "bgr"):
        if name in own and flags.get(name, own[name]) != own[name]:
            remark(f"The file records {name} = {own[name]}, but your flag is used.")
    return own | flags


def of_model(model: onnx.ModelProto, digest: str, choices: Choices) -> Foreign:
    _keep_one_input(model.graph)
    sort_nodes(model.graph)
    model.ir_version = max(model.ir_version, 4)  # earlier ones list weights as inputs
    declared = choices.classes or outputs.declared_classes(model.graph)
    label = outputs.label_of(model.graph)
    scores = outputs.scores_of(model.graph, choices.scores)
    labeller = runnable(outputs.with_one_output(model, label)) if label else None
    outputs.follow_svm_votes(model.graph)
    model = runnable(outputs.with_one_output(model, scores))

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


def _keep_one_input(graph: onnx.GraphProto) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in weights]
    if len(inputs) != 1:
        raise BadModel(f"expected one input, but it has {[entry.name for entry in inputs]}")
    del graph.input[:]
    graph.input.extend(inputs)
