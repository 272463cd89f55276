"""Softmax regression on features [N, F], which stand in the place of its examples' images."""

from dataclasses import replace

import torch
from torch import Tensor

from sartor_core.arrays import Floats
from sartor_core.datasets import Examples
from sartor_training.fitting.loop import Trainable, scorer
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.sampling import Balanced
from sartor_training.fitting.validation import ENOUGH, Validation, validate
from sartor_training.models.image_regression import TOTAL_VARIANCE
from sartor_training.models.softmax import SoftmaxRegression

_WEIGHT_DECAYS = [3e-4, 3e-3, 3e-2]


class Head(Trainable):
    default_recipe = Recipe(epochs=10, lr=0.5, batch_size=256)
    least_steps, sampler = 300, Balanced

    def __init__(self, training: Examples, classes: int, recipe: Recipe) -> None:
        super().__init__(training, classes, recipe)
        variance, self.mean = torch.var_mean(torch.from_numpy(training.pixels), 0, correction=0)
        # The floor keeps a feature that hardly varies in a few images from being magnified.
        floored = variance + 0.1 * variance.mean() + 1e-12
        self.spread = (floored * len(variance) / TOTAL_VARIANCE).sqrt()
        self.regression = SoftmaxRegression(len(variance), classes, recipe)

    def logits(self, features: Tensor) -> Tensor:
        return self.regression.outputs((features - self.mean) / self.spread)

    def step(self, features: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        return self.regression.step((features - self.mean) / self.spread, labels, progress)

    def parameter_count(self) -> int:
        return self.regression.W.numel() + self.regression.b.numel()

    def affine(self, temperature: float) -> tuple[Floats, Floats]:
        """W and b, with the standardising and the temperature folded in."""
        W = (self.regression.W / self.spread[:, None]).contiguous()
        return (W / temperature).numpy(), (
            (self.regression.b - self.mean @ W) / temperature
        ).numpy()


def tuned(
    features: Examples,
    held_out: Examples | None,
    classes: int,
    recipe: Recipe,
    enough: float = ENOUGH,
) -> tuple[Recipe, Validation]:
    """With the weight decay under which left-out images get the least loss."""
    recipes = (replace(recipe, weight_decay=decay) for decay in _WEIGHT_DECAYS)
    trials = (
        (each, validate(scorer(Head, classes, each), features, held_out, enough=enough))
        for each in recipes
    )
    return min(trials, key=lambda trial: trial[1].loss)
