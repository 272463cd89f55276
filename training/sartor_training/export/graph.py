"""Builds ONNX graphs that keep the model contract. It needs onnx, but not torch."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from sartor_core.runtime import INPUT, OUTPUT

IMAGES = INPUT
OPSET, IR_VERSION = 17, 8  # what runtimes since 2022 accept
SEVEN_BITS = 63

Operand = str | NDArray[Any] | np.generic


class Graph:
    """Call an operator by its ONNX name: `graph.Add(x, bias)`. Arrays become constants."""

    def __init__(self, height: int, width: int, classes: int | None) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names = (f"sartor_{number}" for number in count())
        self._input = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["N", height, width])
        self._output = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["N", classes])

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add_node(*operands: Operand, **attributes: Any) -> str:
            inputs, output = [self._name_of(operand) for operand in operands], next(self._names)
            self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
            return output

        return add_node

    def floats(self, tensor: str) -> str:
        return self.Cast(tensor, to=TensorProto.FLOAT)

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

    def finish(self, probabilities: str) -> ModelProto:
        result = helper.make_node("Identity", [probabilities], [OUTPUT])
        graph = helper.make_graph(
            [*self.nodes, result], "sartor", [self._input], [self._output], self.constants
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="sartor",
        )

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self.constants.append(numpy_helper.from_array(np.asarray(operand), next(self._names)))
        return self.constants[-1].name
