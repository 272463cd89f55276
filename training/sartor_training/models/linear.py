"""Least squares from scratch, by gradient descent."""

import torch
from torch import Tensor

from sartor_training.fitting.recipe import Recipe
from sartor_training.models.regression import Regression


class LinearRegression(Regression):
    """Regresses one-hot targets or, in the classroom form, the class number itself."""

    default_recipe = Recipe(epochs=20, lr=0.03, batch_size=256)

    def targets(self) -> Tensor:
        """Row c is what the model should output for class c."""
        if self.recipe.target == "index":
            return torch.arange(self.classes).float()[:, None]
        return torch.eye(self.classes)

    def make_readout(self) -> tuple[Tensor, Tensor]:
        # The nearest target wins: −½‖o − t‖² is o·t − ½‖t‖², less a term that all classes share.
        targets = self.targets()
        return targets, -targets.square().sum(dim=1) / 2

    def gradients(self, X: Tensor, y: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        outputs = X @ self.W + self.b
        error = outputs - self.readout[y]
        loss = error.square().sum() / (2 * len(X))
        return outputs, loss, [(error.T @ X).T / len(X), error.mean(dim=0)]


MODEL = LinearRegression
