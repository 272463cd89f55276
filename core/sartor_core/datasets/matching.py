"""Fits a data set to a model: its classes, its size, and the images it has not seen."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sartor_core import datasets
from sartor_core.arrays import evenly_spaced
from sartor_core.datasets.examples import Examples
from sartor_core.datasets.given import Stored
from sartor_core.datasets.groups import copies, independent_count
from sartor_core.datasets.layout import ImageFiles
from sartor_core.errors import BadInput
from sartor_core.imaging.preprocessing import described
from sartor_core.model.card import Card, Provenance
from sartor_core.text import quoted

SKETCH_SIZE = 512
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_MOSTLY_FOUND = 0.9
_STRAY_SHARE = 0.05  # a few shared images do not make a data set the model's own


def examples_for(
    card: Card, given: datasets.Given, drop_unknown: bool = False
) -> tuple[Examples, list[str]]:
    """The images on which to judge a model, and notes on how they were chosen."""
    data = with_hints_of(card, datasets.as_data(given))
    examples = datasets.load(data, "test", card.preprocessing)
    examples, notes = fitted_to(card, examples, drop_unknown)
    return replace(examples, images=card.resized(examples.images)), notes


def independent_share(card: Card, examples: Examples) -> float:
    """What an image is worth as evidence, given its copies and other shots of the same thing."""
    if examples.source in datasets.BUILT_IN:
        return 1.0
    # Training may have had a backbone to find groups with.
    known = card.metrics.get("independent_test_images")
    is_as_large = known and card.metrics.get("test_images") == len(examples)
    is_known = is_as_large and card.test_fingerprint == examples.unordered_fingerprint()
    return (known if known and is_known else independent_count(copies(examples))) / len(examples)


def with_hints_of(card: Card, data: datasets.Data) -> datasets.Data:
    """Read as the model's own data was, unless the user says otherwise or that does not fit."""
    if card.data and card.data.hints and isinstance(data, Stored) and not any(data.hints):
        with suppress(BadInput, TypeError):
            hinted = Stored(data.name, datasets.Hints(**card.data.hints))
            if isinstance(hinted.layout.part("test"), ImageFiles) or not hinted.hints.group_column:
                return hinted
    return data


def fitted_to(
    card: Card, examples: Examples, drop_unknown: bool = False
) -> tuple[Examples, list[str]]:
    """As `examples_for`, for images that are read already. They keep their size."""
    examples, notes = keyed_for(card.data, examples), list(examples.notes)
    seen = trained_share(card.data, examples)
    if seen > _STRAY_SHARE and card.data and card.data.split_by_content:
        everything = len(examples)
        if (found := np.isin(card.data.sketch, examples.keys()).mean()) < _MOSTLY_FOUND:
            notes.append(
                f"Only {found:.0%} of the model's training images are here unchanged. If the "
                "others are here but were saved anew, some count as test images, and the accuracy "
                "flatters."
            )
        examples = examples[examples.in_test_part(card.data.moved)]
        notes.append(
            f"Using the test split that training held out: {len(examples):,} "
            f"of {everything:,} images."
        )
    elif seen > 0.9:
        notes.append("This is the model's own training set, so the accuracy flatters it.")
    elif seen > 0.01:
        notes.append(f"About {seen:.0%} of these images are in the model's own training set.")

    known, numbers = (card.data.classes, card.data.numbers) if card.data else (card.labels, None)
    usable = _of_classes(examples, known, numbers) if drop_unknown else examples
    subset = with_classes(with_classes(usable, known, numbers), card.labels, drop_others=True)
    if len(subset) < len(examples):
        notes.append(f"Using the {len(subset):,} images of the model's {len(card.labels)} classes.")
    if not len(subset):
        raise BadInput(f"{examples.source} has no test images of the model's classes")
    if (shape := subset.images.shape[1:])[:2] not in (card.shape[:2], card.preprocessing.size):
        raise BadInput(
            f"{examples.source} has {described(shape)} images, "
            f"but the model takes {described(card.shape)}"
        )
    return subset, notes


def _of_classes(examples: Examples, classes: list[str], numbers: list[int] | None) -> Examples:
    """Without the images of other classes, unless that would leave none."""
    numbers = _numbers_of(classes, numbers)
    if examples.classes is None:
        kept = examples[np.isin(examples.labels, numbers or range(len(classes)))]
    else:
        names = [
            name
            for name in examples.classes
            if index_of(name, classes) >= 0 or name in map(str, numbers or [])
        ]
        kept = _by_name(examples, names, drop_others=True)
    return kept or examples


def numbers_in(examples: Examples) -> list[int] | None:
    """The numbers that the classes go by, in order. None if they have names."""
    if examples.classes is None:
        return [int(number) for number in np.unique(examples.labels)]
    if all(map(_NUMBER.fullmatch, examples.classes)):
        return sorted(map(int, examples.classes))
    return None


def with_classes(
    examples: Examples,
    classes: list[str],
    numbers: list[int] | None = None,
    drop_others: bool = False,
) -> Examples:
    """Number the labels as `classes` does. `numbers` says what the data calls each class."""
    numbers = _numbers_of(classes, numbers)
    own = None if drop_others else numbers_in(examples)
    if own and numbers and set(own) <= set(numbers) and len(set(numbers)) == len(numbers):
        labels = examples.labels
        if examples.classes:
            labels = np.array(list(map(int, examples.classes)))[labels]
        positions = np.array([numbers.index(number) for number in own])
        return replace(examples, labels=positions[np.searchsorted(own, labels)], classes=classes)
    if examples.classes is None:
        # One-hot rows count from 0, whatever the classes are called.
        allowed = numbers if numbers and own != list(range(len(classes))) else range(len(classes))
        if (unknown := ~np.isin(examples.labels, allowed)).any():
            at = unknown.argmax()
            how = quoted(numbers, 200) if numbers else "from 0"
            raise BadInput(
                f"{examples.source}, image {at}: the label {examples.labels[at]} is out of range; "
                f"there are {len(classes)} classes, numbered {how}"
            )
        return replace(examples, classes=classes)
    return _by_name(examples, classes, drop_others)


def _numbers_of(classes: list[str], numbers: list[int] | None) -> list[int] | None:
    """Classes called 1, 2 and 3 are not 0, 1 and 2."""
    if numbers is None and all(map(str.isdecimal, classes)):
        return list(map(int, classes))
    return numbers


def _by_name(examples: Examples, classes: list[str], drop_others: bool) -> Examples:
    assert examples.classes is not None
    if examples.classes == classes:
        return examples
    numbers = np.array(
        [index_of(name, classes, by_number=not drop_others) for name in examples.classes]
    )
    if not drop_others and (numbers < 0).any():
        unknown = [name for name, at in zip(examples.classes, numbers, strict=True) if at < 0]
        raise BadInput(
            f"{examples.source} has classes that the model lacks: {quoted(unknown, 200)}. "
            f"The model's are {quoted(classes, 400)}"
        )
    examples = replace(examples, labels=numbers[examples.labels], classes=classes)
    return examples[examples.labels >= 0] if (numbers < 0).any() else examples


def index_of(name: str, classes: list[str], by_number: bool = True) -> int:
    """Where a class stands, by its name or else by its number; -1 if nowhere."""
    # A folder cannot be called "T-shirt/top", so punctuation is the last thing to be ignored.
    for spell in (str, folded, _letters):
        matches = [at for at, known in enumerate(classes) if spell(known) == spell(name) != ""]
        if len(matches) == 1:
            return matches[0]
    # ImageNet's classes have several names, as in "ram, tup".
    matches = [
        at
        for at, known in enumerate(classes)
        if "," in known and folded(name) in map(folded, known.split(","))
    ]
    if len(matches) == 1 and by_number:
        return matches[0]
    # Where the classes are themselves named by numbers, a number can only be a name.
    if by_number and name.isdecimal() and not any(map(str.isdecimal, classes)):
        return int(name) if int(name) < len(classes) else -1
    return -1


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, folded(name))) if any(map(str.isalpha, name)) else ""


def numbers_for(names: list[str], own: list[int] | None) -> list[int] | None:
    """A name for each number that the data has, such as 1 to 10, names those numbers in order."""
    if not own or set(map(str, own)) == set(names):
        return None
    if own[0] > 0 and own[-1] == len(names):  # counted from 1, perhaps with a class missing
        return list(range(1, len(names) + 1))
    return own if len(own) == len(names) else None


def keyed_for(data: Provenance | None, examples: Examples) -> Examples:
    """With the keys by which this model's data was split."""
    by_bytes = data and data.photo_keys == "bytes"
    return (
        replace(examples, file_keys=examples.byte_keys)
        if by_bytes and examples.byte_keys is not None
        else examples
    )


def sketch(examples: Examples) -> list[int]:
    return [int(key) for key in np.unique(examples.keys())[:SKETCH_SIZE]]


def trained_share(data: Provenance | None, examples: Examples) -> float:
    """Estimate what share of the images the model was trained on."""
    if not data or not data.sketch:
        return 0.0
    keys = evenly_spaced(examples, 100_000).keys()
    # A sketch holds every training key up to its last, so within that range it is a census.
    if len(data.sketch) == SKETCH_SIZE:
        keys = keys[keys <= data.sketch[-1]]
    return float(np.isin(keys, data.sketch).mean()) if len(keys) else 0.0
