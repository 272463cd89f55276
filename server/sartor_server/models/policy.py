"""What a model must pass before it serves."""

from sartor_core.errors import BadModel, MissedGate
from sartor_core.imaging.preprocessing import described
from sartor_core.model.card import Card
from sartor_core.progress import remark
from sartor_core.statistics.record import compared
from sartor_core.text import quoted
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Gate


def check_candidate(candidate: ServedModel, replaces: Card | None, gate: Gate | None) -> None:
    """The server and `sartor publish` both run this."""
    if replaces:
        _check_can_replace(candidate.card, replaces)
    if gate:
        _check_gate(candidate, gate)


def check_not_worse(candidate: Card, live: Card, is_tested_otherwise: bool) -> None:
    """A gate or a trial can stand in for a comparison that the cards do not allow."""
    if difference := compared(live, candidate):
        if difference.verdict == "worse":
            raise MissedGate(
                f"of {difference.total:,} test images that both held out, it gets "
                f"{difference.lost - difference.gained:,} fewer right than the live version, going "
                "by that version's labels. To publish it anyway, give --allow-worse"
            )
    elif is_tested_otherwise or "test_accuracy" not in live.metrics:
        remark(
            "The live version shares too few test images with it, so the cards are not compared."
        )
    else:
        raise MissedGate(
            "it shares too few test images with the live version to show that it is as good. Test "
            "it with --gate-data and --min-accuracy, try it with --shadow or --traffic, or give "
            "--allow-worse"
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
