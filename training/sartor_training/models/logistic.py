"""Logistic regression from scratch: sigmoid units fitted by maximum likelihood."""

import torch
from torch import Tensor

from sartor_training.fitting.recipe import Recipe
from sartor_training.models.softmax import SoftmaxRegression


def sigmoid(z: Tensor) -> Tensor:
    return 1 / (1 + (-z).exp())


def log_likelihood(z: Tensor, t: Tensor) -> Tensor:
    """Σ t·log σ(z) + (1 − t)·log(1 − σ(z)), rearranged so that nothing overflows."""
    return (t * z - torch.logaddexp(z, torch.zeros(()))).sum()


class LogisticRegression(SoftmaxRegression):
    """One output for two classes. With more, each class has one, for "this class or another"."""

    initial_spread = 0

    def targets_for(self, classes: int, recipe: Recipe) -> Tensor:
        return torch.tensor([[0.0], [1.0]]) if classes == 2 else torch.eye(classes)

    def loss_and_error(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        # Climbing the log-likelihood is the same as descending its negative.
        t = self.targets[y]
        return -log_likelihood(outputs, t) / len(y), sigmoid(outputs) - t
