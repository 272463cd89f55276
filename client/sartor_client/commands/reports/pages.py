"""An evaluation or a comparison as one self-contained HTML page."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from sartor_client.commands.reports.summary import beside_comparison
from sartor_client.evaluation.result import Evaluation
from sartor_core.arrays import Flags, Integers
from sartor_core.console import pages
from sartor_core.console.tables import short_names, width_of
from sartor_core.statistics.metrics import GOALS, Outcomes
from sartor_core.statistics.promises import described

_GRID, _ROW, _FLIPS = 24, 8, 96  # images
_MOST_IN_MATRIX = 50  # classes
_WIDEST_PRINTED = 83  # ems, which on A4 makes for type of 6 points
_LEAST_PAIRS, _MOST_PAIRS = 10, 40
_ENOUGH_IN_BIN = 20  # images
_CURVE_POINTS = 200
_NAME_LENGTH = 24


def write_evaluation(path: Path, evaluation: Evaluation, result: dict[str, Any]) -> None:
    outcomes, short = evaluation.outcomes, short_names(evaluation.model.card.labels, _NAME_LENGTH)
    confusion, mistakes = outcomes.confusion(), _most_confident(outcomes, ~outcomes.right)
    spread = np.unique(np.linspace(0, len(outcomes) - 1, _GRID).astype(int))
    classes = [
        entry | {"was_predicted": count > 0}
        for entry, count in zip(result["classes"], confusion.sum(axis=0), strict=True)
    ]
    thresholds = {threshold["goal"]: threshold for threshold in result["thresholds"]}
    goals = [] if "answer_accuracy" in result["rule"] else GOALS  # its rule has settled that
    pages.write(
        path,
        "sartor_client.commands.reports/evaluation.html",
        result=result,
        short=short,
        flags=list(evaluation.flags),
        classes=sorted(classes, key=lambda entry: (not entry["support"], entry["recall"])),
        matrix_ems=_printed_width(confusion, short) if len(short) <= _MOST_IN_MATRIX else 0,
        widest_printed=_WIDEST_PRINTED,
        reliability=[
            {"confidence": confidence, "accuracy": accuracy, "images": images}
            | {"is_enough": images >= _ENOUGH_IN_BIN}
            for confidence, accuracy, images in zip(*outcomes.reliability(), strict=True)
        ],
        advice={goal: thresholds.get(goal) for goal in goals if outcomes.accuracy < goal},
        is_seen=evaluation.is_seen,
        confusions=_largest_confusions(evaluation, mistakes),
        mistakes=_tiles(evaluation, mistakes[:_GRID]),
        sample=_tiles(evaluation, spread),
        promises=described(result["rule"]),
        trade_off=_trade_off(evaluation),
        **_coverage(outcomes),
    )


def write_comparison(path: Path, a: Evaluation, b: Evaluation, result: dict[str, Any]) -> None:
    def flips(right: Evaluation, wrong: Evaluation) -> list[tuple[Any, ...]]:
        flipped = right.outcomes.right & ~wrong.outcomes.right
        shown = _most_confident(wrong.outcomes, flipped)[:_FLIPS]
        return list(zip(_tiles(a, shown), _tiles(b, shown), strict=True))

    present = set(a.outcomes.truth.tolist())
    pages.write(
        path,
        "sartor_client.commands.reports/comparison.html",
        result=result,
        short=short_names(a.model.card.labels + b.model.card.labels, _NAME_LENGTH),
        without_images=[label for at, label in enumerate(a.model.card.labels) if at not in present],
        beside=beside_comparison(result),
        lost=flips(a, b),
        gained=flips(b, a),
    )


def _most_confident(outcomes: Outcomes, chosen: Flags) -> Integers:
    positions = np.flatnonzero(chosen)
    return positions[np.argsort(-outcomes.confidence[positions], kind="stable")]


def _printed_width(confusion: Integers, names: dict[str, str]) -> float:
    """In ems, from which the page works out the largest type that fits the paper."""
    counts = sum(max(1.8, 0.4 + 0.65 * len(str(most))) for most in confusion.max(axis=0))
    return counts + 0.8 * max(map(width_of, names.values()))


def _largest_confusions(evaluation: Evaluation, mistakes: Integers) -> list[dict[str, Any]]:
    """The ten commonest pairs, and any other that takes a tenth of its class."""
    outcomes, labels = evaluation.outcomes, evaluation.model.card.labels
    support = np.bincount(outcomes.truth)
    codes = outcomes.truth[mistakes].astype(int) * len(labels) + outcomes.predicted[mistakes]
    pairs, counts = np.unique(codes, return_counts=True)
    found: list[dict[str, Any]] = []
    for at in np.argsort(-counts, kind="stable"):
        true, predicted = divmod(pairs[at], len(labels))
        is_large = counts[at] >= max(3, support[true] / 10)
        if len(found) < (_MOST_PAIRS if is_large else _LEAST_PAIRS):
            found.append(
                {"label": labels[true], "predicted": labels[predicted]}
                | {"count": int(counts[at]), "support": int(support[true])}
                | {"examples": _tiles(evaluation, mistakes[codes == pairs[at]][:_ROW])}
            )
    return found


def _coverage(outcomes: Outcomes) -> dict[str, Any]:
    _, shares, accuracies = outcomes.coverage()
    # Spaced by the share of images kept, so that the curve is even from end to end.
    points = np.unique(np.searchsorted(shares, np.linspace(0.01, 1, _CURVE_POINTS)))
    return {
        "curve": list(zip(shares[points], accuracies[points], strict=True)),
        "floor": min(0.9, np.floor(accuracies[points].min() * 10) / 10),
    }


def _trade_off(evaluation: Evaluation) -> list[tuple[float, float]]:
    """Recall and precision of the guarded class, as its threshold falls."""
    guard, rule = evaluation.guard, evaluation.model.card.rule
    if not (guard and rule):
        return []
    scores = np.where(guard.likeliest.predicted == rule.guarded, 1 + guard.scores, guard.scores)
    is_it = evaluation.outcomes.truth[np.argsort(-scores, kind="stable")] == rule.guarded
    alarms = np.flatnonzero(is_it) + 1
    caught = np.arange(1, len(alarms) + 1)
    points = list(zip(caught / len(caught), caught / alarms, strict=True))
    return points[:: -max(1, len(points) // _CURVE_POINTS)]


def _tiles(evaluation: Evaluation, positions: Integers) -> list[dict[str, Any]]:
    outcomes, card, examples = evaluation.outcomes, evaluation.model.card, evaluation.examples
    return [
        {
            "name": _caption(examples.image_names[at], Path(examples.source)),
            "picture": pages.data_url(card.preprocessing.as_shown(examples.images[at])),
            "flags": [name for name, flag in evaluation.flags.items() if flag[at]],
            "label": card.labels[outcomes.truth[at]],
            "predicted": card.labels[outcomes.predicted[at]],
            "confidence": outcomes.confidence[at],
        }
        for at in positions.tolist()
    ]


def _caption(name: str | int, source: Path) -> str:
    if not isinstance(name, str):
        return f"image {name}"
    return os.path.relpath(name, source if source.is_dir() else source.parent)
