"""What the fitting loop, the export and the figures ask of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from sartor_core.datasets import Examples
from sartor_training.export.graph import Graph
from sartor_training.export.writing import Candidate
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.sampling import Shuffled


class Model(ABC):
    """Images are uint8 [N, H, W] or [N, H, W, 3], and labels int64 [N]; both arrive on the CPU."""

    default_recipe: ClassVar[Recipe]
    sampler: ClassVar[type[Shuffled]] = Shuffled
    # Threads gain nothing on small steps, and on a busy machine waiting for each other makes
    # them fifty times slower.
    threaded: ClassVar[bool] = False
    # With fewer images to hold out, calibration is by cross-validation, which trains `folds` times.
    least_held_out: ClassVar[int] = 100
    folds: ClassVar[int] = 5

    def __init__(self, training: Examples, classes: int, recipe: Recipe) -> None:
        self.shape = training.images.shape[1:]
        self.classes = classes
        self.recipe = recipe
        self.generator = torch.Generator().manual_seed(recipe.seed)

    @abstractmethod
    def logits(self, images: Tensor) -> Tensor:
        """A score per class, [N, C], whose softmax is the model's belief."""

    @abstractmethod
    def step(self, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Learn from one minibatch. Returns its mean loss and its logits, both detached."""

    @abstractmethod
    def candidates(self, temperature: float) -> Iterator[Candidate]:
        """Graphs for softmax(logits / temperature), the fastest first."""

    @abstractmethod
    def parameter_count(self) -> int: ...

    @abstractmethod
    def weight_pictures(self) -> Tensor:
        """What was learned, as images: one for each class, where the model has such a thing."""

    def remarks(self, labels: list[str]) -> list[str]:
        """Anything about this fit that the user should know."""
        return []

    def raw_predictions(self, images: Tensor) -> Tensor:
        """The model's output as its textbook defines it."""
        return self.logits(images)

    def new_graph(self) -> Graph:
        return Graph(self.shape, self.classes)
