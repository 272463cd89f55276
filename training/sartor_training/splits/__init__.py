"""Divides a data set into what a model learns from, is calibrated on and is tested on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sartor_core import datasets
from sartor_core.arrays import Floats
from sartor_core.datasets import Examples, groups, matching
from sartor_core.datasets.examples import concatenated
from sartor_core.datasets.given import Stored
from sartor_core.datasets.matching import index_of, with_classes
from sartor_core.errors import BadInput
from sartor_core.imaging.preprocessing import Preprocessing
from sartor_core.imaging.resize import reshaped
from sartor_core.model.card import Provenance
from sartor_core.text import counted, quoted
from sartor_training.splits import dividing, earlier
from sartor_training.splits.choices import Choices
from sartor_training.splits.reading import Notes, Table, distinct, read

__all__ = ["Choices", "Splits", "grouped", "prepare"]

Features = Callable[[Examples], Floats | None]


@dataclass(frozen=True)
class Splits:
    source: Examples  # every image, as it was read
    training: Examples
    held_out: Examples  # the validation part; where it is small, cross-validation adds to it
    test: Examples
    originals: Examples  # held-out images or else training ones, before any resizing
    labels: list[str]
    preprocessing: Preprocessing
    provenance: Provenance
    notes: Notes
    cross_validates: bool = False  # even where enough is held out for calibration

    def all_for_training(self) -> Self:
        sketch = matching.sketch(self.source)
        return replace(
            self,
            training=concatenated([self.training, self.held_out, self.test]),
            provenance=replace(self.provenance, sketch=sketch, split_by_content=False, moved=[]),
        )


def prepare(
    given: datasets.Given,
    name: str,
    choices: Choices = Choices(),  # noqa: B008
    features: Features = lambda _: None,
    check: Callable[[Examples], None] = lambda _: None,
) -> Splits:
    """`features` show which images are shots of one thing. `check` comes before that long work."""
    data, notes = datasets.as_data(given), Notes()
    table = read(data, choices, notes)
    check(table.examples)
    kept = distinct([_chosen(entry, table) for entry in choices.subset or []] or table.classes)
    if followed := earlier.to_follow(choices, table):
        kept = distinct(earlier.in_its_order(followed, kept, choices, notes))
    whole = table.examples
    # Fashion-MNIST has no copies, and is where time counts most.
    if str(data) != "fashion-mnist" or choices.more_data:
        whole = grouped(table, kept, lambda part: features(_resized(part, choices)))
        _remark_on_groups(whole, notes)
    sides, by_content = dividing.divide(whole, table.splits, notes, followed)
    learned = whole[sides == "train"]
    is_moved = by_content & (sides != "") & ((sides == "test") != whole.in_test_part())
    hints = data.hints._asdict() if isinstance(data, Stored) else {}
    provenance = Provenance(
        name,
        built_in=datasets.is_built_in(data) and not choices.more_data,
        fingerprint=learned.fingerprint(),
        classes=table.classes,
        sketch=matching.sketch(learned),
        split_by_content=by_content,
        photo_keys="pixels",
        numbers=table.numbers,
        moved=np.unique(whole[is_moved].keys()).tolist(),
        hints={flag: value for flag, value in hints.items() if value},
    )
    training, held_out, test = (
        with_classes(part, kept, drop_others=True)
        for part in (learned, whole[sides == "validation"], whole[sides == "test"])
    )
    if len(np.unique(training.labels)) < 2 or not len(test):
        raise BadInput(
            f"{data} leaves {len(training)} training and {len(test)} test images; "
            "add images, so that there are some to test on and two classes to train on"
        )
    if not held_out and (held := dividing.held_out(training, choices.least_held_out)).any():
        training, held_out = training[~held], training[held]
    notes.say(*_remarks(table.preprocessing, kept, training, test))
    return Splits(
        whole,
        _resized(training, choices),
        _resized(held_out, choices),
        _resized(test, choices),
        held_out or training,
        kept,
        table.preprocessing,
        provenance,
        notes,
    )


def grouped(table: Table, classes: list[str], features: Features) -> Examples:
    """Copies are looked for everywhere. Shots of one thing are looked for within each part, since
    those who divided a data set knew what was the same."""
    examples, shots = table.examples, np.arange(len(table.examples))
    is_wanted = np.array([index_of(name, classes, False) >= 0 for name in table.classes])[
        examples.labels
    ]
    for split in table.sources:
        chosen = np.flatnonzero(is_wanted & (table.splits == split))
        if len(chosen) and (found := features(examples[chosen])) is not None:
            shots[chosen] = chosen[groups.shots(found, examples.labels[chosen])]
    return replace(examples, groups=groups.joined([groups.copies(examples), shots]))


def _remark_on_groups(examples: Examples, notes: Notes) -> None:
    sizes = np.bincount(examples.group_ids)
    if len(several := sizes[sizes > 1]):
        notes.say(
            f"{several.sum():,} images belong with others, by their looks or names. They form "
            f"{counted(len(several), 'group')}, and no split divides a group."
        )


def _remarks(
    preprocessing: Preprocessing, classes: list[str], training: Examples, test: Examples
) -> list[str]:
    notes = []
    if preprocessing.transposed:
        notes.append("The images are stored transposed, so image files will be turned to match.")
    if preprocessing.has_own_levels:
        notes.append(
            f"The pixels run from {preprocessing.black} to {preprocessing.white}, "
            "and image files will match that."
        )
    for part, lack in [
        (training, "no training image, so the model cannot learn them"),
        (test, "no test image, so the accuracy says nothing of them"),
    ]:
        counts = np.bincount(part.labels, minlength=len(classes))
        if missing := [name for name, count in zip(classes, counts, strict=True) if not count]:
            notes.append(f"These classes have {lack}: {quoted(missing, 300)}")
    learned, tested = (
        np.bincount(part.labels, minlength=len(classes)) for part in (training, test)
    )
    if starved := [
        name for name, a, b in zip(classes, learned, tested, strict=True) if 0 < a < min(b, 10)
    ]:
        notes.append(
            f"These classes have more test than training images; add some: {quoted(starved, 300)}"
        )
    return notes


def _chosen(entry: str, table: Table) -> str:
    at = index_of(entry, table.classes, by_number=not table.numbers)
    if at < 0 and table.numbers:
        at = index_of(entry, list(map(str, table.numbers)))
    if at < 0:
        raise BadInput(f"--classes: {quoted(entry)} is not one of {quoted(table.classes, 400)}")
    return table.classes[at]


def _resized(examples: Examples, choices: Choices) -> Examples:
    shape = examples.images.shape[1:]
    size = (choices.side, choices.side) if choices.side else shape[:2]
    channels = (3,) if choices.needs_colour else shape[2:]
    return replace(examples, images=reshaped(examples.images, size + channels))
