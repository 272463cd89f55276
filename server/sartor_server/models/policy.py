"""What a model must pass before it serves."""

import math

from sartor_core.card import Card
from sartor_core.errors import BadModel, MissedGate
from sartor_core.form import described
from sartor_core.text import quoted
from sartor_server.models.loading import Model
from sartor_server.settings import Gate


def check_candidate(candidate: Model, replaces: Card | None, gate: Gate | None) -> None:
    """The server and `sartor publish` both run this."""
    if replaces:
        _check_can_replace(candidate.card, replaces)
    if gate:
        _check_gate(candidate, gate)


def share_test_data(one: Card, other: Card) -> bool:
    if one.test_fingerprint and one.test_fingerprint == other.test_fingerprint:
        return True
    # Older cards, and those of resized images, can be matched by their training data.
    sizes = [it.metrics.get("test_images") for it in (one, other)]
    marks = [(it.data and it.data.fingerprint, it.labels) for it in (one, other)]
    return bool(sizes[0] and marks[0][0]) and sizes[0] == sizes[1] and marks[0] == marks[1]


def check_not_worse(candidate: Card, live: Card) -> None:
    """Clearly worse means by more than the 95% margin of the difference."""
    from sartor_core.metrics import Z_95

    new, old = (it.metrics["test_accuracy"] for it in (candidate, live))
    images = live.metrics["test_images"]
    if old - new > Z_95 * math.sqrt((new * (1 - new) + old * (1 - old)) / images):
        raise MissedGate(
            f"it gets {new:.2%} of the {images:,.0f} test images right, and the live version "
            f"{old:.2%}. To publish it anyway, give --allow-worse"
        )


def _check_can_replace(candidate: Card, current: Card) -> None:
    """Callers rely on the image size and on what each label number means."""
    if candidate.shape != current.shape:
        change = f"image size from {described(current.shape)} to {described(candidate.shape)}"
    elif candidate.labels != current.labels:
        change = f"labels from {quoted(current.labels, 200)} to {quoted(candidate.labels, 200)}"
    else:
        return
    raise BadModel(
        f"it changes the {change}; use another name, or --allow-changes without a canary or shadow"
    )


def _check_gate(model: Model, gate: Gate) -> None:
    from sartor_core.datasets.matching import examples_for
    from sartor_core.metrics import Outcomes

    examples, _ = examples_for(model.card, gate.data)
    accuracy = Outcomes.of(examples.labels, model.run(examples.images).probabilities).accuracy
    if accuracy < gate.min_accuracy:
        raise MissedGate(
            f"its accuracy on the gate data is {accuracy:.2%}, below {gate.min_accuracy:.2%}"
        )
