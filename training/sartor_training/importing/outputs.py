"""Finds a foreign graph's class scores, and what its own label output calls each class."""

import re
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from sartor_core.errors import BadModel
from sartor_core.text import quoted
from sartor_training.export.graph import Graph

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_LABELS = (TensorProto.INT64, TensorProto.INT32, TensorProto.STRING)
_RESHAPING = ("Cast", "Constant", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_SCORE_NAME = re.compile(r"score|logit|prob|softmax", re.IGNORECASE)


def scores_of(graph: GraphProto, name: str | None) -> ValueInfoProto:
    found = {
        output.name: output
        for output in graph.output
        if output.type.tensor_type.elem_type in _FLOATS
    }
    for node in graph.node:
        if node.op_type == "ZipMap":  # scikit-learn's list of dictionaries
            tensor = helper.make_tensor_value_info(node.input[0], TensorProto.FLOAT, [None, None])
            found[node.output[0]] = tensor
    if not found:
        raise BadModel(
            f"none of its outputs, {quoted([output.name for output in graph.output])}, is a score"
        )
    likely = [name for name in found if len(found) == 1 or _SCORE_NAME.search(name)]
    if name in found or (not name and len(likely) == 1):
        return _flat(found[name or likely[0]])
    raise BadModel(f"say which of {quoted(list(found), 300)} has the class scores, with --scores")


def _flat(scores: ValueInfoProto) -> ValueInfoProto:
    axes = [axis.dim_value for axis in scores.type.tensor_type.shape.dim]
    if sum(length > 1 for length in axes[1:]) > 1:
        raise BadModel(
            f"its output has the shape {axes}, as for boxes or pictures, and a classifier gives "
            "one score for each class"
        )
    return scores


def ends_in_sigmoid(graph: GraphProto) -> bool:
    """Of a graph with one output."""
    steps = (node.op_type for node in reversed(graph.node) if node.op_type not in _RESHAPING)
    return next(steps, None) == "Sigmoid"


def label_of(graph: GraphProto) -> ValueInfoProto | None:
    """The output that names one class for each image, if there is just one."""
    labels = [
        output
        for output in graph.output
        if output.type.tensor_type.elem_type in _LABELS
        and all(axis.dim_value <= 1 for axis in output.type.tensor_type.shape.dim[1:])
    ]
    return labels[0] if len(labels) == 1 else None


def with_one_output(model: onnx.ModelProto, output: ValueInfoProto) -> onnx.ModelProto:
    """A copy without the other outputs, or the nodes and weights that only they need."""
    needed, nodes = {output.name}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(inputs_of(node))
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    graph = helper.make_graph(nodes[::-1], "imported", model.graph.input, [output], weights)
    return helper.make_model(
        graph,
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
        functions=model.functions,
    )


def inputs_of(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:  # a branch or a loop's body may use any name around it
        for body in (attribute.g, *attribute.graphs):
            yield from (entry.name for entry in body.output)
            yield from (name for inner in body.node for name in inputs_of(inner))


def declared_classes(graph: GraphProto) -> list[str] | None:
    """scikit-learn's classifiers list the class that each column stands for."""
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name.startswith("classlabels_"):
            return _texts(attribute)
    return None


def _texts(attribute: onnx.AttributeProto) -> list[str]:
    return [name.decode() for name in attribute.strings] or list(map(str, attribute.ints))


def lists_of_names(graph: GraphProto) -> Iterator[list[str]]:
    """Each list of numbers or words in the graph, as one of them may name the classes."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    yield from (
        _texts(attribute)
        for attribute in attributes
        if attribute.name.startswith(("values_", "cats_"))
    )
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type in _LABELS:
            yield list(map(str, numpy_helper.to_array(tensor).ravel()))


def follow_svm_votes(graph: GraphProto) -> None:
    """An SVM's label comes from votes between pairs of classes, and need not be its likeliest
    class. Where it is not, raise its probability to just above the highest."""
    for at, node in enumerate(graph.node):
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type != "SVMClassifier":
            continue
        if "prob_a" not in attributes:
            raise BadModel("this SVM has no probabilities; fit it with probability=True")
        classes = attributes.get("classlabels_strings") or attributes["classlabels_ints"]
        count = len(classes.strings or classes.ints)
        classes.CopyFrom(helper.make_attribute("classlabels_ints", list(range(count))))

        added, result = Graph((), count), node.output[1]
        votes, raw = node.output[:] = ["sartor_votes", "sartor_raw"]
        highest = added.ReduceSum(added.Mul(raw, added.Hardmax(raw)), np.array([1]))
        chosen = added.Gather(np.eye(count, dtype=np.float32) * np.float32(1.0001), votes)
        raised = added.Max(raw, added.Mul(chosen, highest))
        total = added.ReduceSum(raised, np.array([1]))
        for extra in reversed([*added.nodes, helper.make_node("Div", [raised, total], [result])]):
            graph.node.insert(at + 1, extra)
        graph.initializer.extend(added.constants)
        return
