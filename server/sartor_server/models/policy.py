"""What a model must pass before it serves."""

from sartor_core.errors import MissedGate
from sartor_core.model.card import Card
from sartor_core.progress import remark
from sartor_core.statistics import promises
from sartor_core.statistics.record import compared
from sartor_server.models.contract import Contract
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Gate


def check_candidate(candidate: ServedModel, contract: Contract | None, gate: Gate | None) -> None:
    """The server and `sartor publish` both run this."""
    if contract:
        contract.check(candidate.card)
    if gate:
        _check_gate(candidate, gate)


def check_not_worse(candidate: Card, live: Card, is_tested_otherwise: bool) -> None:
    """A gate or a trial can stand in for a comparison that the cards do not allow."""
    if lost := promises.withdrawn(live, candidate):
        raise MissedGate(
            f"the live version was made with {' and '.join(lost)}, and this one promises less. "
            "Train it with --from, or give --allow-worse"
        )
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


def _check_gate(model: ServedModel, gate: Gate) -> None:
    from sartor_core.datasets.matching import examples_for

    # Data that has gained a class must not shut out the versions from before that.
    card, (examples, _) = model.card, examples_for(model.card, gate.data, drop_unknown=True)
    answers, truth = model.runner.run(examples.images), examples.labels
    uncertain = answers.all_flags["uncertain"]
    figures = promises.measure(card.rule, card.labels, truth, answers.label_ids, uncertain)
    accuracy = (answers.probabilities.argmax(axis=1) == truth).mean()
    if reason := promises.missed_gate(accuracy, gate.min_accuracy, figures):
        raise MissedGate(f"on the gate data, {reason}")
