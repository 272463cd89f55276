"""Decides which images each step of training sees."""

from collections.abc import Iterator

import torch
from torch import Tensor

# An image's weight in the draw is its doubt, less what label smoothing leaves, within these bounds.
_SMOOTHING, _LEAST_WEIGHT, _MOST_WEIGHT = 0.07, 0.03, 0.33
_LEAST_IMAGES = 2000  # a smaller data set has no images to spare


class Shuffled:
    """Every image once an epoch."""

    def __init__(self, labels: Tensor, batch_size: int, seed: int) -> None:
        self.labels, self.count, self.batch_size = labels, len(labels), batch_size
        self.generator = torch.Generator().manual_seed(seed)

    def epoch(self) -> Iterator[Tensor]:
        """Batches of indices, `count` in all."""
        yield from torch.split(self._shuffled(self.count), self.batch_size)

    def observe(self, batch: Tensor, logits: Tensor, labels: Tensor) -> None:
        """Learn how the model did on a batch."""

    def _shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator)


class Balanced(Shuffled):
    """A rare class comes up as often as any."""

    def epoch(self) -> Iterator[Tensor]:
        draws = self.batch_size * -(-self.count // self.batch_size)
        chances = 1 / self.labels.bincount()[self.labels]
        yield from torch.multinomial(chances, draws, True, generator=self.generator).view(
            -1, self.batch_size
        )


class HardFirst(Shuffled):
    """Twice an epoch, draws half the images, favouring those that the model doubted.

    Most images are mastered early and teach little after that, so their time goes to the rest.
    """

    def __init__(self, labels: Tensor, batch_size: int, seed: int) -> None:
        super().__init__(labels, batch_size, seed)
        self.doubt = torch.ones(self.count)

    def epoch(self) -> Iterator[Tensor]:
        if self.count < _LEAST_IMAGES:
            yield from super().epoch()
            return
        for half in (self.count - self.count // 2, self.count // 2):
            weights = (self.doubt - _SMOOTHING).clamp(_LEAST_WEIGHT, _MOST_WEIGHT)
            # A race with exponential times draws without replacement.
            times = torch.empty(self.count).exponential_(generator=self.generator) / weights
            drawn = times.argsort()[:half]
            yield from torch.split(drawn[self._shuffled(half)], self.batch_size)

    def observe(self, batch: Tensor, logits: Tensor, labels: Tensor) -> None:
        self.doubt[batch] = 1 - logits.cpu().softmax(dim=1).gather(1, labels[:, None])[:, 0]
