"""Brings a foreign graph into the form that the server runs: sorted, standard and recent."""

import graphlib
import re

import numpy as np
import onnx
from onnx import GraphProto, helper, inliner, numpy_helper, version_converter

from sartor_core.errors import BadModel
from sartor_core.model.model_file import STANDARD_DOMAINS
from sartor_core.text import cause_of, quoted
from sartor_training.export.graph import OPSET
from sartor_training.importing.outputs import inputs_of

_NEWEST_OPSET = 21  # that every supported onnxruntime runs
# onnx puts a place in its C++ source before the reason, and leaves its format string unfilled.
_NOISE = re.compile(r".*failed: |'?%l*[sduz]+'? ?")


def sort_nodes(graph: GraphProto) -> None:
    """Converters to float16 append their casts, so a node may come before its inputs."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    needs = {
        at: [makers[name] for name in inputs_of(node) if name in makers]
        for at, node in enumerate(graph.node)
    }
    if any(earlier > at for at in needs for earlier in needs[at]):
        nodes = [graph.node[at] for at in graphlib.TopologicalSorter(needs).static_order()]
        del graph.node[:]
        graph.node.extend(nodes)


def runnable(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model in standard operators, of a version that the server runs."""
    if model.functions:
        model = inliner.inline_local_functions(model)
    if private := {
        node.op_type for node in model.graph.node if node.domain.encode() not in STANDARD_DOMAINS
    }:
        raise BadModel(
            f"it uses operators outside the ONNX standard, {quoted(sorted(private))}, which the "
            "server does not run. Export it again with a current exporter, without onnxruntime's "
            "optimisations and, if it is quantised, with quant_format=QuantFormat.QDQ"
        )
    standard = [opset for opset in model.opset_import if opset.domain.encode() in STANDARD_DOMAINS]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    version = next((opset.version for opset in standard if opset.domain in ("", "ai.onnx")), OPSET)
    if version == (wanted := min(max(version, OPSET), _NEWEST_OPSET)):
        return model
    _replace_withdrawn(model.graph)
    operators = {node.op_type for node in model.graph.node if not node.domain}
    if gone := sorted(name for name in operators if not onnx.defs.has(name)):
        raise BadModel(f"it uses {quoted(gone)}, which ONNX no longer has; export it again")
    try:
        return version_converter.convert_version(model, wanted)
    except Exception as error:
        raise BadModel(
            f"its opset {version} cannot be converted to {wanted}; export it with opset "
            f"{OPSET} to {_NEWEST_OPSET}. onnx says: {_NOISE.sub('', cause_of(error, 1000))}"
        ) from error


def _replace_withdrawn(graph: GraphProto) -> None:
    """Custom Vision wrote two things that ONNX has since dropped, and cannot convert."""
    for at, node in reversed(list(enumerate(graph.node))):
        settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "BatchNormalization" and "spatial" in settings:
            kept = [each for each in node.attribute if each.name != "spatial"]
            del node.attribute[:]
            node.attribute.extend(kept)
        if node.op_type == "ImageScaler":
            scale, bias, scaled = (f"{node.output[0]}_{part}" for part in ("scale", "bias", "mul"))
            for name, value in {scale: settings.get("scale", 1), bias: settings["bias"]}.items():
                values = np.array(value, np.float32).reshape(-1, 1, 1)
                graph.initializer.append(numpy_helper.from_array(values, name))
            graph.node.insert(at + 1, helper.make_node("Add", [scaled, bias], node.output))
            node.CopyFrom(helper.make_node("Mul", [node.input[0], scale], [scaled]))
