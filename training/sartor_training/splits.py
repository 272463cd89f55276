"""Divides a data set into what a model learns from, is calibrated on and is tested on."""

from dataclasses import dataclass, replace

import numpy as np

from sartor_core import datasets
from sartor_core.datasets import Examples, matching
from sartor_core.datasets.matching import folded, index_of, with_classes
from sartor_core.errors import BadInput
from sartor_core.imaging.describe import describe
from sartor_core.imaging.preprocessing import Framing, Preprocessing, Scaling, described
from sartor_core.imaging.resize import reshaped
from sartor_core.limits import MAX_CLASSES
from sartor_core.model.card import Provenance
from sartor_core.text import quoted

_MOST_HELD_OUT = 3000
_FEW_PER_CLASS = 3  # too few to spare one for a test set


@dataclass(frozen=True)
class Splits:
    source: Examples  # the training side as it was read, with every class
    training: Examples
    held_out: Examples  # empty in a small data set, which is cross-validated instead
    test: Examples
    originals: Examples  # held-out images or else training ones, before any resizing
    labels: list[str]
    preprocessing: Preprocessing
    provenance: Provenance
    notes: list[str]


@dataclass(frozen=True)
class Choices:
    labels: list[str] | None = None  # names for numbered classes
    subset: list[str] | None = None  # the classes to keep
    side: int | None = None  # to resize the images to
    framing: Framing = "subject"  # of photos
    colour: bool | None = None  # by default, photos become grey and small images keep theirs
    needs_colour: bool = False  # even of grey images
    transposed: bool | None = None  # by default, only EMNIST's files are
    least_held_out: float = 100  # with fewer to spare, none are held out


@dataclass(frozen=True)
class Division:
    training: Examples
    test: Examples
    preprocessing: Preprocessing
    by_content: bool
    notes: list[str]


def divide(data: datasets.Data, choices: Choices) -> Division:
    """Training and test images, with none in both."""
    first = datasets.load(data, "train", for_photos=for_photos(choices), colour=choices.colour)
    if first.preprocessing and choices.transposed:
        raise BadInput("--transposed is for arrays and tables; image files are read as they look")
    transposed = first.transposed if choices.transposed is None else choices.transposed
    preprocessing, notes = (
        first.preprocessing or describe(first.pixels, transposed),
        list(first.notes),
    )
    if not first.undivided:
        test = datasets.load(data, "test", preprocessing)
        notes += test.notes
        check_same_shape(test, preprocessing)
        keys, test_keys = first.keys(), test.keys()
        copied, in_test = np.isin(test_keys, keys).mean(), np.isin(keys, test_keys)
        if copied <= 0.01:
            return Division(first, test, preprocessing, False, notes)
        if len(first) <= _FEW_PER_CLASS * len(np.unique(first.labels)):
            notes.append("These few images are both the training and the test set.")
            return Division(first, test, preprocessing, False, notes)
        notes.append(f"{copied:.0%} of the test images are copies of training images.")
        if in_test.mean() <= 0.5:
            notes.append(f"So that the test is fair, training leaves those {in_test.sum():,} out.")
            return Division(first[~in_test], test, preprocessing, False, notes)
    training, test = first.split_by_content()
    lack = "There is no test split" if first.undivided else "That test split is not used"
    notes.append(f"{lack}, so {len(test):,} images are held out as one.")
    return Division(training, test, preprocessing, True, notes)


def check_same_shape(test: Examples, preprocessing: Preprocessing) -> None:
    if test.images.shape[1:] != preprocessing.shape:
        raise BadInput(
            f"{test.source} has {described(test.images.shape[1:])} images, "
            f"but the training images are {described(preprocessing.shape)}"
        )


def for_photos(choices: Choices) -> Preprocessing:
    side = choices.side or (32 if choices.colour else 28)
    if not (choices.colour or choices.needs_colour):
        return Preprocessing(side, side, framing=choices.framing)
    return Preprocessing.whole(
        (side, side, 3), Scaling([side] if choices.framing == "subject" else None)
    )


def prepare(data: datasets.Data, name: str, choices: Choices | None = None) -> Splits:
    choices = choices or Choices()
    whole = divide(data, choices)
    classes, numbers = classes_of(data, whole.training, whole.test, choices.labels)
    kept = (
        _distinct([_chosen(entry, classes, numbers) for entry in choices.subset])
        if choices.subset
        else classes
    )
    provenance = Provenance(
        name,
        built_in=data in datasets.BUILT_IN,
        fingerprint=whole.training.fingerprint(),
        classes=classes,
        sketch=matching.sketch(whole.training),
        split_by_content=whole.by_content,
        photo_keys="pixels",
        numbers=numbers,
    )
    training, test = (
        with_classes(with_classes(part, classes, numbers), kept, drop_others=True)
        for part in (whole.training, whole.test)
    )
    if len(np.unique(training.labels)) < 2 or not len(test):
        raise BadInput(
            f"{data} leaves {len(training)} training and {len(test)} test images; "
            "add images, so that there are some to test on and two classes to train on"
        )

    count = min(len(training) // 8, _MOST_HELD_OUT)
    held = np.random.default_rng(0).permutation(len(training)) < count
    held &= count >= choices.least_held_out
    parts = (_resized(part, choices) for part in (training[~held], training[held], test))
    fitted_on, held_out, test = parts
    notes = whole.notes + _remarks(whole.preprocessing, kept, fitted_on, test)
    originals = training[held] if held.any() else training
    return Splits(
        whole.training,
        fitted_on,
        held_out,
        test,
        originals,
        kept,
        whole.preprocessing,
        provenance,
        notes,
    )


def classes_of(
    data: datasets.Data, training: Examples, test: Examples, names: list[str] | None
) -> tuple[list[str], list[int] | None]:
    """The classes in order, and the data's number for each where that needs recording."""
    in_training, in_test = matching.numbers_in(training), matching.numbers_in(test)
    own = in_training and sorted({*in_training, *(in_test or [])})
    found = list(map(str, own)) if own else training.classes or []
    if not own and all(map(str.isdecimal, found)):  # such as 00, 01 and 02
        found = sorted(found, key=int)
    if not names:
        return _distinct(found), None
    if len(names) < len(found):
        raise BadInput(
            f"--labels must name every class, in order. It has {len(names)} names, "
            f"and {data} has the {len(found)} classes {quoted(found, 200)}"
        )
    return _distinct(names), matching.numbers_for(names, own)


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


def _distinct(names: list[str]) -> list[str]:
    if not 2 <= len(set(names)) == len(names) <= MAX_CLASSES or "" in map(folded, names):
        raise BadInput(f"expected 2 to {MAX_CLASSES} different classes, not {quoted(names, 200)}")
    return names


def _chosen(entry: str, classes: list[str], numbers: list[int] | None) -> str:
    at = index_of(entry, classes, by_number=not numbers)
    if at < 0 and numbers:
        at = index_of(entry, list(map(str, numbers)))
    if at < 0:
        raise BadInput(f"--classes: {quoted(entry)} is not one of {quoted(classes, 400)}")
    return classes[at]


def _resized(examples: Examples, choices: Choices) -> Examples:
    shape = examples.images.shape[1:]
    size = (choices.side, choices.side) if choices.side else shape[:2]
    channels = (3,) if choices.needs_colour else shape[2:]
    return replace(examples, images=reshaped(examples.images, size + channels))
