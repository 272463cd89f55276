"""The training loop that every model shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from sartor_core.arrays import Floats, Images
from sartor_core.datasets import Examples
from sartor_core.errors import BadModel
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.sampling import Shuffled
from sartor_training.fitting.validation import FOLDS, Score


class Trainable(ABC):
    """Inputs and int64 labels [N] arrive on the CPU."""

    default_recipe: ClassVar[Recipe]
    least_steps: ClassVar[int] = 1000  # an epoch of a small data set is only a few
    sampler: ClassVar[type[Shuffled]] = Shuffled
    folds: ClassVar[int] = FOLDS
    # Threads gain nothing on small steps, and on a busy machine waiting for each other makes
    # them fifty times slower.
    threaded: ClassVar[bool] = False

    def __init__(self, training: Examples, classes: int, recipe: Recipe) -> None:
        self.shape, self.classes, self.recipe = training.images.shape[1:], classes, recipe

    @abstractmethod
    def logits(self, images: Tensor) -> Tensor:
        """A score per class, [N, C], whose softmax is the model's belief."""

    @abstractmethod
    def step(self, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Learn from one minibatch. Returns its mean loss and its logits, both detached."""

    @abstractmethod
    def parameter_count(self) -> int: ...


Model = TypeVar("Model", bound=Trainable)


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    training_accuracy: float
    held_out_accuracy: float | None


def fit(
    model: Trainable, training: Examples, held_out: Examples | None = None, first_epoch: int = 0
) -> Iterator[Epoch]:
    recipe, count = model.recipe, len(training)
    images, labels = tensors(training)
    sampler = model.sampler(labels, recipe.batch_size, recipe.seed)
    untrained_loss = None

    for epoch in range(first_epoch, recipe.epochs):
        loss, right, seen = torch.zeros(()), torch.zeros(()), 0
        for batch in sampler.epoch():
            X, y = images.index_select(0, batch), labels.index_select(0, batch)
            batch_loss, logits = model.step(X, y, progress=(epoch + seen / count) / recipe.epochs)
            sampler.observe(batch, logits, y)
            loss = loss + batch_loss * len(y)
            right = right + (logits.argmax(dim=1) == y.to(logits.device)).sum()
            seen += len(y)
            if untrained_loss is None:
                untrained_loss = float(batch_loss)

        mean_loss, answer = float(loss) / seen, logits_of(model, training.images[:1])
        if not (mean_loss <= 10 * max(untrained_loss or 0, 0.01) and np.isfinite(answer).all()):
            raise BadModel(
                f"training diverged in epoch {epoch + 1}: the loss is {mean_loss:.3g}. "
                f"Try an --lr below {recipe.lr:g}. Nothing was written."
            )
        accuracy = None
        if held_out:
            accuracy = np.mean(logits_of(model, held_out.images).argmax(axis=1) == held_out.labels)
        yield Epoch(epoch + 1, mean_loss, float(right) / seen, accuracy)


def fitted(kind: type[Model], training: Examples, classes: int, recipe: Recipe) -> Model:
    list(fit(model := kind(training, classes, recipe), training))
    return model


def scorer(kind: type[Trainable], classes: int, recipe: Recipe) -> Score:
    return lambda known, new: logits_of(fitted(kind, known, classes, recipe), new.images)


def tensors(examples: Examples) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(examples.pixels), torch.from_numpy(examples.labels).long()


@torch.no_grad()
def logits_of(model: Trainable, images: Images) -> Floats:
    batches = torch.from_numpy(np.asarray(images)).split(256)
    return torch.cat([model.logits(batch).float().cpu() for batch in batches]).numpy()
