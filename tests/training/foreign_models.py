"""Small ONNX classifiers, as other tools write them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def linear(weights, path, nodes=(), outputs=(), opset=17, scores="scores", **constants):
    """`x @ weights` as the output `scores`, and whatever `nodes` add."""
    arrays = {"W": np.float32(weights)} | constants
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "W"], [scores]), *nodes],
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", len(weights)])],
        [
            *(helper.make_tensor_value_info(*output) for output in outputs),
            helper.make_tensor_value_info(scores, TensorProto.FLOAT, ["N", weights.shape[1]]),
        ],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()],
    )
    domains = {node.domain: 1 for node in nodes} | {"": opset}
    versions = [helper.make_opsetid(*entry) for entry in domains.items()]
    onnx.save(helper.make_model(graph, opset_imports=versions), path)
    return path


def fitted_weights(images, labels):
    """Ridge regression on pixels from 0 to 1."""
    X, Y = images.reshape(len(images), -1) / 255, np.eye(labels.max() + 1)[labels]
    return np.linalg.solve(X.T @ X + 10 * np.eye(X.shape[1]), X.T @ Y)
