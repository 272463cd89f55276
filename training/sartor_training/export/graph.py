"""Builds ONNX graphs that keep the model contract. It needs onnx, but not torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper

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
        def add_node(*operands: Operand, **attributes: Any) -> str:
            inputs, output = [self._name_of(operand) for operand in operands], next(self._names)
            self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
            return output

        return add_node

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
        """Another model's output, given that it takes each image in this shape."""
        self._opsets |= {entry.domain: entry.version for entry in model.opset_import}
        self._ir_version = min(max(self._ir_version, model.ir_version), _NEWEST_IR_VERSION)
        inner = compose.add_prefix_graph(model.graph, "imported_")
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
        return helper.make_model(
            helper.make_graph(nodes, "sartor", [self._input], outputs, self.constants),
            opset_imports=[helper.make_opsetid(*entry) for entry in self._opsets.items()],
            ir_version=self._ir_version,
            producer_name="sartor",
        )

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self.constants.append(numpy_helper.from_array(np.asarray(operand), next(self._names)))
        return self.constants[-1].name
