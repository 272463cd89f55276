"""Made-up colour pictures: a shape on a mottled ground, at any size."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

KINDS = ["disc", "square", "triangle"]
# These have the same brightness, so only colour tells them apart.
COLOURS = {"blue": (40, 110, 255), "green": (0, 180, 0), "red": (255, 45, 30)}


def picture(seed, kind="disc", colour=None, size=(160, 120)):
    random = np.random.default_rng(seed)
    ground = Image.fromarray(random.integers(170, 256, (4, 4, 3), np.uint8))
    draw = ImageDraw.Draw(image := ground.resize(size, Image.Resampling.BICUBIC))
    radius = min(size) * random.uniform(0.25, 0.36)
    centre = tuple(np.array(size) / 2 + random.uniform(-0.1, 0.1, 2) * min(size))
    fill = colour or tuple(random.integers(0, 130, 3).tolist())
    sides = {"disc": 60, "square": 4, "triangle": 3}[kind]
    draw.regular_polygon((*centre, radius), sides, random.uniform(-15, 15), fill)
    return image


def saved(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def write_shapes(folder, each, first_seed=0):
    """A folder of photos for each kind."""
    for number, kind in enumerate(KINDS):
        Path(folder, kind).mkdir(parents=True, exist_ok=True)
        for at in range(first_seed, first_seed + each):
            picture([at, number], kind).save(Path(folder, kind, f"{at}.jpg"), quality=90)
    return folder


def small_colours(count, side=16):
    """Images [N, side, side, 3], and the names of their colours."""
    names = [list(COLOURS)[at % 3] for at in range(count)]
    pictures = (picture(at, colour=COLOURS[it], size=(side, side)) for at, it in enumerate(names))
    return np.stack(list(map(np.asarray, pictures))), np.array(names)
