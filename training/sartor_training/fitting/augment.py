"""Random changes that any data set can bear. Images are floats [N, channels, H, W] in 0–1."""

import torch
from torch import Tensor
from torch.nn import functional


class BatchRandom:
    """Seeded draws, one for each image of a batch, shaped to broadcast over it."""

    def __init__(self, count: int, generator: torch.Generator) -> None:
        self.count, self.generator = count, generator

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.count, 1, 1, 1, generator=self.generator)

    def chance(self, probability: float) -> Tensor:
        return self.between(0, 1) < probability

    def waves(self, knots: tuple[int, int], size: tuple[int, int]) -> Tensor:
        """Smooth noise: normal values on a coarse grid of knots, interpolated to `size`."""
        coarse = torch.randn(self.count, 1, *knots, generator=self.generator)
        return functional.interpolate(coarse, size, mode="bilinear")


def coordinates(height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each pixel's x [1, 1, 1, W] and y [1, 1, H, 1], where the frame runs from −1 to 1."""
    x, y = ((2 * torch.arange(side) + 1) / side - 1 for side in (width, height))
    return x.view(1, 1, 1, -1), y.view(1, 1, -1, 1)


def sample(images: Tensor, x: Tensor, y: Tensor, outside: str = "zeros") -> Tensor:
    """New images, each pixel of which is read from the given place in the old ones."""
    shape = (x + y).shape
    grid = torch.stack([x.expand(shape), y.expand(shape)], dim=-1)[:, 0]  # [N, H, W, 2]
    return functional.grid_sample(images, grid, padding_mode=outside, align_corners=False)


def sharpened(images: Tensor, amount: Tensor) -> Tensor:
    blurred = functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    return (images + amount * (images - blurred)).clamp(min=0)


def shifted(images: Tensor, random: BatchRandom) -> Tensor:
    """Half of the images, moved by up to one whole pixel each way."""
    height, width = images.shape[2:]
    x, y = coordinates(height, width)
    moves = random.chance(0.5)
    across, down = (random.between(-1.5, 1.5).round() * moves for _ in range(2))
    return sample(images, x + 2 * across / width, y + 2 * down / height)


def resampled(images: Tensor, random: BatchRandom) -> Tensor:
    """The images as if enlarged, cropped and scaled back: off by part of a pixel, and softer."""
    height, width = images.shape[2:]
    x, y = coordinates(height, width)
    x = x * random.between(0.95, 1.05) + random.between(-1, 1) / width
    y = y * random.between(0.95, 1.05) + random.between(-1, 1) / height
    moved = sharpened(sample(images, x, y, outside="border"), random.between(0, 0.8))
    return moved * (brightest(images) / brightest(moved))


def brightest(images: Tensor) -> Tensor:
    return images.amax(dim=(1, 2, 3), keepdim=True).clamp(min=1e-3)


def turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()


def framed(images: Tensor, side: int) -> Tensor:
    """Crop to the subject and centre it, as the conversion of a photo does."""
    occupied = images > 0.2 * brightest(images)
    (left, right), (top, bottom) = (_extent(occupied.any(dim=axis)) for axis in (2, 3))
    reach = torch.maximum(right - left, bottom - top) / 2
    x, y = coordinates(side, side)
    return sample(images, (left + right) / 2 + reach * x, (top + bottom) / 2 + reach * y)


def _extent(occupied: Tensor) -> tuple[Tensor, Tensor]:
    """Where each row of [N, 1, S] starts and ends, from −1 to 1."""
    before, after = (
        row.byte().argmax(dim=2).view(-1, 1, 1, 1) * 2 / occupied.shape[2]
        for row in (occupied, occupied.flip(2))
    )
    return before - 1, 1 - after
