"""From a user's data and flags to a model file, for the command and for Python alike."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from sartor_core import datasets, files
from sartor_core.console import outputs
from sartor_core.datasets import Data, Examples
from sartor_core.datasets.matching import with_hints_of
from sartor_core.errors import BadInput, SartorError
from sartor_core.imaging.preprocessing import LARGEST_SMALL_SIDE
from sartor_core.model.card import Card
from sartor_core.progress import remark
from sartor_core.statistics.promises import withdrawn
from sartor_core.text import listed
from sartor_training.commands import naming
from sartor_training.commands.continuing import with_flags_of
from sartor_training.commands.extras import require_extra
from sartor_training.commands.flags import Flags, Names, check_applicable, check_values, promises_in
from sartor_training.fitting.recipe import Recipe
from sartor_training.hub.sources import Source
from sartor_training.models import PRETRAINED
from sartor_training.pretrained import backbones

if TYPE_CHECKING:  # this loads torch, so it waits until the flags have been checked
    from sartor_training.pipeline import Run

_WITHOUT_BACKBONE = ". Or train without a backbone, with --model cnn"


class Trained(NamedTuple):
    run: "Run"
    path: Path  # where it was written, or else where the command would have written it


def train(data_sets: Sequence[Data], given: Flags, always_write: bool) -> Trained:
    """A flag that is None counts as not given."""
    require_extra("train")
    data, *more_data = data_sets
    flags = cast(Flags, {name: value for name, value in given.items() if value is not None})
    check_values(flags)
    own_flags, continued = flags, None
    if old := flags.get("from_model"):
        continued = _card_to_continue(old := Path(old).expanduser())
        flags, data = with_flags_of(continued, flags), with_hints_of(continued, data)
    promises = promises_in(flags.get("recall"), flags.get("answer_accuracy"))
    model = flags.get("model") or _default_model(data, flags)
    check_applicable(flags, model)
    (labels, label_files), (classes, class_files) = (
        _names(flags.get("labels")),
        _names(flags.get("classes")),
    )
    name = str(data) if datasets.is_built_in(data) else Path(str(data)).resolve().stem
    path = Path(flags.get("out") or naming.default_path(name, model, own_flags, classes or []))
    path = path.expanduser()
    is_written, plot = always_write or "out" in flags, flags.get("plot")
    picture = None if plot is None else Path(plot).expanduser()
    if str(plot) == "-":
        picture = path.parent / f"{path.stem}.png"
    sources = _backbones(flags) if model == PRETRAINED else []

    def inputs() -> Iterator[Path]:
        yield from [*label_files, *class_files, *(file for each in sources for file in each.files)]
        yield from (file for each in data_sets for file in datasets.files_of(each))

    outputs.check({"--out": path if is_written else None, "--plot": picture}, inputs())
    if picture:
        from sartor_training.commands import figures

        figures.check_path(picture, "--plot", data, is_default=str(plot) == "-")
    from sartor_training import pipeline, splits
    from sartor_training.models.estimator import FromScratch
    from sartor_training.pretrained.estimator import Pretrained
    from sartor_training.splits.earlier import is_same_data

    estimator = (
        Pretrained(sources, flags.get("prefer", "balance")) if sources else FromScratch(model)
    )
    framing, side = flags.get("framing"), flags.get("resize")
    replaced = None
    if is_written and not continued and path.is_file():
        with suppress(SartorError):
            replaced = naming.card_in(path)
    choices = splits.Choices(
        labels,
        classes,
        side,
        framing,
        flags.get("colour"),
        transposed=flags.get("transposed"),
        earlier=continued or replaced,
        continues=bool(continued),
        more_data=more_data,
    )

    def check(examples: Examples) -> None:
        if is_written and "out" not in flags:
            naming.check_replaceable(
                path, Path(str(data)), lambda card: is_same_data(card.data, examples)
            )

    parts = splits.prepare(data, name, estimator.adjusted(choices), estimator.features, check)
    held_out = f"; {len(parts.held_out):,} held out" if parts.held_out else ""
    remark(f"Training {model} on {len(parts.training):,} images{held_out}.")
    if labels or classes or continued:
        remark(f"The model's classes: {listed(parts.labels, 300)}")

    known = ["recipe", "use_all", *(setting.name for setting in fields(Recipe))]
    settings = {name: np.asarray(value).item() for name, value in flags.items() if name in known}
    run = pipeline.train(estimator, parts, promises, **settings)
    if replaced and (lost := withdrawn(replaced, run.card)):
        parts.notes.say(
            f"The model that this replaces had {' and '.join(lost)}. --from keeps a rule."
        )
    if is_written:
        files.write(path, run.content)
    if picture:
        figures.draw_run(picture, run)
        remark(f"Drew {picture}")
    return Trained(run, path)


def _card_to_continue(path: Path) -> Card:
    try:
        return naming.card_in(path)
    except SartorError as error:
        raise BadInput(f"--from {path}: {error}") from error


def _default_model(data: Data, flags: Flags) -> str:
    """Flags that only the textbook models have, and a small size, ask for softmax."""
    if flags.keys() & {"backbone", "prefer"}:
        return PRETRAINED
    is_textbook = flags.get("recipe") == "textbook" or "features" in flags or "colour" in flags
    is_small = "resize" in flags and flags["resize"] <= LARGEST_SMALL_SIDE
    return "softmax" if is_textbook or is_small or not datasets.holds_photos(data) else PRETRAINED


def _names(given: Names | None) -> tuple[list[str] | None, list[Path]]:
    if isinstance(given, str | os.PathLike):
        return files.read_names(os.fspath(given))
    if isinstance(given, Mapping):  # by number
        return [str(given[number]) for number in sorted(given)], []
    return None if given is None else list(map(str, given)), []


def _backbones(flags: Flags) -> list[Source]:
    require_extra("hub")
    names = [backbones.ANY_SIZE] if "resize" in flags else [backbones.SMALL, backbones.LARGE]
    if "backbone" in flags:
        names = [os.fspath(flags["backbone"])]
    return [backbones.find(name, _WITHOUT_BACKBONE) for name in names]
