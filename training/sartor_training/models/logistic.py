"""Logistic regression from scratch: sigmoid units fitted by maximum likelihood."""

import torch
from torch import Tensor

from sartor_training.fitting.recipe import Recipe
from sartor_training.models.regression import Regression


def sigmoid(z: Tensor) -> Tensor:
    return 1 / (1 + (-z).exp())


def log_likelihood(z: Tensor, t: Tensor) -> Tensor:
    """Σ t·log σ(z) + (1 − t)·log(1 − σ(z)), rearranged so that nothing overflows."""
    return (t * z - torch.logaddexp(z, torch.zeros(()))).sum()


class LogisticRegression(Regression):
    """One unit for two classes. For more, each class has a unit that opposes the rest."""

    default_recipe = Recipe(epochs=20, lr=0.3, batch_size=512, weight_decay=2e-5)

    def make_readout(self) -> tuple[Tensor, Tensor]:
        if self.classes == 2:
            return torch.tensor([[0.0], [1.0]]), torch.zeros(2)  # softmax(0, z) = 1 − σ(z), σ(z)
        return super().make_readout()

    def gradients(self, X: Tensor, y: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        t = self.readout[y]  # [N, units]: 1 where a unit should fire
        z = X @ self.W + self.b
        error = t - sigmoid(z)
        uphill = [(error.T @ X).T, error.sum(dim=0)]  # Σ (t − σ(wᵀx)) x
        # Climbing the log-likelihood is descending its negative.
        return z, -log_likelihood(z, t) / len(X), [-slope / len(X) for slope in uphill]


MODEL = LogisticRegression
