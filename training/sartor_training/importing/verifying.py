"""Fills an imported model's card from a data set: its classes, its form and its figures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sartor_core import datasets
from sartor_core.arrays import Floats
from sartor_core.card import Card, Provenance
from sartor_core.cpus import usable_cpus
from sartor_core.datasets import Examples
from sartor_core.datasets.matching import fitted_to, folded, numbers_for, numbers_in
from sartor_core.errors import BadInput
from sartor_core.form import Framing, ImageForm, is_photo
from sartor_core.imaging.describe import describe
from sartor_core.metrics import Outcomes
from sartor_core.runtime import Session
from sartor_core.text import quoted, shortened
from sartor_training.fitting import calibration
from sartor_training.importing.choices import Choices
from sartor_training.importing.wrapping import SMALLEST_PROBABILITY

_FOLDS = 5


@dataclass(frozen=True)
class Trial:
    """The model on the data, under one guess at its class order and its framing."""

    card: Card
    test: Examples  # at the size of the card's form
    outcomes: Outcomes
    logits: Floats
    notes: list[str]


def best_trial(
    card: Card, graph: bytes, data: str, choices: Choices, is_named: bool, file_names_classes: bool
) -> Trial:
    """`graph` returns the model's own scores. The classes may have names, even from its file."""
    session, trials, faults = Session(graph, usable_cpus() if is_photo(card.shape) else 1), [], []
    for form, examples in _readings(card, data, choices):
        for labels in _orders(card.labels, examples, is_named):
            numbers = numbers_for(labels, numbers_in(examples)) if choices.labels else None
            provenance = Provenance(
                Path(data).name,
                built_in=data in datasets.BUILT_IN,
                fingerprint=examples.fingerprint(),
                classes=labels,
                photo_keys="pixels",
                numbers=(card.data and card.data.numbers) or numbers,
            )
            candidate = replace(card, labels=labels, form=form, data=provenance)
            try:
                trials.append(_tried(candidate, session, examples))
            except BadInput as error:
                faults.append(error)
    if not trials:
        raise faults[0]
    best = max(trials, key=lambda trial: trial.outcomes.accuracy)
    if (order := best.outcomes.better_order()) is not None:
        if file_names_classes:
            raise BadInput(
                f"the model gets {best.outcomes.accuracy:.1%} right, but far more with its classes "
                f"in another order. Its file calls them {quoted(best.card.labels, 300)}; label "
                "the data with those names"
            )
        names = ",".join(best.card.labels[at] for at in order)
        accuracy = np.mean(order[best.outcomes.predicted] == best.outcomes.truth)
        raise BadInput(
            f"the model gets {best.outcomes.accuracy:.1%} right, but {accuracy:.1%} with its "
            f"classes in another order. If that is theirs, give "
            f"--labels '{shortened(names, 20_000)}'"
        )
    return best


def calibrated(trial: Trial) -> tuple[float, Floats]:
    """The temperature, and the answers as they are under one fitted to the other images."""
    logits, labels = trial.logits, trial.test.labels
    if len(labels) < 2 * _FOLDS:
        return 1.0, calibration.softmax(logits)
    answers = np.empty_like(logits)
    for left_out in calibration.folds(labels, _FOLDS):
        temperature = calibration.best_temperature(logits[~left_out], labels[~left_out])
        answers[left_out] = calibration.softmax(logits[left_out] / temperature)
    return calibration.best_temperature(logits, labels), answers


def _tried(card: Card, session: Session, examples: Examples) -> Trial:
    test, notes = fitted_to(card, examples)
    logits = session.run(card.resized(test.images))
    if card.recipe["output"] == "probabilities":
        logits = np.log(logits.clip(min=SMALLEST_PROBABILITY))
    return Trial(card, test, Outcomes.of(test.labels, calibration.softmax(logits)), logits, notes)


def _readings(card: Card, data: str, choices: Choices) -> Iterator[tuple[ImageForm, Examples]]:
    """Small images show their own form. For photos, each framing that is open has to be tried."""
    if card.form.scaling:
        yield card.form, datasets.load(data, "test", card.form)
        return
    framings: list[Framing] = ["subject"] if choices.fill else ["full", "subject"]
    for framing in [choices.framing] if choices.framing else framings:
        photo_form = replace(card.form, framing=framing)
        examples = datasets.load(data, "test", photo_form=photo_form, colour=False)
        if examples.from_photos:
            yield photo_form, examples
            continue
        transposed = examples.transposed if choices.transposed is None else choices.transposed
        form = examples.form or describe(examples.pixels, transposed)
        if not examples.form and form.shape != card.shape:
            form = card.form  # so that the sizes are reported as a mismatch
        yield (
            replace(form, fill=choices.fill or form.fill, framing=choices.framing or form.framing),
            examples,
        )
        return


def _orders(labels: list[str], examples: Examples, is_named: bool) -> Iterator[list[str]]:
    """The orders in which training tools number a data set's classes."""
    names = examples.classes or list(map(str, numbers_in(examples) or []))
    if is_named or len(names) != len(labels):
        yield labels
    elif examples.source in datasets.BUILT_IN or not examples.classes:
        yield names
    else:
        by_number = sorted(names, key=int) if all(map(str.isdecimal, names)) else names
        orders = by_number, sorted(names), sorted(names, key=folded)
        yield from map(list, dict.fromkeys(map(tuple, orders)))
