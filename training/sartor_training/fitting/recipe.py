"""The settings of one training run."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self


@dataclass(frozen=True)
class Recipe:
    name: str = "fast"
    epochs: int = 10
    lr: float = 0.1
    batch_size: int = 256
    momentum: float = 0.9
    weight_decay: float = 0.0
    anneal: bool = True  # the learning rate falls in a straight line to zero
    standardise: bool = True  # features are centred and brought to one overall spread
    seed: int = 0
    features: str = "pixels"
    target: str = "one-hot"  # linear only
    width: float = 1.0  # cnn only
    device: str = "auto"  # cnn, and fine-tuning

    def as_textbook(self) -> Self:
        """Plain minibatch SGD, with nothing added."""
        return replace(
            self,
            name="textbook",
            epochs=10,
            lr=0.1,
            batch_size=256,
            momentum=0.0,
            weight_decay=0.0,
            anneal=False,
            standardise=False,
        )

    def stretched_for(self, images: int, least_steps: int) -> Self:
        steps = ceil(images / self.batch_size)
        return replace(self, epochs=max(self.epochs, ceil(least_steps / steps)))
