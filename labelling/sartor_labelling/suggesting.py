"""Suggests a label for each photo, and picks the photos that are most worth asking about.

A *prior* is what can be said before any photo is labelled: by the names of the classes, or by an
earlier model. The softmax then learns only how the confirmed labels differ from that, so a class
needs no example to be suggested.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sartor_core.arrays import Floats, Integers, evenly_spaced, unit_length
from sartor_core.datasets import Examples
from sartor_core.datasets.matching import index_of
from sartor_labelling.photos import Photos
from sartor_training.fitting import loop
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.validation import softmax
from sartor_training.hub.sources import Source
from sartor_training.models.softmax import SoftmaxRegression
from sartor_training.pretrained import class_names
from sartor_training.pretrained.head import Head

Classes = Mapping[str, Sequence[str]]  # each with all the names that it has had

_GUESS = 2.0  # logits for the folder that a served model chose
_STEPS = 100
_DECAY = 1.5  # over the number of labels, so that the prior counts for less as they grow
_CANDIDATES, _COMPARED = 1000, 2000  # the most doubtful photos, and labelled ones beside them


def prior(
    photos: Photos, ready: Integers, classes: Classes, backbone: Source, guesses: Mapping[int, str]
) -> Floats:
    """Logits [ready, classes]."""
    logits = np.zeros((len(ready), len(classes)), np.float32)
    if photos.model:
        scores = photos.model_logits[ready] - photos.model_logits[ready].mean(axis=1, keepdims=True)
        for at, own in _matches(classes, photos.model.card.labels).items():
            logits[:, at] = scores[:, own].max(axis=1)
        return logits
    worded = {at: name for at, name in enumerate(classes) if class_names.means_something(name)}
    if worded and (names := class_names.directions(backbone, [*worded.values()])) is not None:
        by_names = photos.features[ready] @ names
        logits[:, list(worded)] = by_names - by_names.mean(axis=0)  # some names suit every photo
    folders = sorted(set(guesses.values()))
    numbers = {folder: at for at, folder in enumerate(folders)}
    guessed = [numbers.get(guesses.get(photo, ""), -1) for photo in ready.tolist()]
    for at, own in _matches(classes, folders).items():
        logits[:, at] += _GUESS * np.isin(guessed, own)
    return logits


def _matches(classes: Classes, others: list[str]) -> dict[int, list[int]]:
    """For each class that is among the others, where."""
    found = (
        [at for name in names if (at := index_of(name, others, by_number=False)) >= 0]
        for names in classes.values()
    )
    return {at: own for at, own in enumerate(found) if own}


class _HeadOnPrior(Head):
    """Its last inputs are the prior's logits, whose weights stay fixed."""

    def __init__(self, features: Examples, classes: int, recipe: Recipe) -> None:
        super().__init__(features, classes, recipe)
        self.mean = torch.cat([self.mean, torch.zeros(classes)])
        self.spread = torch.cat([self.spread, torch.ones(classes)])
        self.regression = SoftmaxRegression(len(self.mean), classes, recipe)
        self.regression.W.zero_()[-classes:] = self.regression.targets

    def step(self, features: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        result = super().step(features, labels, progress)
        self.regression.W[-self.classes :] = self.regression.targets
        return result


def probabilities(features: Floats, prior: Floats, labels: Integers) -> Floats:
    """[N, C]. A label is -1 where there is none."""
    if not (known := labels >= 0).any():
        return softmax(prior)
    count = int(known.sum())
    recipe = replace(Head.default_recipe, epochs=1, weight_decay=min(0.05, _DECAY / count))
    sample = evenly_spaced(Examples("", features, labels), _COMPARED)
    head = _HeadOnPrior(sample, prior.shape[1], recipe.stretched_for(count, _STEPS))
    inputs = np.hstack([features, prior])
    list(loop.fit(head, Examples("", inputs[known], labels[known])))
    return softmax(loop.logits_of(head, inputs))


def most_informative(
    features: Floats,
    probabilities: Floats,
    is_open: np.ndarray,
    count: int,
    copies_of: Callable[[int], list[int]],
) -> list[int]:
    """Open photos of one suggested class: those in most doubt, and unlike any already labelled."""
    doubts = 1.001 - np.diff(np.partition(probabilities, -2)[:, -2:])[:, 0]
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_open))
    candidates = shuffled[np.argsort(-doubts[shuffled], kind="stable")[:_CANDIDATES]]
    centre = evenly_spaced(features, _COMPARED).mean(axis=0)
    own = unit_length(features[candidates] - centre)
    labelled = unit_length(features[evenly_spaced(np.flatnonzero(~is_open), _COMPARED)] - centre)
    novelty = (1 - (own @ labelled.T).max(axis=1, initial=0)).clip(min=0)

    suggested, worth = probabilities[candidates].argmax(axis=1), doubts[candidates] * novelty
    best = max(np.unique(suggested), key=lambda at: np.sort(worth[suggested == at])[-count:].sum())
    chosen, is_left = list[int](), suggested == best
    while is_left.any() and len(chosen) < count:
        at = np.where(is_left, doubts[candidates] * novelty, -1).argmax()
        chosen.append(int(candidates[at]))
        is_left &= ~np.isin(candidates, [chosen[-1], *copies_of(chosen[-1])])
        novelty = np.minimum(novelty, (1 - own @ own[at]).clip(min=0))
    return chosen
