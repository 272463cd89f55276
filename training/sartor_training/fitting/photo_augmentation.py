"""Makes Fashion-MNIST's shop images look like converted snapshots of clothes laid out at home.

There, sleeves lie spread, cloth is creased and shoes come in pairs. This knows about garments,
so it is for Fashion-MNIST alone. Images are square floats [N, 1, S, S] in 0–1.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from sartor_core.datasets import Examples
from sartor_training.fitting.augment import (
    BatchRandom,
    brightest,
    coordinates,
    framed,
    sample,
    sharpened,
    turned,
)

_KINDS = {
    "shoe": ["Sandal", "Sneaker", "Ankle boot"],
    "top": ["T-shirt/top", "Pullover", "Coat", "Shirt"],
    "printed": ["T-shirt/top", "Pullover"],
    "trousers": ["Trouser"],
}
_TABLE = 1.5  # garments are laid out on a canvas this much larger than their frame
_SHOULDER = -0.8
_BATCHES_AT_ONCE = 32  # a hundred small tensor operations per batch would slow training


def snapshots(
    examples: Examples, batch_size: int, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless batches of images and labels."""
    images, labels = torch.from_numpy(examples.pixels), torch.from_numpy(examples.labels).long()
    members = {
        kind: torch.tensor([name in names for name in examples.classes or []])
        for kind, names in _KINDS.items()
    }
    random = BatchRandom(batch_size * _BATCHES_AT_ONCE, generator)
    while True:
        chosen = torch.randint(len(labels), (random.count,), generator=generator)
        kinds = {kind: its[labels[chosen]].view(-1, 1, 1, 1) for kind, its in members.items()}
        shop = images[chosen].unsqueeze(1) / 255
        shop = torch.where(random.chance(0.5), shop.flip(3), shop)
        laid_out = _laid_out(_relit(shop, kinds["printed"], random), kinds, random)
        photos = sharpened(framed(laid_out, shop.shape[3]), random.between(0, 1))
        photos /= brightest(photos)
        for start in range(0, random.count, batch_size):
            yield photos[start : start + batch_size], labels[chosen[start : start + batch_size]]


def _silhouette(images: Tensor) -> Tensor:
    return (images * 12 - 0.3).clamp(0, 1)


def _relit(images: Tensor, printed: Tensor, random: BatchRandom) -> Tensor:
    """Most become a bright silhouette with shadows and creases, and some get a print."""
    size = images.shape[2], images.shape[3]
    inside, (x, y) = _silhouette(images), coordinates(*size)
    area = inside.sum(dim=(2, 3), keepdim=True).clamp(min=1)
    detail = images - (images * inside).sum(dim=(2, 3), keepdim=True) / area
    detail *= random.between(0.3, 1.2) * torch.where(random.chance(0.15), -1, 1)
    shadows = random.waves((4, 4), size) * random.between(0, 0.1)
    creases = random.waves((14, 14), size) * random.between(0, 0.1)
    cloth = random.between(0.55, 0.9) + detail + shadows + creases

    rows = (y - random.between(-0.4, 0)).abs() < random.between(0.1, 0.35)
    chest = rows & (x.abs() < random.between(0.1, 0.3)) & printed & random.chance(0.3)
    cloth = torch.where(chest, random.between(0.1, 1) + 0.2 * random.waves((14, 14), size), cloth)
    return torch.where(random.chance(0.75), inside * cloth.clamp(0.1, 1), images)


def _laid_out(images: Tensor, kinds: dict[str, Tensor], random: BatchRandom) -> Tensor:
    """Each garment on the larger canvas: askew, rumpled, and wider than on a mannequin."""
    side = round(images.shape[3] * _TABLE)
    x, y = (axis * _TABLE for axis in coordinates(side, side))
    shoe, trousers = kinds["shoe"], kinds["trousers"]
    pair = shoe & random.chance(0.7)

    pair_angle = torch.where(
        random.chance(0.5), random.between(1.2, 1.9), random.between(-1.5, 1.5)
    )
    angle = torch.where(pair, pair_angle, random.between(-0.1, 0.1) * torch.where(shoe, 5, 1))
    u, v = (
        axis + random.waves((8, 8), (side, side)) * random.between(0, 0.06)
        for axis in turned(x, y, angle)
    )
    widening = random.between(0, 0.4) + 0.08 * random.waves((5, 1), (side, 1))
    legs_apart = random.between(0, 0.3) + random.between(0, 0.35) * y.clamp(-1, 1)
    u = u / torch.where(shoe, 1, (widening + trousers * legs_apart).exp())

    gap = random.between(0.15, 0.5) * pair
    mirror = torch.where(random.chance(0.5), -1, 1)
    other_shoe = sample(images, u + random.between(-0.3, 0.3), (v + gap) * mirror) * pair
    spread = kinds["top"] & random.chance(0.7)
    garment = torch.where(spread, _sleeves_spread(images, u, v, random), sample(images, u, v - gap))
    return torch.maximum(garment, other_shoe)


def _sleeves_spread(images: Tensor, u: Tensor, v: Tensor, random: BatchRandom) -> Tensor:
    """Cut the sleeves from the body, and swing them outwards about the shoulders."""
    x, _ = coordinates(*images.shape[2:])
    half_width = _silhouette(images).amax(dim=2, keepdim=True).mean(dim=3, keepdim=True)
    seam = half_width * random.between(0.58, 0.72)
    past_seam = (x.abs() - seam) * 14
    body, sleeves = images * (0.5 - past_seam).clamp(0, 1), images * (2 + past_seam).clamp(0, 1)
    across, down = turned(u.abs() - seam, v - _SHOULDER, -0.9 * random.between(0, 1) ** 2)
    sleeves = sample(sleeves, (across + seam).clamp(min=0) * u.sign(), down + _SHOULDER)
    return torch.maximum(sample(body, u, v), sleeves)
