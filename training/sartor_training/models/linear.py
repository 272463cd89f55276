"""Least squares from scratch, by gradient descent."""

import torch
from torch import Tensor

from sartor_training.fitting.recipe import Recipe
from sartor_training.models.softmax import SoftmaxRegression


class LinearRegression(SoftmaxRegression):
    """Regresses one-hot targets or, in the classroom form, the class number itself."""

    initial_spread = 0

    def targets_for(self, classes: int, recipe: Recipe) -> Tensor:
        if recipe.target == "index":
            return torch.arange(classes).float()[:, None]
        return torch.eye(classes)

    def loss_and_error(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        error = outputs - self.targets[y]
        return error.square().sum() / (2 * len(y)), error

    def logit_map(self) -> tuple[Tensor, Tensor]:
        # The nearest target wins: −½‖o − t‖² is o·t − ½‖t‖², less a term that all classes share.
        return self.targets.T, -self.targets.square().sum(dim=1) / 2
