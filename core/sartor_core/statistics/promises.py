"""Measures whether a decision rule keeps its promises, and judges a model that has one."""

from typing import Any

import numpy as np

from sartor_core.arrays import Flags, Integers
from sartor_core.model.card import Card
from sartor_core.model.rule import Rule
from sartor_core.statistics.metrics import wilson_interval
from sartor_core.text import quoted

Figures = dict[str, Any]


def measure(
    rule: Rule | None, classes: list[str], truth: Integers, labels: Integers, uncertain: Flags
) -> Figures:
    """For each promise: its `goal`, and the share that was `reached` on so many `images`."""
    figures: Figures = {}
    if rule and rule.guarded is not None:
        is_guarded, is_alarm = truth == rule.guarded, labels == rule.guarded
        figures["recall"] = _kept(rule.recall, is_alarm[is_guarded]) | {
            "label": classes[rule.guarded],
            "precision": _share(is_guarded[is_alarm]),
            "false_alarms": _share(is_alarm[~is_guarded]),
        }
    if rule and rule.answer_accuracy:
        right = (labels == truth)[~uncertain]
        figures["answer_accuracy"] = _kept(rule.answer_accuracy, right)
        figures["answer_accuracy"]["answered"] = _share(~uncertain)
    return figures


def described(figures: Figures) -> list[str]:
    lines = []
    if found := figures.get("recall"):
        lines.append(
            "It catches {reached:.1%} of the {images:,} images of {name}, for a goal of "
            "{goal:.1%}. Of the others, {false_alarms:.1%} are false alarms.".format(
                **found, name=quoted(found["label"])
            )
        )
    if found := figures.get("answer_accuracy"):
        lines.append(
            "It answers {answered:.1%} of the images, and marks the rest as uncertain. Of those "
            "{images:,} answers {reached:.1%} are right, for a goal of {goal:.1%}.".format(**found)
        )
    return lines


def broken(figures: Figures, worth: float = 1) -> str | None:
    """The promise that is missed by more than chance, if any."""
    for name, found in figures.items():
        count = found["images"] * worth
        if count and wilson_interval(found["reached"] * count, count)[1] < found["goal"]:
            return (
                f"its {name.replace('_', ' ')} is {found['reached']:.1%}, and its rule promises "
                f"{found['goal']:.1%}"
            )
    return None


def missed_gate(
    likeliest_accuracy: float, least: float, figures: Figures, worth: float = 1
) -> str | None:
    """Guarding a class costs accuracy on purpose. So the gate is for the likeliest classes, and
    the rule is held to its own promises."""
    if likeliest_accuracy < least:
        without = ", even without its rule" * ("recall" in figures)
        return f"its accuracy is {likeliest_accuracy:.2%}, below {least:.2%}{without}"
    return broken(figures, worth)


def withdrawn(old: Card, new: Card) -> list[str]:
    """The old model's promises that the new one does not make, as the flags that make them."""
    before, now = (card.promises for card in (old, new))
    return [f"{flag}{goal:g}" for flag, goal in before.items() if now.get(flag, 0) < goal]


def _kept(goal: float | None, hits: Flags) -> Figures:
    return {"goal": goal, "reached": _share(hits), "images": len(hits)}


def _share(flags: Flags) -> float:
    return float(np.sum(flags) / max(1, len(flags)))
