"""Turns a timm or transformers classifier into a foreign ONNX model and the choices that fit it."""

from dataclasses import replace

import numpy as np
from PIL import Image

from sartor_core.errors import BadModel
from sartor_core.imaging.convert import to_pixels
from sartor_core.imaging.formats import as_file
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.limits import MAX_CLASSES
from sartor_training.hub import networks
from sartor_training.hub.networks import Network
from sartor_training.hub.sources import Source
from sartor_training.importing import foreign
from sartor_training.importing.choices import Choices
from sartor_training.importing.foreign import Foreign
from sartor_training.importing.layouts import OVERSAMPLING

_MOST_ERROR = 1  # levels, on average


def read(source: Source, choices: Choices) -> tuple[Foreign, Choices]:
    network = networks.classifier(source)
    if not 2 <= len(network.labels) <= MAX_CLASSES:
        raise BadModel(
            f"{source.name} has {len(network.labels):,} classes, and a model needs 2 to "
            f"{MAX_CLASSES:,}; it can be a --backbone for `sartor train`"
        )
    assert network.preprocessing.scaling
    scaling = replace(network.preprocessing.scaling, oversampling=OVERSAMPLING)
    if not _repeats_preprocessing(network, replace(network.preprocessing, scaling=scaling)):
        raise BadModel(
            f"{source.name} prepares images in a way that Sartor cannot repeat, so its answers "
            "would differ. Only resizing, cropping the middle and normalising are supported"
        )
    model = networks.to_onnx(network.module, network.preprocessing.shape, source.name)
    return foreign.of_model(model, source.digest, choices), replace(
        choices,
        input_max=network.white,
        mean=network.mean,
        std=network.std,
        labels=choices.labels or _told_apart(network.labels),
        output="logits",
        scaling=scaling,
        credit=source.credit(),
    )


def _repeats_preprocessing(network: Network, preprocessing: Preprocessing) -> bool:
    """Whether our conversion gives what the model's own pipeline does, upright and sideways."""
    if preprocessing.scaling and min(preprocessing.scaling.resize or preprocessing.size) < min(
        preprocessing.size
    ):
        return False  # it pads
    blots = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    for size in [(641, 480), (333, 500)]:
        image = Image.fromarray(blots).resize(size, Image.Resampling.BICUBIC)
        ours = np.atleast_3d(to_pixels(as_file(image, "BMP"), preprocessing))
        own = network.pipeline(image if preprocessing.channels > 1 else image.convert("L"))
        theirs = (own.permute(1, 2, 0).numpy() * network.std + network.mean) * 255 / network.white
        if ours.shape != theirs.shape or abs(ours - theirs).mean() > _MOST_ERROR:
            return False
    return True


def _told_apart(labels: list[str]) -> list[str]:
    """ImageNet has two classes called crane."""
    return [
        label if labels.index(label) == at else f"{label} ({at})" for at, label in enumerate(labels)
    ]
