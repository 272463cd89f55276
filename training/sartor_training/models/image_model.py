"""What the export and the figures ask of a model that is trained from scratch."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from torch import Tensor

from sartor_training.export.graph import Graph
from sartor_training.export.writing import Candidate
from sartor_training.fitting.loop import Trainable


class ImageModel(Trainable):
    """Its inputs are uint8 images, [N, H, W] or [N, H, W, 3]."""

    least_held_out: ClassVar[int] = 100  # with fewer to hold out, it is cross-validated

    @abstractmethod
    def candidates(self, temperature: float) -> Iterator[Candidate]:
        """Graphs for softmax(logits / temperature), the fastest first."""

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
