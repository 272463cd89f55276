"""What a model must pass before it serves."""

from sartor_core.errors import BadModel, MissedGate
from sartor_core.imaging.preprocessing import described
from sartor_core.model.card import Card
from sartor_core.statistics.metrics import Difference
from sartor_core.text import quoted
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Gate


def check_candidate(candidate: ServedModel, replaces: Card | None, gate: Gate | None) -> None:
    """The server and `sartor publish` both run this."""
    if replaces:
        _check_can_replace(candidate.card, replaces)
    if gate:
        _check_gate(candidate, gate)


def share_test_data(one: Card, other: Card) -> bool:
    if one.test_fingerprint and one.test_fingerprint == other.test_fingerprint:
        return True
    # Older cards, and those of resized images, can be matched by their training data.
    sizes = [card.metrics.get("test_images") for card in (one, other)]
    marks = [(card.data and card.data.fingerprint, card.labels) for card in (one, other)]
    return bool(sizes[0] and marks[0][0]) and sizes[0] == sizes[1] and marks[0] == marks[1]


def check_not_worse(candidate: Card, live: Card) -> None:
    new, old = (card.metrics["test_accuracy"] for card in (candidate, live))
    images = int(live.metrics["test_images"])
    if Difference.of_accuracies(old, new, images).verdict == "worse":
        raise MissedGate(
            f"it gets {new:.2%} of the {images:,} test images right, and the live version "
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


def _check_gate(model: ServedModel, gate: Gate) -> None:
    from sartor_core.datasets.matching import examples_for

    examples, _ = examples_for(model.card, gate.data)
    accuracy = (model.runner.run(examples.images).label_ids == examples.labels).mean()
    if accuracy < gate.min_accuracy:
        raise MissedGate(
            f"its accuracy on the gate data is {accuracy:.2%}, below {gate.min_accuracy:.2%}"
        )
