"""Softmax regression from scratch. N is the batch size, F the features and C the classes."""

import torch
from torch import Tensor

from sartor_training.fitting.recipe import Recipe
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
    default_recipe = Recipe(lr=0.5, batch_size=512, weight_decay=5e-5)

    def gradients(self, X: Tensor, y: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        W, b = self.W.requires_grad_(), self.b.requires_grad_()  # [F, C] and [C]
        logits = X @ W + b  # [N, C]
        loss = cross_entropy(logits, y)
        return logits, loss, list(torch.autograd.grad(loss, [W, b]))


MODEL = SoftmaxRegression
