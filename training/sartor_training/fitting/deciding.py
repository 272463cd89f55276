"""Turns what a user wants promised into a decision rule, from scores for left-out images."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from sartor_core.arrays import Flags, Floats, Integers
from sartor_core.datasets.groups import independent_count
from sartor_core.datasets.matching import index_of
from sartor_core.errors import BadInput
from sartor_core.model.rule import Rule
from sartor_core.statistics.metrics import Outcomes, shortest_between, wilson
from sartor_core.text import quoted

_Z = 1.2816  # a promise holds for nine in ten data sets, and is narrowly missed for the tenth

_Share = Callable[[Any, Any, float], Any]  # from hits, their total and what an image is worth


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


class Evidence(NamedTuple):
    """Answers for images that the model did not learn from."""

    probabilities: Floats
    truth: Integers
    groups: Integers

    def where(self, chosen: Flags) -> "Evidence":
        return Evidence(self.probabilities[chosen], self.truth[chosen], self.groups[chosen])


def fit_rule(
    promises: Promises,
    classes: list[str],
    evidence: Evidence,
    held_out: Evidence | None = None,
    strictly: bool = True,
) -> Rule:
    """`held_out` is the part of the evidence that is a validation set. Folds of the training set
    can be easier than that, so a promise must also be met on it alone, if without a margin.

    Unless `strictly`, a promise that the images cannot support gets the safest threshold.
    """
    rule, trials = Rule(), [(evidence, _surely), *([(held_out, _barely)] if held_out else [])]
    if promises.recall and (guarded := promises.guarded(classes)) is not None:
        name, goal = promises.recall
        if strictly:
            groups = evidence.groups[evidence.truth == guarded]
            _check_enough(groups, goal, f"a recall of {goal:.1%}", f"images of {quoted(name)}")
        least = min(_min_probability(guarded, goal, *trial) for trial in trials)
        rule = Rule(guarded, goal, shortest_between(0.99 * least, least))
    if accuracy := promises.answer_accuracy:
        if strictly:
            _check_enough(evidence.groups, accuracy, f"{accuracy:.1%} right answers", "images")
        least = max(_min_confidence(rule, accuracy, strictly, *trial) for trial in trials)
        rule = replace(rule, answer_accuracy=accuracy, min_confidence=least)
    return rule


def _min_probability(guarded: int, goal: float, evidence: Evidence, share: _Share) -> float:
    own, _, groups = evidence.where(evidence.truth == guarded)
    if not len(own):
        return 1
    # Where it is the likeliest class, it is caught at any threshold.
    scores = np.sort(np.where(own.argmax(axis=1) == guarded, 1, own[:, guarded]))
    recalls = share(len(own) - np.arange(len(own)), len(own), _worth(groups))
    return float(scores[np.flatnonzero(recalls >= goal).max(initial=0)])


def _min_confidence(
    rule: Rule, goal: float, strictly: bool, evidence: Evidence, share: _Share
) -> float:
    probabilities, truth, groups = evidence
    outcomes = Outcomes.of(truth, probabilities, rule.decide(probabilities)[0])
    confidences, shares, accuracies = outcomes.coverage()
    answered = np.rint(shares * len(truth))
    bounds = share(accuracies * answered, answered, _worth(groups))
    if strictly and bounds.max() < goal:
        raise BadInput(
            f"the model's surest answers can be promised to be {bounds.max():.1%} right, and not "
            f"{goal:.1%}. Add images, or ask for less."
        )
    at = np.flatnonzero(bounds >= min(goal, bounds.max()))[-1]
    kept, *dropped = confidences[at : at + 2].tolist()
    return shortest_between((dropped[0] + kept) / 2, kept) if dropped else 0


def _barely(hits: Any, total: Any, _worth: float) -> Any:
    return hits / total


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
