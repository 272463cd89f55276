"""Softmax regression on features X [N, F], regularised and calibrated by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import torch

from sartor_core.arrays import Floats, Integers
from sartor_core.errors import BadModel
from sartor_training.fitting.calibration import best_temperature, folds, softmax
from sartor_training.fitting.loop import Epoch
from sartor_training.fitting.recipe import Recipe
from sartor_training.models.image_regression import TOTAL_VARIANCE
from sartor_training.models.softmax import SoftmaxRegression, accuracy

RECIPE = Recipe(epochs=10, lr=0.5, batch_size=256, weight_decay=3e-3)
LEAST_STEPS = 300
FOLDS = 5
_WEIGHT_DECAYS = [3e-4, 3e-3, 3e-2]


@dataclass(frozen=True)
class Head:
    W: Floats  # [F, C]
    b: Floats  # [C]
    epochs: list[Epoch]

    def logits(self, X: Floats) -> Floats:
        return X @ self.W + self.b


@dataclass(frozen=True)
class Validation:
    """What heads made of the images that they had not been fitted on."""

    recipe: Recipe
    heads: list[Head]  # one for each fold
    logits: Floats  # [N, C]
    temperature: float
    loss: float


def fit(features: Floats, labels: Integers, classes: int, recipe: Recipe) -> Head:
    X, y = torch.from_numpy(features), torch.from_numpy(labels).long()
    variance, mean = torch.var_mean(X, dim=0, correction=0)
    # The floor keeps a feature that hardly varies in a few images from being magnified.
    spread = ((variance + 0.1 * variance.mean() + 1e-12) * len(mean) / TOTAL_VARIANCE).sqrt()
    X = (X - mean) / spread
    regression, epochs = SoftmaxRegression(len(mean), classes, recipe), []

    for epoch, batches in enumerate(_epochs(y, recipe)):
        total_loss, right = torch.zeros(()), torch.zeros(())
        for step, batch in enumerate(batches):
            progress = (epoch + step / len(batches)) / recipe.epochs
            loss, logits = regression.step(X[batch], y[batch], progress)
            total_loss, right = total_loss + loss, right + accuracy(logits, y[batch])
        epochs.append(
            Epoch(epoch + 1, float(total_loss) / len(batches), float(right) / len(batches), None)
        )
    if not regression.W.isfinite().all():
        raise BadModel(f"training diverged. Try an --lr below {recipe.lr:g}. Nothing was written.")

    weights = (regression.W / spread[:, None]).contiguous()
    return Head(weights.numpy(), (regression.b - mean @ weights).numpy(), epochs)


def validated(features: Floats, labels: Integers, classes: int, recipe: Recipe) -> Validation:
    """The weight decay under which left-out images get the least loss."""
    recipes = (replace(recipe, weight_decay=decay) for decay in _WEIGHT_DECAYS)
    trials = (cross_validate(features, labels, classes, it) for it in recipes)
    return min(trials, key=lambda trial: trial.loss)


def cross_validate(features: Floats, labels: Integers, classes: int, recipe: Recipe) -> Validation:
    heads, logits = [], np.empty((len(labels), classes), np.float32)
    for left_out in folds(labels, FOLDS):
        heads.append(fit(features[~left_out], labels[~left_out], classes, recipe))
        logits[left_out] = heads[-1].logits(features[left_out])
    # The only image of a class cannot be recognised while it is left out.
    fair = np.bincount(labels)[labels] > 1
    if not fair.any():
        return Validation(recipe, heads, logits, 1.0, 0.0)
    temperature = best_temperature(logits[fair], labels[fair])
    on_truth = softmax(logits / temperature)[np.arange(len(labels)), labels][fair]
    return Validation(recipe, heads, logits, temperature, -np.log(on_truth + 1e-9).mean())


def _epochs(y: torch.Tensor, recipe: Recipe) -> Iterator[torch.Tensor]:
    """For each epoch, [steps, batch size] positions. A rare class comes up as often as any."""
    generator = torch.Generator().manual_seed(recipe.seed)
    chances = 1 / y.bincount()[y]
    steps = ceil(len(y) / recipe.batch_size)
    for _ in range(recipe.epochs):
        drawn = torch.multinomial(chances, steps * recipe.batch_size, True, generator=generator)
        yield drawn.view(steps, -1)
