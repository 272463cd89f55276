"""Made-up shapes, text and noise, from which a network learns to be unsure of other things.

They resemble what the conversion makes of a photo that shows no garment: a bright, mottled
silhouette. Images are square floats [N, 1, S, S] in 0–1.
"""

import string
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from sartor_training.fitting.augment import (
    BatchRandom,
    brightest,
    coordinates,
    framed,
    sample,
    sharpened,
    turned,
)

_CANVAS = 42  # pixels a side
_CHARACTERS = string.ascii_letters + string.digits + "?&#%@"
_TEXTS = 300
_BATCHES_AT_ONCE = 64


def outliers(side: int, batch_size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Endless batches."""
    random, texts = BatchRandom(batch_size * _BATCHES_AT_ONCE, generator), _texts(generator)
    while True:
        x, y = turned(*coordinates(_CANVAS, _CANVAS), random.between(-0.3, 0.3))
        chosen = torch.randint(len(texts), (random.count,), generator=generator)
        outlines = torch.where(random.chance(0.1), sample(texts[chosen], x, y), _shapes(random))
        outlines = torch.where(random.chance(0.25), _bodies(random), outlines)
        outlines = outlines * ((y < random.between(0, 0.4)) | random.chance(0.75))  # on a horizon
        outlines = torch.where(random.chance(0.05), 1, outlines)
        images = sharpened(framed(outlines * _textures(random), side), random.between(0, 1))
        yield from torch.split(images / brightest(images), batch_size)


def _shapes(random: BatchRandom) -> Tensor:
    """Diamonds, ovals and boxes, from smooth to ragged."""
    size, angle = (_CANVAS, _CANVAS), random.between(0, torch.pi) * random.chance(0.4)
    x, y = turned(*coordinates(*size), angle)
    squareness = torch.where(random.chance(0.35), 2, 2 ** random.between(0, 3))
    flatness = random.between(0.15, 1.25).clamp(max=1)
    distance = (x.abs() ** squareness + (y / flatness).abs() ** squareness) ** (1 / squareness)
    roughness = random.between(0, 1.2) * random.chance(0.75)
    bumps = sum(
        random.waves((knots, knots), size) * random.between(0, 0.35) for knots in (5, 9, 18)
    )
    return ((0.7 - distance + roughness * bumps) * 12).clamp(0, 1)


def _bodies(random: BatchRandom) -> Tensor:
    """Ovals of any length stuck together, like the parts of an animal or a machine."""
    x, y = coordinates(_CANVAS, _CANVAS)
    inside = torch.zeros(random.count, 1, _CANVAS, _CANVAS)
    for reach, thickest in [(0.1, 0.4), (0.35, 0.3), (0.45, 0.15), (0.45, 0.1), (0.45, 0.1)]:
        centre = random.between(-reach, reach), random.between(-reach, reach)
        along, across = turned(x - centre[0], y - centre[1], random.between(0, torch.pi))
        distance = torch.hypot(
            along / random.between(0.3, 0.6), across / random.between(0.04, thickest)
        )
        inside = torch.maximum(inside, ((1 - distance) * 6).clamp(0, 1))
    return inside


def _textures(random: BatchRandom) -> Tensor:
    size = _CANVAS, _CANVAS
    grains = [(4, 4), (12, 12), (24, 4), (4, 24), size]
    patterns = sum(random.waves(knots, size) * random.between(0, 0.45) ** 2 for knots in grains)
    patches = (
        (random.waves((6, 6), size) * 6).tanh() * random.between(-0.25, 0.25) * random.chance(0.4)
    )
    return (random.between(0.5, 0.85) + patterns * random.between(0.1, 1) + patches).clamp(0.1, 1)


def _texts(generator: torch.Generator) -> Tensor:
    """One to four characters each."""
    pictures = []
    for at, codes in enumerate(torch.randint(len(_CHARACTERS), (_TEXTS, 4), generator=generator)):
        text = "".join(_CHARACTERS[code] for code in codes[: 1 + at % 4])
        picture = Image.new("L", (_CANVAS, _CANVAS))
        font, middle = ImageFont.load_default(34 / len(text) ** 0.6), (_CANVAS / 2, _CANVAS / 2)
        ImageDraw.Draw(picture).text(middle, text, 255, font, anchor="mm", stroke_width=at % 3 // 2)
        pictures.append(np.asarray(picture))
    return torch.from_numpy(np.stack(pictures)).unsqueeze(1) / 255
