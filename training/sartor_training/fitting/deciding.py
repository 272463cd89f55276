"""Turns what a user wants promised into a decision rule, from scores for left-out images."""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from sartor_core.arrays import Floats, Integers
from sartor_core.datasets.groups import independent_count
from sartor_core.datasets.matching import index_of
from sartor_core.errors import BadInput
from sartor_core.model.rule import Rule
from sartor_core.statistics.metrics import Outcomes, shortest_between, wilson
from sartor_core.text import quoted

_Z = 1.2816  # a promise holds for nine in ten data sets, and is narrowly missed for the tenth


@dataclass(frozen=True)
class Promises:
    recall: tuple[str, float] | None = None  # of that class
    answer_accuracy: float | None = None

    def __bool__(self) -> bool:
        return bool(self.recall or self.answer_accuracy)

    def guarded(self, classes: list[str]) -> int | None:
        if not self.recall:
            return None
        if (at := index_of(self.recall[0], classes)) < 0:
            raise BadInput(
                f"--recall: {quoted(self.recall[0])} is not one of {quoted(classes, 400)}"
            )
        return at


def fit_rule(
    promises: Promises,
    classes: list[str],
    probabilities: Floats,
    truth: Integers,
    groups: Integers,
    strictly: bool = True,
) -> Rule:
    """Unless `strictly`, a promise that the images cannot support gets the safest threshold."""
    rule = Rule()
    if promises.recall:
        guarded, goal = promises.guarded(classes), promises.recall[1]
        chosen = truth == guarded
        if strictly:
            what = f"images of {quoted(promises.recall[0])}"
            _check_enough(groups[chosen], goal, f"a recall of {goal:.1%}", what)
        # Where it is the likeliest class, it is caught at any threshold.
        own = probabilities[chosen]
        scores = np.sort(np.where(own.argmax(axis=1) == guarded, 1, own[:, guarded].ravel()))
        caught = len(scores) - np.arange(len(scores))
        allowed = np.flatnonzero(_surely(caught, len(scores), _worth(groups[chosen])) >= goal)
        least = float(scores[allowed.max(initial=0)]) if len(scores) else 0
        rule = Rule(guarded, goal, shortest_between(0.99 * least, least))
    if goal_accuracy := promises.answer_accuracy:
        if strictly:
            _check_enough(
                groups, goal_accuracy, f"answers that are {goal_accuracy:.1%} right", "images"
            )
        outcomes = Outcomes.of(truth, probabilities, rule.decide(probabilities)[0])
        confidences, shares, accuracies = outcomes.coverage()
        answered = np.rint(shares * len(truth))
        bounds = _surely(accuracies * answered, answered, _worth(groups))
        if strictly and bounds.max() < goal_accuracy:
            raise BadInput(
                f"the model's surest answers can be promised to be {bounds.max():.1%} right, and "
                f"not {goal_accuracy:.1%}. Ask for less, or add images. Nothing was written."
            )
        at = np.flatnonzero(bounds >= min(goal_accuracy, bounds.max()))[-1]
        kept, *dropped = confidences[at : at + 2].tolist()
        least = shortest_between((dropped[0] + kept) / 2, kept) if dropped else 0
        rule = replace(rule, answer_accuracy=goal_accuracy, min_confidence=least)
    return rule


def _surely(hits: Any, total: Any, worth: float) -> Any:
    """The share that new images will reach. Half a hit is taken off, since hits come whole."""
    return wilson(np.clip(hits * worth - 0.5, 0, None) / (total * worth), total * worth, _Z)[0]


def _worth(groups: Integers) -> float:
    return independent_count(groups) / len(groups) if len(groups) else 1


def _check_enough(groups: Integers, goal: float, promise: str, what: str) -> None:
    present = _worth(groups) * len(groups)
    if not present or _surely(present, present, 1) < goal:
        needed = next(n for n in count(int(1 / (1 - goal))) if _surely(n, n, 1) >= goal)
        raise BadInput(
            f"to promise {promise} takes at least {needed:,} independent {what} to validate on, "
            f"and there are {math.floor(present):,}. Add some, or ask for less."
        )
