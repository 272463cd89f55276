"""What the models other than the CNN see of an image: its pixels, or sums of them."""

import math

import numpy as np
import torch
from torch import Tensor

from sartor_core.imaging.preprocessing import Shape, channels_in
from sartor_core.inference.session import INPUT
from sartor_training.export.graph import Graph


class Features:
    """Maps a batch of uint8 images to features [N, F], in torch and in the exported graph."""

    def __init__(self, kind: str, shape: Shape, normalise: bool) -> None:
        (height, width), channels = shape[:2], channels_in(shape)
        # Each sum is a column of ones and zeros that picks its pixels.
        columns = torch.eye(width).repeat(height, 1)  # [H·W, W]
        rows = torch.eye(height).repeat_interleave(width, dim=0)  # [H·W, H]
        sums = {"columns": columns, "projections": torch.hstack([columns, rows])}.get(kind)
        self.sums = None if sums is None else torch.kron(sums, torch.eye(channels))
        self.normalise = normalise and sums is not None
        self.shape = (height, width, channels) if sums is None else (1, sums.shape[1], channels)
        self.count = math.prod(self.shape)

    def as_pictures(self, rows: Tensor) -> Tensor:
        """Rows of a value for each feature, laid out as grey images."""
        return rows.reshape(-1, *self.shape).mean(dim=3)

    def __call__(self, images: Tensor) -> Tensor:
        pixels = images.flatten(1).float()
        if self.sums is None:
            return pixels.div_(255)
        # A total of at least one keeps a blank image at zero instead of 0/0.
        total = pixels.sum(dim=1, keepdim=True).clamp(min=1) if self.normalise else 255
        return pixels @ self.sums / total

    def export(self, graph: Graph) -> str:
        pixels = graph.floats(graph.Flatten(INPUT))
        if self.sums is None:
            return graph.Div(pixels, np.float32(255))
        sums = graph.MatMul(pixels, self.sums.numpy())
        if not self.normalise:
            return graph.Div(sums, np.float32(255))
        return graph.Div(sums, graph.Max(graph.ReduceSum(pixels, np.array([1])), np.float32(1)))
