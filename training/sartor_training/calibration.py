"""Temperature scaling: one divisor for the logits, so that 90% confident means 90% right."""

import torch
from torch import Tensor

from sartor_training.models.softmax import log_softmax


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The temperature that gives held-out images the least cross-entropy."""
    count, classes = logits.shape
    # Laplace's rule: a few right answers in a row are no proof of certainty.
    doubt = 1 / (count + 2)
    targets = torch.eye(classes)[labels] * (1 - doubt) + doubt / classes

    # The loss is convex in 1/temperature, so bisect on the sign of its slope.
    low, high = 1e-4, 1e4
    for _ in range(30):
        middle = (low * high) ** 0.5
        slope = ((log_softmax(logits / middle).exp() - targets) * logits).sum()
        low, high = (middle, high) if slope > 0 else (low, middle)
    return float(middle)
