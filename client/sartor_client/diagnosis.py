"""Explains an accuracy far below the card's, by undoing the usual slips and asking again."""

from collections.abc import Callable

import numpy as np

from sartor_client.client import Client
from sartor_client.results import ModelInfo
from sartor_core.arrays import Pixels
from sartor_core.datasets import Examples
from sartor_core.metrics import Outcomes, wilson_interval

_FAR_BELOW = 0.1
_SAMPLE = 1000
_REPAIRS: dict[str, Callable[[Pixels], Pixels]] = {
    "inverted": lambda images: 255 - images,
    "transposed": lambda images: images.transpose(0, 2, 1),
    "mirrored": lambda images: images[:, :, ::-1],
    "upside down": lambda images: images[:, ::-1],
    "rotated left": lambda images: np.rot90(images, -1, (1, 2)),
    "rotated right": lambda images: np.rot90(images, 1, (1, 2)),
}


def diagnose(client: Client, model: ModelInfo, examples: Examples, outcomes: Outcomes) -> list[str]:
    expected = model.card.metrics.get("test_accuracy", 0)
    if wilson_interval(outcomes.correct, len(outcomes))[1] > expected - _FAR_BELOW:
        return []
    finding = f"The accuracy is far below the card's {expected:.1%}."
    if examples.images.max() <= 1:
        return [f"{finding} The pixels are scaled to 0/1, and the model expects 0–255."]

    halfway = (outcomes.accuracy + expected) / 2
    confusion = outcomes.confusion()
    usual_answers = confusion[confusion.any(axis=1)].argmax(axis=1)
    consistent = confusion.max(axis=1).sum() / len(outcomes) > expected - _FAR_BELOW
    if consistent and 1 < len(set(usual_answers.tolist())) == len(usual_answers):
        return [f"{finding} Each class gets a consistent answer, so the labels may be reordered."]

    sample = examples[:: max(1, len(examples) // _SAMPLE)]
    accuracies = {}
    for slip, repair in _REPAIRS.items():
        if (images := repair(sample.images)).shape == sample.images.shape:
            answers = client.classify_batch(images, model=model.ref.name, digest=model.ref.digest)
            accuracies[slip] = float(np.mean(answers.label_ids == sample.labels))
    if accuracies[slip := max(accuracies, key=accuracies.__getitem__)] > halfway:
        return [f"{finding} The images look {slip}: undoing that gives {accuracies[slip]:.1%}."]

    return [f"{finding} These images may differ in kind from those that it was trained on."]
