"""Explains an accuracy far below the card's, by undoing the usual slips and asking again."""

from collections.abc import Callable, Iterable

import numpy as np

from sartor_client.results import Predictions
from sartor_core.arrays import Pixels, evenly_spaced
from sartor_core.datasets import Examples
from sartor_core.model.card import Card
from sartor_core.statistics.metrics import Outcomes, wilson_interval
from sartor_core.text import shortened

_FAR_BELOW = 0.1
_LEAST, _MOST = 30, 1000  # images on which to try a repair; between these, a second's worth
_REPAIRS: dict[str, Callable[[Pixels], Pixels]] = {
    "as if in BGR order": lambda images: images[..., ::-1] if images.ndim == 4 else images,
    "inverted": lambda images: 255 - images,
    "transposed": lambda images: images.swapaxes(1, 2),
    "mirrored": lambda images: images[:, :, ::-1],
    "upside down": lambda images: images[:, ::-1],
    "rotated left": lambda images: np.rot90(images, -1, (1, 2)),
    "rotated right": lambda images: np.rot90(images, 1, (1, 2)),
}


def diagnose(
    ask: Callable[[Pixels], Iterable[Predictions]],
    card: Card,
    examples: Examples,
    outcomes: Outcomes,
    rate: float,  # images a second
) -> list[str]:
    expected = card.metrics.get("test_accuracy", 0)
    low, high = wilson_interval(outcomes.correct, len(outcomes))
    finding = f"The accuracy is far below the card's {expected:.1%}."
    sample = evenly_spaced(examples, int(np.clip(rate, _LEAST, _MOST)))
    if high <= expected - _FAR_BELOW and sample.pixels.max() <= 1 < card.preprocessing.white:
        return [f"{finding} The pixels are scaled to 0/1, and the model expects 0–255."]
    reordered = _reordered(card, outcomes)
    if high > expected - _FAR_BELOW:
        flattered = low > expected + _FAR_BELOW
        if reordered and not expected:
            return [reordered]
        return _flattery(card, examples) if flattered else []

    halfway = (outcomes.accuracy + expected) / 2
    pixels, accuracies = sample.pixels, {}
    for slip, repair in _REPAIRS.items():
        if (images := repair(pixels)).shape == pixels.shape:
            answers = Predictions.join([*ask(images)])
            accuracies[slip] = float(np.mean(answers.label_ids == sample.labels))
    if accuracies[slip := max(accuracies, key=accuracies.__getitem__)] > halfway:
        return [f"{finding} The images look {slip}: undoing that gives {accuracies[slip]:.1%}."]

    return [reordered or f"{finding} These images may differ in kind from its training images."]


def _reordered(card: Card, outcomes: Outcomes) -> str | None:
    if (order := outcomes.better_order()) is None:
        return None
    accuracy = np.mean(order[outcomes.predicted] == outcomes.truth)
    if accuracy < card.metrics.get("test_accuracy", 0) - _FAR_BELOW:
        return None
    names = shortened(",".join(card.labels[at] for at in order), 2000)
    return (
        "Each class gets a consistent answer, so the labels may be reordered. "
        f"Taking the model's classes as {names} gives {accuracy:.1%}."
    )


def _flattery(card: Card, examples: Examples) -> list[str]:
    """A model of format 1 knows its photos by their bytes, which any edit changes."""
    if not (card.data and card.data.split_by_content and card.data.photo_keys == "bytes"):
        return []
    hint = "If these are the model's training photos with edited metadata, it flatters them."
    return (
        [f"The accuracy is far above the card's. {hint}"] if examples.byte_keys is not None else []
    )
