"""What the pipeline asks of each kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from sartor_core.arrays import Floats
from sartor_core.datasets import Examples
from sartor_core.inference.answers import Answers
from sartor_training.fitting.loop import Epoch, Trainable
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.validation import Validation
from sartor_training.splits import Choices, Splits


class Export(NamedTuple):
    graph: bytes
    test_answers: Answers  # as the graph gives them
    facts: Mapping[str, Any] = {}  # for the card, beside the recipe
    probe_tolerance: float = 0.01


class Estimator(ABC):
    name: str
    kind: type[Trainable]
    # Set by `fit`:
    model: Trainable
    epochs: list[Epoch]
    seconds: float

    @abstractmethod
    def adjusted(self, choices: Choices) -> Choices:
        """The user's choices for the data, with what this model needs of it."""

    def features(self, examples: Examples) -> Floats | None:
        """Numbers that are alike for shots of one thing, if it knows any before it has learned."""
        return None

    @abstractmethod
    def fit(self, data: Splits, recipe: Recipe) -> Validation:
        """Learn from the training part. Returns scores for images that were not learned from."""

    @abstractmethod
    def refit(self, training: Examples) -> None:
        """Learn anew from these images, with the choices that `fit` made."""

    @abstractmethod
    def export(self, data: Splits, temperature: float) -> Export: ...
