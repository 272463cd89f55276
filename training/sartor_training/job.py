"""From a user's data and flags to a model file, for the command and for Python alike."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from sartor_core import datasets, files, outputs
from sartor_core.datasets import Data
from sartor_core.form import LARGEST_SMALL_SIDE
from sartor_core.terminal import say
from sartor_core.text import listed
from sartor_training import naming
from sartor_training.extras import require_extra
from sartor_training.fitting.recipe import Recipe
from sartor_training.flags import Flags, Names, check_applicable, check_values
from sartor_training.hub.sources import Source
from sartor_training.models import PRETRAINED
from sartor_training.pretrained import backbones

if TYPE_CHECKING:  # these load torch, so they wait until the flags have been checked
    from sartor_training.splits import Splits
    from sartor_training.training import Run

_WITHOUT_BACKBONE = ". Or train without a backbone, with --model cnn"


class Trained(NamedTuple):
    run: "Run"
    path: Path  # where it was written, or else where the command would have written it


def train(data: Data, given: Flags, always_write: bool) -> Trained:
    """A flag that is None counts as not given."""
    require_extra("train")
    flags = cast(Flags, {name: value for name, value in given.items() if value is not None})
    check_values(flags)
    model = flags.get("model") or _default_model(data, flags)
    check_applicable(flags, model)
    (labels, label_files), (classes, class_files) = (
        _names(flags.get("labels")),
        _names(flags.get("classes")),
    )
    name = str(data) if data in datasets.BUILT_IN else Path(str(data)).resolve().stem
    path = Path(flags.get("out") or naming.default_path(name, model, flags, classes or []))
    path = path.expanduser()
    is_written, plot = always_write or "out" in flags, flags.get("plot")
    picture = None if plot is None else Path(plot).expanduser()
    if str(plot) == "-":
        picture = path.parent / f"{path.stem}.png"
    backbone = _backbone(flags) if model == PRETRAINED else None

    def inputs() -> Iterator[Path]:
        yield from [*label_files, *class_files, *(backbone.files if backbone else [])]
        yield from datasets.files_of(data)

    outputs.check({"--out": path if is_written else None, "--plot": picture}, inputs())
    if picture:
        from sartor_training import figures

        figures.check_path(picture, "--plot", data, is_default=str(plot) == "-")
    from sartor_training import splits, training

    framing, side = flags.get("framing", "subject"), flags.get("resize")
    choices = splits.Choices(
        labels, classes, side, framing, flags.get("colour"), transposed=flags.get("transposed")
    )
    if backbone:
        choices = replace(choices, side=side or backbones.side_for(backbone), for_backbone=True)
    else:
        choices = replace(choices, least_held_out=training.model_class(model).least_held_out)
    parts = splits.prepare(data, name, choices)
    if is_written and "out" not in flags:
        naming.check_replaceable(
            path,
            Path(str(data)),
            lambda card: naming.is_same_data(card.data, parts.provenance, parts.source),
        )
    _announce(model, parts)

    settings = {
        it.name: np.asarray(flags.get(it.name)).item() for it in fields(Recipe) if it.name in flags
    }
    recipe = training.recipe_for(
        model, flags.get("recipe", "fast"), len(parts.training), **settings
    )
    run = training.train(model, recipe, parts, backbone)
    if is_written:
        files.write(path, run.content)
    if picture:
        figures.draw_run(picture, run, parts)
        say(f"Drew {picture}")
    return Trained(run, path)


def _default_model(data: Data, flags: Flags) -> str:
    """Flags that only the textbook models have, and a small size, ask for softmax."""
    if "backbone" in flags:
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


def _backbone(flags: Flags) -> Source:
    require_extra("backbone")
    return backbones.find(
        os.fspath(flags["backbone"]) if "backbone" in flags else None, _WITHOUT_BACKBONE
    )


def _announce(model: str, parts: "Splits") -> None:
    held_out = f"; {len(parts.held_out):,} held out" if len(parts.held_out) else ""
    say(f"Training {model} on {len(parts.training):,} images{held_out}.")
    say(f"Classes: {listed(parts.labels, 300)}")
    for note in parts.notes:
        say(note)
