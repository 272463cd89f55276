"""Reads every part of a data set into one table, and says what it found."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sartor_core import datasets
from sartor_core.datasets import Data, Examples, Split, matching
from sartor_core.datasets.examples import concatenated
from sartor_core.datasets.finding.folders import ways_to_label
from sartor_core.errors import BadInput
from sartor_core.imaging.describe import describe
from sartor_core.imaging.preprocessing import Preprocessing, described
from sartor_core.limits import MAX_CLASSES
from sartor_core.progress import remark
from sartor_core.text import counted, listed, quoted
from sartor_training.splits.choices import Choices


class Notes(list[str]):
    """Each is said once, as soon as it is known, and kept for the result."""

    def say(self, *notes: str) -> None:
        for note in notes:
            if note not in self:
                self.append(note)
                remark(note)


@dataclass(frozen=True)
class Table:
    examples: Examples
    splits: NDArray[np.str_]  # the part that each came in
    sources: dict[Split, str]
    classes: list[str]
    numbers: list[int] | None  # the data's number for each class, where that needs recording
    preprocessing: Preprocessing


def read(data: Data, choices: Choices, notes: Notes, leniently: bool = False) -> Table:
    """`leniently` takes any number of unreadable files, and classes that training lacks."""
    if contents := datasets.contents_of(data):
        _announce(contents[0])
        notes.say(*contents[1])
    first = datasets.load(data, "train", None, choices.for_photos, choices.colour, leniently)
    if first.preprocessing and choices.transposed:
        raise BadInput("--transposed is for arrays and tables; image files are read as they look")
    transposed = first.transposed if choices.transposed is None else choices.transposed
    preprocessing = first.preprocessing or describe(first.pixels, transposed)
    parts: dict[Split, Examples] = {"train": first}
    for split in datasets.splits_of(data)[1:]:
        parts[split] = _load_alike(data, split, preprocessing, leniently)
    found = list(parts.values())
    inherited = None if choices.labels else _earlier_names(choices, found)
    classes, numbers = inherited or _classes_of(data, found, choices.labels, leniently)
    parts = {split: matching.with_classes(part, classes, numbers) for split, part in parts.items()}
    if not contents:
        _announce({split: _counts(part, classes) for split, part in parts.items()})
    sources = {split: part.source for split, part in parts.items()}
    pieces = list(parts.items())
    for other in choices.more_data:
        for split in datasets.splits_of(other):
            added = _load_alike(other, split, preprocessing, leniently)
            classes, numbers, added = _joining(added, classes, numbers)
            pieces.append((split if split in parts else "train", added))
            notes.say(f"{counted(len(added), 'image')} from {other} join those of {data}.")
    notes.say(*(note for _, part in pieces for note in part.notes))
    return Table(
        replace(concatenated([part for _, part in pieces]), source=first.source, classes=classes),
        np.repeat([split for split, _ in pieces], [len(part) for _, part in pieces]),
        sources,
        classes,
        numbers,
        preprocessing,
    )


def _load_alike(
    data: Data, split: Split, preprocessing: Preprocessing, leniently: bool
) -> Examples:
    part = datasets.load(data, split, preprocessing, may_skip_many=leniently)
    if part.images.shape[1:] != preprocessing.shape:
        raise BadInput(
            f"{part.source} has {described(part.images.shape[1:])} images, "
            f"but the training images are {described(preprocessing.shape)}"
        )
    return part


def _joining(
    added: Examples, classes: list[str], numbers: list[int] | None
) -> tuple[list[str], list[int] | None, Examples]:
    """The classes with any new ones last, their numbers, and the images labelled by those."""
    if not matching.numbers_in(added) or (all(map(str.isdecimal, classes)) and added.classes):
        new = [name for name in added.classes or [] if matching.index_of(name, classes) < 0]
        classes = distinct(classes + new)
        numbers = numbers and numbers + list(range(max(numbers) + 1, max(numbers) + 1 + len(new)))
    return classes, numbers, matching.with_classes(added, classes, numbers)


def distinct(names: list[str]) -> list[str]:
    if not 2 <= len(set(names)) == len(names) <= MAX_CLASSES or "" in map(matching.folded, names):
        raise BadInput(f"expected 2 to {MAX_CLASSES} different classes, not {quoted(names, 200)}")
    return names


def _earlier_names(choices: Choices, parts: list[Examples]) -> tuple[list[str], list[int]] | None:
    """Those that `--labels` once gave to numbered classes, and the number of each."""
    data = choices.earlier.data if choices.continues and choices.earlier else None
    if not (data and matching.numbers_in(parts[0])) or all(map(str.isdecimal, data.classes)):
        return None
    numbers = data.numbers or list(range(len(data.classes)))
    present = {number for part in parts for number in matching.numbers_in(part) or []}
    if unnamed := sorted(present - set(numbers)):
        raise BadInput(
            f"the --from model has no name for the labels {quoted(unnamed)}. Give --labels with a "
            f"name for every class; its own are {quoted(data.classes, 400)}"
        )
    return data.classes, numbers


def _classes_of(
    data: Data, parts: list[Examples], names: list[str] | None, with_others: bool
) -> tuple[list[str], list[int] | None]:
    numbers = [matching.numbers_in(part) or [] for part in parts]
    own = sorted(set().union(*numbers)) if numbers[0] else None
    found = list(map(str, own or parts[0].classes or []))
    if not own and all(map(str.isdecimal, found)):  # such as 00, 01 and 02
        found.sort(key=int)
    if not names:
        for name in (name for part in parts[1:] if with_others for name in part.classes or []):
            if matching.index_of(name, found) < 0:
                found.append(name)
        if len(found) == 1:
            raise BadInput(f"{data} has only the class {quoted(found[0])}. {ways_to_label(data)}")
        return distinct(found), None
    if len(names) < len(found):
        raise BadInput(
            f"--labels must name every class, in order. It has {len(names)} names, "
            f"and {data} has the {len(found)} classes {quoted(found, 200)}"
        )
    return distinct(names), matching.numbers_for(names, own)


def _counts(examples: Examples, classes: list[str]) -> Counter[str]:
    counts = np.bincount(examples.labels, minlength=len(classes)).tolist()
    return Counter(dict(zip(classes, counts, strict=True)))


def _announce(parts: dict[Split, Counter[str]]) -> None:
    everything = Counter[str]()
    for counts in parts.values():
        everything.update(counts)
    sizes = ", ".join(f"{counts.total():,} {split}" for split, counts in parts.items())
    by_split, images = f": {sizes}" * (len(parts) > 1), counted(everything.total(), "image")
    remark(f"Found {images} of {len(everything):,} class{'es' * (len(everything) > 1)}{by_split}.")
    classes = [f"{name} ({count:,})" for name, count in everything.items()]
    remark(f"Classes: {listed(classes, 3000)}")
