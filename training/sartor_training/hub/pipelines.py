"""Learns how a network's own library prepares an image, and checks that we prepare it alike.

Configurations say this in many ways, and leave some of it out. So the pipeline itself is run.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image
from torch import Tensor

from sartor_core.arrays import Floats
from sartor_core.errors import BadModel
from sartor_core.imaging.convert import to_pixels
from sartor_core.imaging.formats import as_file
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_training.export.graph import Normalisation

Pipeline = Callable[[Image.Image], Tensor]  # to [channels, H, W]

_MOST_ERROR = 1  # levels, on average


def normalisation_of(pipeline: Pipeline, preprocessing: Preprocessing, name: str) -> Normalisation:
    """With this after our `preprocessing`, the network gets the pixels that it is used to."""

    def prepared(image: Image.Image) -> Floats:
        image = image if preprocessing.channels > 1 else image.convert("L")
        return np.asarray(pipeline(image).permute(1, 2, 0))

    def shade(colour: str) -> Floats:
        return np.asarray(np.median(prepared(Image.new("RGB", (64, 64), colour)), (0, 1)), float)

    black, white, red = shade("black"), shade("white"), shade("red")
    std = 1 / (white - black)
    bgr = bool(((red - black) * std).argmax() == 2)

    def levels(image: Image.Image) -> Floats:
        return np.asarray((prepared(image) - black) * std * 255)[..., :: -1 if bgr else 1]

    if not _agree(levels, preprocessing):
        raise BadModel(
            f"{name} prepares images in a way that Sartor cannot repeat, so its answers would "
            "differ. Only resizing, cropping the middle and normalising are supported"
        )
    return Normalisation(1.0, _rounded(0 - black * std), _rounded(std), bgr)


def _agree(levels: Callable[[Image.Image], Floats], preprocessing: Preprocessing) -> bool:
    """Upright and sideways."""
    assert preprocessing.scaling
    if min(preprocessing.scaling.resize or preprocessing.size) < min(preprocessing.size):
        return False  # it pads
    blots = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    for size in [(641, 480), (333, 500)]:
        image = Image.fromarray(blots).resize(size, Image.Resampling.BICUBIC)
        ours, theirs = np.atleast_3d(to_pixels(as_file(image, "BMP"), preprocessing)), levels(image)
        if ours.shape != theirs.shape or abs(ours - theirs).mean() > _MOST_ERROR:
            return False
    return True


def _rounded(values: Floats) -> list[float]:
    """To the digits that the pipeline's floats have."""
    return [float(f"{value:.6g}") for value in values]
