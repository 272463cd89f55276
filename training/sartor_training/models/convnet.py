"""The convolutional network: a few blocks, a mean over positions, and a linear layer."""

from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional

from sartor_core.imaging.preprocessing import Shape, channels_in

# Channels, and whether the block halves its maps: 28 → 14 → 7 → 7 → 3, then 1 without padding.
_BLOCKS = [(24, True), (48, True), (48, False), (64, True), (64, False)]
_LEAST_POOLED = 7  # smaller maps are not halved
_LARGEST_MAP = 40  # the first convolution strides over larger images
_LEAST_VALUES = 8  # per channel, for a batch to have statistics worth using


class Block(nn.Module):
    """Convolution, optional pooling, batch norm, ReLU. Pooling first quarters the norm's work."""

    def __init__(self, convolution: nn.Conv2d, pool: bool) -> None:
        super().__init__()
        self.convolution, self.pool = convolution, pool
        self.norm = nn.BatchNorm2d(convolution.out_channels)
        # The next layer can scale channels just as well, and a scale that stays positive
        # can move in front of the pooling when the norm is folded.
        self.norm.weight.requires_grad_(False)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.convolution(maps)
        if self.pool:
            maps = functional.max_pool2d(maps, 2)
        self.norm.train(self.training and maps[:, 0].numel() >= _LEAST_VALUES)
        return functional.relu(self.norm(maps), inplace=True)

    @torch.no_grad()
    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and bias of one convolution that does the norm's work too."""
        mean, variance = self.norm.running_mean, self.norm.running_var
        assert mean is not None and variance is not None
        scale = (variance + self.norm.eps).rsqrt()
        return self.convolution.weight * scale.view(-1, 1, 1, 1), self.norm.bias - mean * scale


class ConvNet(nn.Module):
    """Maps images [N, channels, H, W] in 0–1 to logits [N, C]."""

    def __init__(
        self, shape: Shape, classes: int, width: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.blocks = _blocks(min(shape[:2]), channels_in(shape), width)
        self.body = nn.Sequential(*self.blocks)
        self.head = nn.Linear(self.blocks[-1].convolution.out_channels, classes)

        # Unit rows are the scale of Muon's steps, so its learning rate is a relative change.
        for kernel in self.kernels():
            nn.init.normal_(kernel, std=kernel[0].numel() ** -0.5, generator=generator)
        nn.init.normal_(self.head.weight, std=0.01, generator=generator)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(images).mean(dim=(2, 3)))
        return logits

    def kernels(self) -> list[Tensor]:
        return [block.convolution.weight for block in self.blocks]

    def other_parameters(self) -> list[Tensor]:
        return [*(block.norm.bias for block in self.blocks), *self.head.parameters()]


def _blocks(side: int, inputs: int, width: float) -> list[Block]:
    blocks, stride = [], ceil(side / _LARGEST_MAP)
    for number, (channels, may_pool) in enumerate(_BLOCKS, 1):
        outputs = max(8, 8 * round(channels * width / 8))  # vector units take eight at a time
        side = ceil(side / stride)
        padding = 0 if number == len(_BLOCKS) and side >= 3 else stride
        convolution = nn.Conv2d(inputs, outputs, 2 * stride + 1, stride, padding, bias=False)
        blocks.append(Block(convolution, pool=may_pool and side >= _LEAST_POOLED))
        inputs, stride, side = outputs, 1, side // 2 if blocks[-1].pool else side
    return blocks
