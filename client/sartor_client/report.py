"""An evaluation as one self-contained HTML page."""

from pathlib import Path
from typing import Any

import numpy as np

from sartor_client.evaluation import Evaluation
from sartor_client.summary import column_marks, marked
from sartor_core import pages
from sartor_core.arrays import Integers
from sartor_core.metrics import GOALS, Outcomes

_GRID = 24  # images
_CURVE_POINTS = 200


def write(path: Path, evaluation: Evaluation, result: dict[str, Any]) -> None:
    outcomes = evaluation.outcomes
    wrong = np.flatnonzero(~outcomes.right)
    spread = np.unique(np.linspace(0, len(outcomes) - 1, _GRID).astype(int))
    pages.write(
        path,
        "sartor_client/report.html",
        result=result,
        marks=column_marks(evaluation.model.card.labels),
        marked=marked,
        goals=GOALS,
        reliability=list(zip(*outcomes.reliability(), strict=True)),
        sample=_tiles(evaluation, spread),
        mistakes=_tiles(evaluation, wrong[np.argsort(-outcomes.confidence[wrong])[:_GRID]]),
        **_coverage(outcomes),
    )


def _coverage(outcomes: Outcomes) -> dict[str, Any]:
    _, shares, accuracies = outcomes.coverage()
    # Spaced by the share of images kept, so that the curve is even from end to end.
    points = np.unique(np.searchsorted(shares, np.linspace(0.01, 1, _CURVE_POINTS)))
    return {
        "curve": list(zip(shares[points], accuracies[points], strict=True)),
        "floor": min(0.9, np.floor(accuracies[points].min() * 10) / 10),
    }


def _tiles(evaluation: Evaluation, positions: Integers) -> list[dict[str, Any]]:
    outcomes, labels = evaluation.outcomes, evaluation.model.card.labels
    tiles = []
    for at in positions.tolist():
        shown = evaluation.model.card.form.as_shown(evaluation.examples.images[at])
        files = evaluation.examples.files
        tiles.append(
            {
                "name": f"image {at}" if files is None else files[at],
                "picture": pages.data_url(shown),
                "unfamiliar": evaluation.unfamiliar[at],
                "true": labels[outcomes.truth[at]],
                "predicted": labels[outcomes.predicted[at]],
                "confidence": outcomes.confidence[at],
            }
        )
    return tiles
