"""Divides a data set into what a model learns from, is calibrated on and is tested on."""

from dataclasses import dataclass, replace

import numpy as np

from sartor_core import datasets
from sartor_core.card import Provenance
from sartor_core.datasets import Examples
from sartor_core.datasets.matching import folded, index_of, sketch, with_classes
from sartor_core.errors import BadInput
from sartor_core.form import Framing, ImageForm, describe
from sartor_core.limits import MAX_CLASSES
from sartor_core.text import dimensions, quoted

_MOST_HELD_OUT = 3000
_LEAST_HELD_OUT = 10


@dataclass(frozen=True)
class Splits:
    training: Examples
    held_out: Examples
    test: Examples
    labels: list[str]
    form: ImageForm
    provenance: Provenance
    notes: list[str]


def prepare(
    data: str,
    name: str,
    labels: list[str] | None = None,
    subset: list[str] | None = None,
    side: int | None = None,
    framing: Framing = "subject",
) -> Splits:
    """`labels` names numbered classes, `subset` picks some, and `side` resizes the images."""
    photo_form = ImageForm(side or 28, side or 28, framing=framing)
    training, notes = datasets.load(data, "train", photo_form=photo_form), []
    form, by_content = training.form or describe(training.images), training.undivided
    if by_content:
        everything = training
        training, test = everything.split_by_content()
        notes.append(f"There is no test split, so {len(test):,} images are held out as one.")
    else:
        everything, test = training, datasets.load(data, "test", form)
    if test.images.shape[1:] != form.size:
        raise BadInput(
            f"{test.source} has {dimensions(test.images.shape[1:])} images, "
            f"but the training images are {dimensions(form.size)}"
        )

    found = _class_names(everything, test)
    if labels and len(labels) < len(found):
        raise BadInput(
            f"--labels must name every class, in order from number 0. It has {len(labels)} names, "
            f"and {data} has the classes {quoted(found, 200)}"
        )
    classes = _distinct(labels or found)
    kept = _distinct([_chosen(entry, classes) for entry in subset]) if subset else classes
    built_in = data in datasets.BUILT_IN
    provenance = Provenance(
        name, built_in, training.fingerprint(), classes, sketch(training), by_content
    )
    training, test = (_fitted(part, classes, kept, side) for part in (training, test))
    if len(np.unique(training.labels)) < 2 or not len(test):
        raise BadInput(
            f"{data} leaves {len(training)} training and {len(test)} test images; "
            "add images, so that there are some to test on and two classes to train on"
        )

    count = min(len(training) // 8, _MOST_HELD_OUT)
    if data == "glyphs":
        notes.append("The glyphs are both the training and the test set.")
    if count < _LEAST_HELD_OUT:
        count = 0
        notes.append("The data set is too small for a hold-out, so there is no calibration.")
    held = np.random.default_rng(0).permutation(len(training)) < count
    return Splits(training[~held], training[held], test, kept, form, provenance, notes)


def _class_names(training: Examples, test: Examples) -> list[str]:
    if training.classes is None:
        highest = max(part.labels.max(initial=0) for part in (training, test))
        return [str(number) for number in range(highest + 1)]
    if all(map(str.isdecimal, training.classes)):
        return sorted(training.classes, key=int)
    return training.classes


def _distinct(names: list[str]) -> list[str]:
    if not 2 <= len(set(names)) == len(names) <= MAX_CLASSES or "" in map(folded, names):
        raise BadInput(f"expected 2 to {MAX_CLASSES} different classes, not {quoted(names, 200)}")
    return names


def _chosen(entry: str, classes: list[str]) -> str:
    if (at := index_of(entry, classes)) < 0:
        raise BadInput(f"--classes: {quoted(entry)} is not one of {quoted(classes, 400)}")
    return classes[at]


def _fitted(examples: Examples, classes: list[str], kept: list[str], side: int | None) -> Examples:
    examples = with_classes(with_classes(examples, classes), kept, drop_others=True)
    if side and examples.images.shape[1:] != (side, side):
        from sartor_core.imaging.resize import resize

        return replace(examples, images=resize(examples.images, (side, side)))
    return examples
