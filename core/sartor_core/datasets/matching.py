"""Fits a data set to a model: its classes, its size, and the images it has not seen."""

import unicodedata
from dataclasses import replace

import numpy as np

from sartor_core import datasets
from sartor_core.card import Card, Provenance
from sartor_core.datasets.examples import Examples
from sartor_core.errors import BadInput
from sartor_core.text import dimensions, quoted

SKETCH_SIZE = 512
_STRAY_SHARE = 0.05  # a few shared images do not make a data set the model's own


def examples_for(card: Card, data: str) -> tuple[Examples, list[str]]:
    """The images on which to judge a model, and notes on how they were chosen."""
    examples, notes = datasets.load(data, "test", card.form), []
    seen = trained_share(card.data, examples)
    if seen > _STRAY_SHARE and examples.undivided and card.data and card.data.split_by_content:
        everything = len(examples)
        examples = examples.split_by_content()[1]
        notes.append(
            f"Using the test split that training held out: {len(examples):,} "
            f"of {everything:,} images."
        )
    elif seen > 0.9:
        notes.append("This is the model's own training set, so the accuracy flatters it.")
    elif seen > 0.01:
        notes.append(f"About {seen:.0%} of these images are in the model's own training set.")

    known = card.data.classes if card.data else card.labels
    subset = with_classes(with_classes(examples, known), card.labels, drop_others=True)
    if len(subset) < len(examples):
        notes.append(f"Using the {len(subset):,} images of the model's {len(card.labels)} classes.")
    if not len(subset):
        raise BadInput(f"{examples.source} has no test images of the model's classes")
    if (size := subset.images.shape[1:]) not in (card.size, card.form.size):
        raise BadInput(
            f"{examples.source} has {dimensions(size)} images, "
            f"but the model takes {dimensions(card.size)}"
        )
    return replace(subset, images=card.resized(subset.images)), notes


def with_classes(examples: Examples, classes: list[str], drop_others: bool = False) -> Examples:
    """Number the labels as `classes` does. Names match by name, and bare numbers by index."""
    if examples.classes is None and all(map(str.isdecimal, classes)):
        # Classes that are called 1, 2 and 3 are matched by those names, not as 0, 1 and 2.
        values = np.unique(examples.labels)
        if set(names := list(map(str, values))) <= set(classes):
            examples = replace(examples, labels=values.searchsorted(examples.labels), classes=names)
    if examples.classes is None:
        if (beyond := examples.labels >= len(classes)).any():
            at = beyond.argmax()
            raise BadInput(
                f"{examples.source}, image {at}: the label {examples.labels[at]} is out of range; "
                f"there are {len(classes)} classes, numbered from 0"
            )
        return replace(examples, classes=classes)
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
    # Where the classes are themselves named by numbers, a number can only be a name.
    if by_number and name.isdecimal() and not any(map(str.isdecimal, classes)):
        return int(name) if int(name) < len(classes) else -1
    return -1


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, folded(name))) if any(map(str.isalpha, name)) else ""


def sketch(examples: Examples) -> list[int]:
    return [int(key) for key in np.unique(examples.keys())[:SKETCH_SIZE]]


def trained_share(data: Provenance | None, examples: Examples) -> float:
    """Estimate what share of the images the model was trained on."""
    if not data or not data.sketch:
        return 0.0
    keys = examples[:: max(1, len(examples) // 100_000)].keys()
    # A sketch holds every training key up to its last, so within that range it is a census.
    if len(data.sketch) == SKETCH_SIZE:
        keys = keys[keys <= data.sketch[-1]]
    return float(np.isin(keys, data.sketch).mean()) if len(keys) else 0.0
