"""Minibatch stochastic gradient descent, written out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sartor_training.fitting.recipe import Recipe


class SGD:
    """With no momentum, weight decay or annealing, a step is `parameter -= lr * gradient`."""

    def __init__(self, parameters: Sequence[Tensor], recipe: Recipe) -> None:
        self.parameters = parameters
        self.recipe = recipe
        self.velocities = [torch.zeros_like(parameter) for parameter in parameters]

    def descend(self, gradients: Sequence[Tensor], progress: float) -> None:
        """Take one step. `progress` runs from 0 to 1 over the whole fit."""
        recipe = self.recipe
        lr = recipe.lr * (1 - progress) if recipe.anneal else recipe.lr
        for parameter, gradient, velocity in zip(
            self.parameters, gradients, self.velocities, strict=True
        ):
            velocity *= recipe.momentum
            velocity += gradient + recipe.weight_decay * parameter
            parameter -= lr * velocity
