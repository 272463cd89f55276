"""Writes a `ConvNet` as ONNX, with batch norm folded: in floats, or in static int8."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import ModelProto
from torch import Tensor

from sartor_training.export.graph import SEVEN_BITS, Graph
from sartor_training.models.convnet import Block, ConvNet

_EXACT_FLOATS = 2**23  # float32 holds every whole number up to twice this
_ZERO = np.uint8(0)


def float_graph(graph: Graph, network: ConvNet, temperature: float) -> ModelProto:
    maps = graph.Div(graph.channels_first(), np.float32(255))
    for block in network.blocks:
        kernel, bias = map(_array, block.folded())
        maps = _pooled(graph, block, graph.Relu(graph.Conv(maps, kernel, bias, **_layout(block))))
    return _classified(graph, network, maps, temperature)


def int8_graph(graph: Graph, network: ConvNet, temperature: float, sample: Tensor) -> ModelProto:
    """Maps pass between blocks as uint8 multiples of a step, and clipping at zero is the ReLU.

    The steps are fixed here, from the sample, so no answer depends on the rest of its batch.
    """
    steps = [np.float32(ceiling / 255) for ceiling in _ceilings(network, sample)]
    maps = _first_block(graph, network.blocks[0], steps[0])
    for block, (step, next_step) in zip(network.blocks[1:], pairwise(steps), strict=True):
        maps = _int8_block(graph, block, maps, step, next_step)
    return _classified(graph, network, graph.DequantizeLinear(maps, steps[-1], _ZERO), temperature)


def _first_block(graph: Graph, block: Block, step: np.float32) -> str:
    """With so few input channels, onnxruntime convolves floats several times faster than bytes.

    Whole-number weights keep every sum exact, so all CPUs round it to the same byte.
    """
    kernel, bias = map(_array, block.folded())
    unit = abs(kernel).sum(axis=(1, 2, 3)).max() * 255 / _EXACT_FLOATS
    sums = graph.Conv(graph.channels_first(), np.rint(kernel / unit), **_layout(block))
    # Added earlier, the bias would let onnxruntime move the pooling to a slow uint8 routine.
    sums = graph.Add(_pooled(graph, block, sums), np.rint(bias * 255 / unit).reshape(-1, 1, 1))
    return graph.QuantizeLinear(sums, np.float32(step * 255 / unit), _ZERO)


def _int8_block(
    graph: Graph, block: Block, maps: str, step: np.float32, next_step: np.float32
) -> str:
    kernel, bias = map(_array, block.folded())
    # The second bound keeps the bias of a channel with next to no weights within 32 bits.
    units = np.maximum(abs(kernel).max(axis=(1, 2, 3)) / SEVEN_BITS, abs(bias) / step / 2**30)
    weights = np.rint(kernel / units[:, None, None, None]).astype(np.int8)
    maps = graph.QLinearConv(
        *(maps, step, _ZERO),
        *(weights, units, np.zeros(len(kernel), np.int8)),
        *(next_step, _ZERO),
        np.rint(bias / (units * step)).astype(np.int32),
        **_layout(block),
    )
    return _pooled(graph, block, maps)


@torch.no_grad()
def _ceilings(network: ConvNet, sample: Tensor) -> list[float]:
    """For each block, an output that few images pass. Covering those would coarsen the rest."""
    peaks: list[list[Tensor]] = [[] for _ in network.blocks]
    for maps in torch.split(sample, 64):
        for block, its_peaks in zip(network.blocks, peaks, strict=True):
            maps = block(maps)
            its_peaks.append(maps.amax(dim=(1, 2, 3)).cpu())
    return [max(float(torch.cat(its_peaks).quantile(0.99)), 1e-2) for its_peaks in peaks]


def _layout(block: Block) -> dict[str, list[Any]]:
    return {"strides": [*block.convolution.stride], "pads": [*block.convolution.padding] * 2}


def _pooled(graph: Graph, block: Block, maps: str) -> str:
    if not block.pool:
        return maps
    return graph.MaxPool(maps, kernel_shape=[2, 2], strides=[2, 2])


def _classified(graph: Graph, network: ConvNet, maps: str, temperature: float) -> ModelProto:
    weights, bias = (_array(part / temperature) for part in network.head.parameters())
    logits = graph.Gemm(graph.Flatten(graph.GlobalAveragePool(maps)), weights, bias, transB=1)
    return graph.finish(graph.Softmax(logits))


def _array(tensor: Tensor) -> NDArray[np.float32]:
    return tensor.detach().cpu().contiguous().numpy()
