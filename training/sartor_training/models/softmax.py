"""Softmax regression from scratch: a score for each class, turned into probabilities.

N is the number of images in a batch, F the number of features and C the number of classes.
"""

import torch
from torch import Tensor

from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.sgd import SGD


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


class SoftmaxRegression:
    """Linear and logistic regression take the same step, with other targets and another loss."""

    initial_spread = 0.01

    def __init__(self, features: int, classes: int, recipe: Recipe) -> None:
        self.targets = self.targets_for(classes, recipe)  # [C, outputs]
        random, outputs = torch.Generator().manual_seed(recipe.seed), self.targets.shape[1]
        # W is [F, outputs], and stored column by column, which is twice as fast.
        self.W = torch.normal(0, self.initial_spread, (outputs, features), generator=random).T
        self.b = torch.zeros(outputs)
        self.sgd = SGD([self.W, self.b], recipe)

    def outputs(self, X: Tensor) -> Tensor:
        return X @ self.W + self.b

    def loss_and_error(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss for the labels y [N], and each image's prediction less its target."""
        return cross_entropy(outputs, y), softmax(outputs) - self.targets[y]  # p − y

    def step(self, X: Tensor, y: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Learn from one batch of features X [N, F]. Returns its loss and its outputs."""
        outputs = self.outputs(X)
        loss, error = self.loss_and_error(outputs, y)
        # A weight's gradient is the mean of error × feature, and it moves a little against that.
        self.sgd.descend([(error.T @ X).T / len(X), error.mean(dim=0)], progress)
        return loss, outputs

    def targets_for(self, classes: int, recipe: Recipe) -> Tensor:
        """Row c is the answer wanted for class c. One-hot: a 1 in place c, and 0 elsewhere."""
        return torch.eye(classes)

    def logit_map(self) -> tuple[Tensor, Tensor]:
        """The matrix [outputs, C] and the offsets [C] that turn the outputs into logits."""
        return self.targets.T, torch.zeros(len(self.targets))
