"""What a user may choose for a training run, on the command line or in Python."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args

from sartor_core.errors import BadInput
from sartor_core.imaging.preprocessing import Framing
from sartor_core.text import quoted
from sartor_training import models
from sartor_training.fitting.deciding import Promises
from sartor_training.models import PRETRAINED
from sartor_training.pretrained.backbones import Preference

Names = str | os.PathLike[str] | Sequence[str | int] | Mapping[int, str]


class Flags(TypedDict, total=False):
    """Each is the flag of that name, which `sartor train --help` explains."""

    model: str
    prefer: Preference
    backbone: str | os.PathLike[str]
    features: Literal["pixels", "columns", "projections"]
    recipe: Literal["fast", "textbook"]
    labels: Names
    classes: Names
    resize: int
    colour: bool
    framing: Framing
    transposed: bool
    use_all: bool
    from_model: str | os.PathLike[str]  # --from
    recall: str | Mapping[str, float]
    answer_accuracy: float
    out: str | os.PathLike[str]
    plot: str | os.PathLike[str]
    seed: int
    epochs: int
    lr: float
    batch_size: int
    target: Literal["one-hot", "index"]
    width: float
    device: str


CHOICES = {"model": (*models.NAMES, PRETRAINED)} | {
    name: get_args(Flags.__annotations__[name])
    for name in ("prefer", "features", "recipe", "framing", "target")
}
_WHOLE_NUMBERS = {
    "resize": (2, 518),
    "seed": (0, 2**32 - 1),
    "epochs": (1, 10**9),
    "batch_size": (1, 10**9),
}
_HIGHEST_GOAL = 0.9999
_APPLIES_TO = {
    "features": ["softmax", "logistic", "linear", "template"],
    "target": ["linear"],
    "width": ["cnn"],
    "device": ["cnn", PRETRAINED],
    "prefer": [PRETRAINED],
    "backbone": [PRETRAINED],
    "colour": models.NAMES,
}


def check_values(flags: Flags) -> None:
    for name, value in flags.items():
        if name not in Flags.__annotations__:
            raise BadInput(
                f"there is no flag {quoted(name)}; there are {', '.join(Flags.__annotations__)}"
            )
        if expected := _expected_instead(name, value):
            raise BadInput(f"--{name.replace('_', '-')} must be {expected}, not {quoted(value)}")


def applies(name: str, model: str) -> bool:
    return model in _APPLIES_TO.get(name, [model])


def promises_in(
    recall: str | Mapping[str, float] | None, answer_accuracy: float | None
) -> Promises:
    goals: dict[Any, Any] = dict(
        [recall.rpartition("=")[::2]] if isinstance(recall, str) else recall or {}
    )
    if len(goals) > 1 or "" in goals:
        raise BadInput("--recall takes one class and its share, such as defect=0.95")
    guard = next(((str(name), _goal("--recall", goal)) for name, goal in goals.items()), None)
    return Promises(
        guard, None if answer_accuracy is None else _goal("--answer-accuracy", answer_accuracy)
    )


def _goal(flag: str, given: Any) -> float:
    with suppress(ValueError, TypeError):
        if 0 < float(given) <= _HIGHEST_GOAL:
            return float(given)
    raise BadInput(f"{flag} needs a share up to {_HIGHEST_GOAL}, such as 0.95, not {quoted(given)}")


def check_applicable(flags: Flags, model: str) -> None:
    for name in _APPLIES_TO:
        is_harmless = (name, flags.get(name), model) == ("features", "pixels", "cnn")
        if name in flags and not applies(name, model) and not is_harmless:
            flag = "grey" if flags.get(name) is False else name
            raise BadInput(f"--{flag} does not apply to --model {model}")
    if "prefer" in flags and (other := flags.keys() & {"backbone", "resize"}):
        raise BadInput(f"--prefer chooses the backbones and their size; leave out --{min(other)}")
    if model == PRETRAINED and flags.get("recipe") == "textbook":
        raise BadInput("--recipe textbook does not apply to --model pretrained")


def _expected_instead(name: str, value: Any) -> str | None:
    kind = Flags.__annotations__[name]
    if name in CHOICES and value not in CHOICES[name]:
        return f"one of {', '.join(CHOICES[name])}"
    if kind is int:
        low, high = _WHOLE_NUMBERS[name]
        if not (isinstance(value, Integral) and low <= int(value) <= high):
            return f"a whole number from {low} to {high:,}"
    if kind is float and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        return "a positive number"
    return "True or False" if kind is bool and value not in (True, False) else None
