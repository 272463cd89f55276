"""Is B better than A? Both answer the same images, so only the images that flip are evidence."""

from typing import Any

import numpy as np

from sartor_client.evaluation.result import Evaluation
from sartor_core.datasets.matching import folded
from sartor_core.errors import BadInput
from sartor_core.statistics.metrics import Difference
from sartor_core.text import quoted


def paired(a: Evaluation, b: Evaluation) -> tuple[Evaluation, Evaluation]:
    """Both, on the images that are fair to both."""
    a, b = _narrowed(a, b), _narrowed(b, a)
    _check_same_images(a, b)
    return a, b


def compare(a: Evaluation, b: Evaluation) -> dict[str, Any]:
    """They must have been `paired`."""
    right_a, right_b, truth = a.outcomes.right, b.outcomes.right, a.outcomes.truth
    names = a.examples.image_names.tolist()
    difference, labels = Difference.between(right_a, right_b), a.model.card.labels
    support, hits_a, hits_b = (
        np.bincount(truth, weights, len(labels)).tolist() for weights in (None, right_a, right_b)
    )
    return {
        "a": _side(a),
        "b": _side(b),
        "data": a.examples.source,
        **difference._asdict(),
        "difference": difference.change,
        "interval": difference.interval,
        "p_value": difference.p_value,
        "verdict": difference.verdict,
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
        "notes": list(dict.fromkeys(a.notes + b.notes)),
    }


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
