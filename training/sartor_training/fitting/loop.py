"""The training loop that every model shares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sartor_core.arrays import Floats, Images
from sartor_core.datasets import Examples
from sartor_core.errors import BadModel
from sartor_training.models.base import Model
from sartor_training.models.softmax import accuracy


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    training_accuracy: float
    held_out_accuracy: float | None


@dataclass(frozen=True)
class Fitted:
    """A model that is ready to be written."""

    graph: bytes
    test_probabilities: Floats  # as the graph gives them
    recipe: dict[str, Any]
    parameters: int  # that were fitted
    epochs: list[Epoch]
    seconds: float  # of fitting alone
    model: Model | None = None  # where there is one in torch
    test_distances: Floats | None = None
    probe_tolerance: float = 0.01


def fit(model: Model, training: Examples, held_out: Examples) -> Iterator[Epoch]:
    recipe, count = model.recipe, len(training)
    images, labels = tensors(training)
    sampler = model.sampler(count, recipe.batch_size, recipe.seed)
    untrained_loss = None

    for epoch in range(recipe.epochs):
        loss, right, seen = torch.zeros(()), torch.zeros(()), 0
        for batch in sampler.epoch():
            X, y = images.index_select(0, batch), labels.index_select(0, batch)
            batch_loss, logits = model.step(X, y, progress=(epoch + seen / count) / recipe.epochs)
            sampler.observe(batch, logits, y)
            loss = loss + batch_loss * len(y)
            right = right + accuracy(logits, y.to(logits.device)) * len(y)
            seen += len(y)
            if untrained_loss is None:
                untrained_loss = float(batch_loss)

        mean_loss, answer = float(loss) / count, logits_of(model, training.images[:1])
        if not (mean_loss <= 10 * (untrained_loss or 0) and answer.isfinite().all()):
            raise BadModel(
                f"training diverged in epoch {epoch + 1}: the loss is {mean_loss:.3g}. "
                f"Try an --lr below {recipe.lr:g}. Nothing was written."
            )
        yield Epoch(epoch + 1, mean_loss, float(right) / count, _accuracy_on(model, held_out))


def tensors(examples: Examples) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(examples.pixels), torch.from_numpy(examples.labels).long()


def logits_of(model: Model, images: Images) -> Tensor:
    with torch.no_grad():
        batches = torch.from_numpy(np.asarray(images)).split(256)
        return torch.cat([model.logits(batch).float().cpu() for batch in batches])


def _accuracy_on(model: Model, examples: Examples) -> float | None:
    if not len(examples):
        return None
    return float(accuracy(logits_of(model, examples.images), tensors(examples)[1]))
