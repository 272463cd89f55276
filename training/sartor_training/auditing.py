"""Looks at every image of a data set, and changes nothing."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from sartor_core.arrays import Floats, Images, Integers
from sartor_core.datasets import Data, Examples
from sartor_core.datasets.groups import joined
from sartor_core.errors import BadInput
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.resize import reshaped
from sartor_core.progress import remark
from sartor_training.fitting.validation import has_company
from sartor_training.hub.sources import Source
from sartor_training.pipeline import recipe_for
from sartor_training.pretrained import backbones
from sartor_training.pretrained.duplicates import near_duplicates
from sartor_training.pretrained.extractor import extractor_for
from sartor_training.pretrained.head import Head, tuned
from sartor_training.splits import Choices, grouped
from sartor_training.splits.dividing import in_test_part
from sartor_training.splits.reading import Notes, read

_LARGEST_SIDE = 32  # of images whose pixels are the features


class Suspect(NamedTuple):
    image: int
    suggested: int
    confidence: float  # in the suggestion


@dataclass(frozen=True)
class Findings:
    """An image is a position in all the parts, one after the other."""

    images: Images
    preprocessing: Preprocessing
    names: list[str]
    splits: list[str]
    labels: Integers
    classes: list[str]
    suspects: list[Suspect]  # the likeliest first
    unjudged: list[int]  # each is in the only group of its class
    duplicates: list[list[int]]
    unreadable: dict[str, str]
    notes: list[str]


def examine(data: Data, names: list[str] | None, backbone: Source | None) -> Findings:
    """With no backbone, the pixels themselves are the features."""
    torch.set_num_threads(1)  # the steps are too small to share
    side, notes = backbones.side_for(backbone) if backbone else None, Notes()
    table = read(
        data, Choices(names, side=side, needs_colour=bool(backbone)), notes, leniently=True
    )
    if len(np.unique(table.examples.labels)) < 2:
        raise BadInput(f"{data} needs readable images of two classes or more")

    embed = _embedding(backbone, table.examples)
    examples = grouped(table, table.classes, embed if backbone else lambda _: None)
    features, sides = embed(examples), table.splits
    if len(table.sources) == 1:
        sides = np.where(in_test_part(examples), "test", "train")
    duplicates = _duplicates(examples.images, features, are_photos=examples.from_photos)
    copies = np.arange(len(examples))
    for first, *others in duplicates:
        copies[others] = first
    remark(f"Cross-validating the labels of {len(examples):,} images.")
    embedded = replace(examples, images=features, groups=joined([examples.group_ids, copies]))
    return Findings(
        examples.images,
        table.preprocessing,
        [
            name if isinstance(name, str) else f"{table.sources[split]}, image {name}"
            for name, split in zip(examples.image_names.tolist(), table.splits, strict=True)
        ],
        sides.tolist(),
        examples.labels,
        table.classes,
        suspects(embedded, len(table.classes)),
        np.flatnonzero(~has_company(embedded)).tolist(),
        duplicates,
        examples.unreadable,
        notes,
    )


def _embedding(backbone: Source | None, everything: Examples) -> Callable[[Examples], Floats]:
    if not backbone:
        return _pixels
    shape = (side := backbones.side_for(backbone), side, 3)

    def resized(examples: Examples) -> Examples:
        return replace(examples, images=reshaped(examples.images, shape))

    extractor = extractor_for(backbone, resized(everything))
    return lambda examples: extractor.features(resized(examples))


def _pixels(examples: Examples) -> Floats:
    height, width, *channels = examples.images.shape[1:]
    shape = (min(height, _LARGEST_SIDE), min(width, _LARGEST_SIDE), *channels)
    pixels = np.asarray(reshaped(examples.images, shape))
    return pixels.reshape(len(examples), -1).astype(np.float32)


def suspects(features: Examples, classes: int) -> list[Suspect]:
    """Images that get another label from a head that has seen neither them nor their group."""
    _, validation = tuned(features, None, classes, recipe_for(Head, len(features)))
    logits, labels, probabilities = validation.logits, validation.labels, validation.probabilities
    suggested, confidences = probabilities.argmax(axis=1), probabilities.max(axis=1)
    on_label = logits[np.arange(len(labels)), labels]
    by_doubt = np.argsort(on_label - logits.max(axis=1), kind="stable")
    return [
        Suspect(at, int(suggested[at]), float(confidences[at]))
        for at in by_doubt.tolist()
        if suggested[at] != labels[at] and validation.fair[at]
    ]


def _duplicates(images: Images, features: Floats, are_photos: bool) -> list[list[int]]:
    """Small images differ too little for near copies to mean anything, so they must be equal."""
    groups: dict[int | bytes, list[int]] = defaultdict(list)
    if are_photos:
        first: dict[int, int] = {}
        for at, earlier in near_duplicates(images, features, images, features):
            first[at] = first.get(earlier, earlier)
            groups[first[at]] = [*(groups[first[at]] or [first[at]]), at]
    else:
        for at in range(len(images)):
            groups[hashlib.sha256(images[at].tobytes()).digest()].append(at)
    return [group for group in groups.values() if len(group) > 1]
