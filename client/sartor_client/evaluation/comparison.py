"""Is B better than A? Both answer the same images, so only the images that flip are evidence."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sartor_client.evaluation.result import Evaluation
from sartor_core.arrays import Flags, Integers
from sartor_core.datasets.matching import folded
from sartor_core.errors import BadInput
from sartor_core.statistics.metrics import Difference
from sartor_core.text import quoted


class Pair(NamedTuple):
    """Both, on the images that are fair to both."""

    a: Evaluation
    b: Evaluation
    extras: dict[str, Any]  # what is reported beside those


def paired(a: Evaluation, b: Evaluation) -> Pair:
    """Guarding a class costs accuracy on purpose, so the likeliest classes are compared, and the
    guarded one by itself."""
    extras: dict[str, Any] = {"added": _only_in(b, a), "removed": _only_in(a, b)}
    a, b = _narrowed(a, b), _narrowed(b, a)
    _check_same_images(a, b)
    extras["guarded"] = _guarded(a, b)
    return Pair(replace(a, outcomes=a.likeliest), replace(b, outcomes=b.likeliest), extras)


def compare(pair: Pair, places: list[str]) -> dict[str, Any]:
    """`places` has each side's file or server."""
    a, b, extras = pair
    right_a, right_b, truth = a.outcomes.right, b.outcomes.right, a.outcomes.truth
    names = a.examples.image_names.tolist()
    difference, labels = Difference.between(right_a, right_b), a.model.card.labels
    support, hits_a, hits_b = (
        np.bincount(truth, weights, len(labels)).tolist() for weights in (None, right_a, right_b)
    )
    return {
        "a": _side(a) | {"place": places[0]},
        "b": _side(b) | {"place": places[1]},
        "data": a.examples.source,
        **difference._asdict(),
        "difference": difference.change,
        "interval": difference.interval,
        "p_value": difference.p_value,
        "verdict": difference.verdict,
        **extras,
        "classes": [
            {"label": label, "a": of_a / total, "b": of_b / total, "change": (of_b - of_a) / total}
            | {"support": total}
            for label, total, of_a, of_b in zip(labels, support, hits_a, hits_b, strict=True)
            if total
        ],
        "flipped": [
            {
                "image": names[at],
                "true": labels[truth[at]],
                "a": labels[a.outcomes.predicted[at]],
                "b": b.model.card.labels[b.outcomes.predicted[at]],
                "gained": bool(right_b[at]),
            }
            for at in np.flatnonzero(right_a != right_b).tolist()
        ],
        "notes": [note for note in a.notes if note in b.notes]
        + [f"A: {note}" for note in a.notes if note not in b.notes]
        + [f"B: {note}" for note in b.notes if note not in a.notes],
    }


def is_regression(result: dict[str, Any], margin: float) -> bool:
    lost_recall = (
        each["a"]["recall"] - each["b"]["recall"] for each in result["guarded"] if each["worse"]
    )
    losses = [*lost_recall, *([-result["difference"]] if result["verdict"] == "worse" else [])]
    return any(loss > margin for loss in losses)


def _only_in(side: Evaluation, other: Evaluation) -> list[dict[str, Any]]:
    known, scores = set(map(folded, other.model.card.labels)), side.outcomes.by_class()._asdict()
    return [
        {"label": label} | {name: values[at].item() for name, values in scores.items()}
        for at, label in enumerate(side.model.card.labels)
        if folded(label) not in known
    ]


def _guarded(a: Evaluation, b: Evaluation) -> list[dict[str, Any]]:
    """How each side decides on each class that either guards."""
    found = []
    names = (side.promised["recall"]["label"] for side in (a, b) if side.guard)
    for name in dict.fromkeys(names):
        is_it, alarms = (
            _is(a, a.outcomes.truth, name),
            [_is(side, side.outcomes.predicted, name) for side in (a, b)],
        )
        if is_it.any() and not is_it.all():
            of_a, of_b = (
                {"recall": float(alarm[is_it].mean()), "false_alarms": float(alarm[~is_it].mean())}
                for alarm in alarms
            )
            worse = Difference.between(alarms[0][is_it], alarms[1][is_it]).verdict == "worse"
            found.append({"label": name, "a": of_a, "b": of_b, "worse": worse})
    return found


def _is(side: Evaluation, label_ids: Integers, name: str) -> Flags:
    return np.asarray(
        np.array([folded(label) == folded(name) for label in side.model.card.labels])[label_ids]
    )


def _narrowed(side: Evaluation, other: Evaluation) -> Evaluation:
    """Where the other model was trained on this data, only its held-out split is fair to both."""
    shared = set(other.examples.image_names.tolist())
    kept = np.array([name in shared for name in side.examples.image_names.tolist()])
    if not kept.any():
        raise BadInput("no image was held out from both models; compare them on other data")
    return side[kept]


def _check_same_images(a: Evaluation, b: Evaluation) -> None:
    numbers: dict[str, int] = {}  # one numbering for both, as their classes may differ in order
    truths = [
        np.array(
            [numbers.setdefault(folded(label), len(numbers)) for label in side.model.card.labels]
        )[side.outcomes.truth]
        for side in (a, b)
    ]
    if not np.array_equal(truths[0], truths[1]):
        raise BadInput(
            f"the models do not take the same test images: {len(truths[0]):,} of "
            f"{quoted(a.model.card.labels)} against {len(truths[1]):,} of "
            f"{quoted(b.model.card.labels)}. Compare models that have the same classes"
        )


def _side(evaluation: Evaluation) -> dict[str, Any]:
    name, version, digest = evaluation.model.ref
    accuracy = evaluation.outcomes.accuracy
    return {"model": name, "version": version, "digest": digest, "accuracy": accuracy}
