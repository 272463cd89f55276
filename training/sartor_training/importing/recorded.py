"""Reads what exporters record in an ONNX file about its task, its classes and its pixels."""

import ast
from collections.abc import Mapping
from typing import Any

import onnx

from sartor_core.errors import BadModel
from sartor_core.text import quoted

_ONE_LABEL = "and Sartor gives each image exactly one class"
MULTI_LABEL = f"it is a multi-label model, which scores each label on its own, {_ONE_LABEL}"
REGRESSION = f"it is a regression model, which predicts numbers, {_ONE_LABEL}"

# ONNX's own metadata for images, as `input_max`, `mean` and `std`.
_PIXEL_RANGES = {
    "nominalrange_0_255": (255, [0], [1]),
    "normalized_0_1": (1, [0], [1]),
    "normalized_1_1": (1, [0.5], [0.5]),
    "nominalrange_16_235": (219, [-16], [1]),
}


def choices_in(model: onnx.ModelProto) -> dict[str, Any]:
    """By the names in `Choices`."""
    if any(node.op_type.endswith("Regressor") for node in model.graph.node):
        raise BadModel(REGRESSION)
    metadata = {entry.key.lower(): entry.value for entry in model.metadata_props}
    if "ultralytics" in (metadata.get("author", "") + metadata.get("description", "")).lower():
        return _ultralytics(metadata)
    return _standard(metadata) | _custom_vision(metadata)


def _ultralytics(metadata: Mapping[str, str]) -> dict[str, Any]:
    if (task := metadata.get("task")) != "classify":
        raise BadModel(f"it is an Ultralytics model for the task {quoted(task)}, not a classifier")
    names, (height, width) = map(ast.literal_eval, (metadata["names"], metadata["imgsz"]))
    return {
        "input_max": 1,
        "bgr": False,
        "size": (height, width),
        "framing": "subject" if height == width else "full",
        "classes": [str(names[number]) for number in range(len(names))],
    }


def _standard(metadata: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if pixels := metadata.get("image.bitmappixelformat"):
        found = {"bgr": pixels.lower().startswith("bgr"), "input_max": 255}  # unless it says more
    if scale := _PIXEL_RANGES.get(metadata.get("image.nominalpixelrange", "").lower()):
        found |= zip(("input_max", "mean", "std"), scale, strict=True)
    return found


def _custom_vision(metadata: Mapping[str, str]) -> dict[str, Any]:
    task = metadata.get("customvision.postprocess.method", "ClassificationMultiClass")
    if task == "ClassificationMultiLabel":
        raise BadModel(MULTI_LABEL)
    if task != "ClassificationMultiClass":
        raise BadModel(f"it is a Custom Vision model for {quoted(task)}, not a classifier")
    is_cropped = metadata.get("customvision.preprocess.cropmethod") == "FullImageShorterSide"
    return {"framing": "subject"} if is_cropped else {}
