"""What linear, logistic and softmax regression share: the outputs XW + b, and how they learn.

N is the number of images in a batch, F the number of features and C the number of classes.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.sgd import SGD


class Regression(ABC):
    def __init__(self, features: int, classes: int, recipe: Recipe) -> None:
        self.recipe = recipe
        self.targets = self.targets_for(classes)  # [C, outputs]
        self.W = self.initial_weights(features, self.targets.shape[1])  # [F, outputs]
        self.b = torch.zeros(self.targets.shape[1])
        self.sgd = SGD([self.W, self.b], recipe)

    def initial_weights(self, features: int, outputs: int) -> Tensor:
        return torch.zeros(outputs, features).T  # stored column by column, which is twice as fast

    def targets_for(self, classes: int) -> Tensor:
        """Row c is the answer wanted for class c. One-hot: a 1 in place c, and 0 elsewhere."""
        return torch.eye(classes)

    def outputs(self, X: Tensor) -> Tensor:
        return X @ self.W + self.b

    @abstractmethod
    def loss_and_error(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss for the labels y [N], and each image's prediction less its target."""

    def step(self, X: Tensor, y: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Learn from one batch of features X [N, F]. Returns its loss and its outputs."""
        outputs = self.outputs(X)
        loss, error = self.loss_and_error(outputs, y)
        # For all three models, a weight's gradient is the mean of error × feature.
        self.sgd.descend([(error.T @ X).T / len(X), error.mean(dim=0)], progress)
        return loss, outputs

    def logit_map(self) -> tuple[Tensor, Tensor]:
        """The matrix [outputs, C] and the offsets [C] that turn the outputs into logits."""
        return self.targets.T, torch.zeros(len(self.targets))
