"""Turns a backbone's matrix products into int8. Convolutions stay float, because in int8 they
lose accuracy and often speed."""

import numpy as np
import onnx
from onnx import numpy_helper

from sartor_training.export.graph import SEVEN_BITS, Graph

_CHEAP = 500  # multiplications for each number that is scaled


def quantise(model: onnx.ModelProto) -> bool:
    """In place. Returns whether there was anything to do."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) == 2}
    graph = Graph((), None)
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in weights:
            product = _product(graph, node.input[0], numpy_helper.to_array(weights[node.input[1]]))
            graph.nodes.append(onnx.helper.make_node("Identity", [product], node.output))
        else:
            graph.nodes.append(node)
    used = {name for node in graph.nodes for name in node.input}
    kept = [
        each for each in model.graph.initializer if each.name in used or each.name not in weights
    ]
    own = model.graph
    own.CopyFrom(
        onnx.helper.make_graph(graph.nodes, own.name, own.input, own.output, kept + graph.constants)
    )
    return bool(graph.constants)


def _product(graph: Graph, X: str, W: np.ndarray) -> str:
    """X [..., T, inputs] @ W [inputs, outputs], in steps that onnxruntime fuses."""
    # In the second layer of a transformer's MLP, a few tokens are a thousand times the others.
    # On one scale the others would round to zero, so each is brought to length 1 and back.
    # That also helps the other layers a little, and is done where it costs little.
    if by_token := W.shape[0] > W.shape[1] or W.size > _CHEAP * sum(W.shape):
        lengths = graph.Add(graph.ReduceL2(X, np.array([-1])), np.float32(1e-6))
        X = graph.Div(X, lengths)
    steps = np.maximum(abs(W).max(axis=0), 1e-12) / SEVEN_BITS
    integers, step, zero = graph.several("DynamicQuantizeLinear", 3, X)
    sums = graph.floats(graph.MatMulInteger(integers, np.rint(W / steps).astype(np.int8), zero))
    product = graph.Mul(sums, graph.Mul(step, steps))
    return graph.Mul(product, lengths) if by_token else product
