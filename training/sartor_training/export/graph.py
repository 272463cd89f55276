"""Builds ONNX graphs that keep the model contract. It needs onnx, but not torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from sartor_core.imaging.preprocessing import Shape
from sartor_core.inference.answers import DISTANCES, PROBABILITIES
from sartor_core.inference.session import INPUT

OPSET, IR_VERSION = 17, 8  # what runtimes since 2022 accept
_NEWEST_IR_VERSION = 10  # that every supported onnxruntime reads
# Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits, which 8-bit weights overflow.
SEVEN_BITS = 63

Operand = str | NDArray[Any] | np.generic


@dataclass(frozen=True)
class Normalisation:
    """A network takes (pixel / 255 × white − mean) / std. Those have one value, or one for each
    channel in the network's own order."""

    white: float
    mean: Sequence[float]
    std: Sequence[float]
    bgr: bool = False


class Graph:
    """Call an operator by its ONNX name: `graph.Add(x, bias)`. Arrays become constants."""

    def __init__(self, shape: Shape, classes: int | None) -> None:
        self.shape = shape
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._opsets, self._ir_version = {"": OPSET}, IR_VERSION
        self._names = (f"sartor_{number}" for number in count())
        self._input = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["N", *shape])
        self._output = helper.make_tensor_value_info(
            PROBABILITIES, TensorProto.FLOAT, ["N", classes]
        )

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return lambda *operands, **attributes: self.several(operator, 1, *operands, **attributes)[0]

    def several(
        self, operator: str, count: int, *operands: Operand, **attributes: Any
    ) -> list[str]:
        """An operator with so many outputs."""
        inputs = [self._name_of(operand) for operand in operands]
        outputs = list(islice(self._names, count))
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def either(self, condition: str, then: Callable[[], str], otherwise: str) -> str:
        """What `then` adds to the graph is run only if the condition holds. Both give floats."""

        def branch(build: Callable[[], str]) -> GraphProto:
            outer, self.nodes = self.nodes, []
            result = helper.make_tensor_value_info(self.Identity(build()), TensorProto.FLOAT, None)
            inner, self.nodes = self.nodes, outer
            return helper.make_graph(inner, "branch", [], [result])

        return self.If(condition, then_branch=branch(then), else_branch=branch(lambda: otherwise))

    def floats(self, tensor: str) -> str:
        return self.Cast(tensor, to=TensorProto.FLOAT)

    def channels_first(self) -> str:
        """The images as floats [N, channels, H, W]."""
        if len(self.shape) == 2:
            return self.floats(self.Unsqueeze(INPUT, np.array([1])))
        return self.floats(self.Transpose(INPUT, perm=[0, 3, 1, 2]))

    def normalised(self, wanted: Normalisation) -> str:
        """The images as a network takes them, channels first."""
        pixels = self.Mul(self.channels_first(), np.float32(wanted.white / 255))
        if wanted.bgr:
            pixels = self.Gather(pixels, np.array([2, 1, 0]), axis=1)
        mean, std = (
            np.array(values, "f").reshape(-1, 1, 1) for values in (wanted.mean, wanted.std)
        )
        return self.Div(self.Sub(pixels, mean), std)

    def embedded(
        self, model: ModelProto, batch: str, shape: Sequence[int], one_by_one: bool
    ) -> str:
        """Another model's output, given that it takes each image in this shape. Its tensors are
        renamed in place, since a copy can take hundreds of megabytes."""
        self._opsets |= {entry.domain: entry.version for entry in model.opset_import}
        self._ir_version = min(max(self._ir_version, model.ir_version), _NEWEST_IR_VERSION)
        _prefix(inner := model.graph, f"{next(self._names)}_")
        batch = self.Cast(batch, to=inner.input[0].type.tensor_type.elem_type)
        if one_by_one:
            batch = self.Reshape(batch, np.array([-1, 1, *shape]))
            return self.Scan(batch, body=inner, num_scan_inputs=1)
        batch = self.Reshape(batch, np.array([-1, *shape]))
        self.nodes += [helper.make_node("Identity", [batch], [inner.input[0].name]), *inner.node]
        self.constants += inner.initializer
        return str(inner.output[0].name)

    def integer_affine(self, pixels: str, weights: NDArray[Any], bias: NDArray[Any]) -> str:
        """`pixels @ weights + bias`, with the large product done on the uint8 pixels themselves.

        Eight-bit weights would overflow on x86 CPUs without VNNI, and seven bits are too coarse.
        So there are two 7-bit planes: the weights, and what rounding them left over.
        """
        step = np.maximum(abs(weights).max(axis=0), 1e-12) / SEVEN_BITS  # [C]
        fine_step = step / (2 * SEVEN_BITS)
        coarse = np.rint(weights / step)
        fine = np.rint((weights - coarse * step) / fine_step)
        recombine = np.vstack([np.diag(step), np.diag(fine_step)])  # [2C, C]
        return self.integer_product(pixels, np.hstack([coarse, fine]), recombine, bias)

    def integer_product(
        self, pixels: str, integers: NDArray[Any], recombine: NDArray[Any], bias: NDArray[Any]
    ) -> str:
        """`pixels @ integers @ recombine + bias`."""
        products = self.floats(self.MatMulInteger(pixels, integers.astype(np.int8, order="C")))
        return self.Gemm(products, recombine.astype(np.float32), bias.astype(np.float32))

    def finish(self, probabilities: str, distances: str | None = None) -> ModelProto:
        nodes = [*self.nodes, helper.make_node("Identity", [probabilities], [PROBABILITIES])]
        outputs = [self._output]
        if distances:
            nodes.append(helper.make_node("Identity", [distances], [DISTANCES]))
            outputs.append(helper.make_tensor_value_info(DISTANCES, TensorProto.FLOAT, ["N"]))
        model = helper.make_model(
            helper.make_graph(nodes, "sartor", [self._input], outputs),
            opset_imports=[helper.make_opsetid(*entry) for entry in self._opsets.items()],
            ir_version=self._ir_version,
            producer_name="sartor",
        )
        model.graph.initializer.extend(self.constants)
        return model

    def serialised(self, output: str) -> bytes:
        """Weight by weight, since protobuf needs four times a whole message's size to write it.
        Readers merge the pieces."""
        weights, self.constants = self.constants, []
        pieces = (ModelProto(graph=GraphProto(initializer=[tensor])) for tensor in weights)
        return b"".join(piece.SerializeToString() for piece in chain([self.finish(output)], pieces))

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self.constants.append(numpy_helper.from_array(np.asarray(operand), next(self._names)))
        return self.constants[-1].name


def _prefix(graph: GraphProto, prefix: str) -> None:
    """Renames everything. onnx's own function misses outer weights that a loop's body uses."""
    for entries in (graph.input, graph.output, graph.initializer, graph.value_info, graph.node):
        for entry in entries:
            entry.name = entry.name and prefix + entry.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]  # an empty one is left out
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                _prefix(body, prefix)
