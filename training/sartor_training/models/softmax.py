"""Softmax regression from scratch: a score for each class, turned into probabilities."""

import torch
from torch import Tensor

from sartor_training.models.regression import Regression


def log_softmax(logits: Tensor) -> Tensor:
    # Shifting a row changes nothing, and with its largest entry at zero exp cannot overflow.
    shifted = logits - logits.detach().amax(dim=1, keepdim=True)  # [N, C]
    return shifted - shifted.exp().sum(dim=1, keepdim=True).log()


def softmax(logits: Tensor) -> Tensor:
    """Turn each row of scores into probabilities: exp(o) / Σ exp(o)."""
    return log_softmax(logits).exp()


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """The mean of −log p(true class). Staying in logs avoids log(0) when p underflows."""
    return -log_softmax(logits).gather(1, y[:, None]).mean()


def accuracy(logits: Tensor, y: Tensor) -> Tensor:
    return (logits.argmax(dim=1) == y).float().mean()


class SoftmaxRegression(Regression):
    def initial_weights(self, features: int, outputs: int) -> Tensor:
        generator = torch.Generator().manual_seed(self.recipe.seed)
        return torch.normal(0, 0.01, (outputs, features), generator=generator).T

    def loss_and_error(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return cross_entropy(outputs, y), softmax(outputs) - self.targets[y]  # p − y
