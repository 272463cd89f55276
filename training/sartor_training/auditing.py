"""Looks at every image of a data set, and changes nothing."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from sartor_core import datasets
from sartor_core.arrays import Floats, Images, Integers, LazyImages
from sartor_core.datasets import Examples, matching
from sartor_core.datasets.matching import with_classes
from sartor_core.errors import BadInput
from sartor_core.imaging.describe import describe
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.resize import reshaped
from sartor_core.progress import remark
from sartor_training import splits
from sartor_training.hub.sources import Source
from sartor_training.pipeline import recipe_for
from sartor_training.pretrained import backbones
from sartor_training.pretrained.duplicates import near_duplicates
from sartor_training.pretrained.extractor import extractors
from sartor_training.pretrained.head import Head, tuned

_LARGEST_SIDE = 32  # of images whose pixels are the features


class Suspect(NamedTuple):
    image: int
    suggested: int
    confidence: float  # in the suggestion


@dataclass(frozen=True)
class Findings:
    """An image is a position in the training part followed by the test part."""

    images: Images
    preprocessing: Preprocessing
    names: list[str]
    splits: list[str]
    labels: Integers
    classes: list[str]
    suspects: list[Suspect]  # the likeliest first
    duplicates: list[list[int]]
    unreadable: dict[str, str]


def examine(data: str, names: list[str] | None, backbone: Source | None) -> Findings:
    """With no backbone, the pixels themselves are the features."""
    torch.set_num_threads(1)  # the steps are too small to share
    side = backbones.side_for(backbone) if backbone else None
    for_photos = splits.for_photos(splits.Choices(side=side, needs_colour=bool(backbone)))
    parts = [first := datasets.load(data, "train", for_photos=for_photos, may_skip_many=True)]
    preprocessing = first.preprocessing or describe(first.pixels, first.transposed)
    if not first.undivided:
        parts.append(datasets.load(data, "test", preprocessing, may_skip_many=True))
        splits.check_same_shape(parts[-1], preprocessing)
    classes, numbers = splits.classes_of(data, parts[0], parts[-1], names)
    classes += [
        name
        for name in parts[-1].classes or []
        if matching.index_of(name, classes) < 0 and not names
    ]
    parts = [with_classes(part, classes, numbers) for part in parts]
    labels = np.concatenate([part.labels for part in parts])
    if len(np.unique(labels)) < 2:
        raise BadInput(f"{data} needs readable images of two classes or more")

    places = [(part, at) for part in parts for at in range(len(part))]
    images = LazyImages(
        lambda at: places[at][0].images[places[at][1]], len(places), preprocessing.shape
    )
    features = np.concatenate([_features(part, backbone) for part in parts])
    in_split = np.repeat(["train", "test"][: len(parts)], list(map(len, parts)))
    duplicates = _duplicates(images, features, are_photos=first.from_photos)
    remark(f"Cross-validating the labels of {len(labels):,} images.")
    return Findings(
        images,
        preprocessing,
        [
            f"{part.source}, image {at}" if part.files is None else part.files[at]
            for part, at in places
        ],
        _sides(first) if first.undivided else in_split.tolist(),
        labels,
        classes,
        _suspects(features, labels, len(classes), duplicates),
        duplicates,
        {file: reason for part in parts for file, reason in part.unreadable.items()},
    )


def _sides(examples: Examples) -> list[str]:
    """Where `train` would put each image."""
    return ["test" if in_test else "train" for in_test in examples.in_test_part()]


def _features(examples: Examples, backbone: Source | None) -> Floats:
    if backbone:
        side = backbones.side_for(backbone)
        resized = replace(examples, images=reshaped(examples.images, (side, side, 3)))
        return extractors(backbone, (side, side, 3))[0].features(
            resized, f"Features of {examples.source}"
        )
    height, width, *channels = examples.images.shape[1:]
    shape = (min(height, _LARGEST_SIDE), min(width, _LARGEST_SIDE), *channels)
    pixels = np.asarray(reshaped(examples.images, shape))
    return pixels.reshape(len(examples), -1).astype(np.float32)


def _suspects(
    features: Floats, labels: Integers, classes: int, duplicates: list[list[int]]
) -> list[Suspect]:
    """Images that get another label from a head that has seen neither them nor their copies."""
    original = np.arange(len(labels))
    for first, *copies in duplicates:
        original[copies] = first
    distinct, rows = np.unique(original, return_inverse=True)
    examples = Examples("features", features[distinct], labels[distinct])
    _, validation = tuned(examples, classes, recipe_for(Head, len(distinct)))
    logits, probabilities = validation.logits[rows], validation.probabilities[rows]
    suggested, confidences = probabilities.argmax(axis=1), probabilities.max(axis=1)
    on_label = logits[np.arange(len(labels)), labels]
    by_doubt = np.argsort(on_label - logits.max(axis=1), kind="stable")
    judged = validation.fair[rows]
    return [
        Suspect(at, int(suggested[at]), float(confidences[at]))
        for at in by_doubt.tolist()
        if suggested[at] != labels[at] and judged[at]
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
