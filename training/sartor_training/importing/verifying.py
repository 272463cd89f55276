"""Fills an imported model's card from a data set: its classes, its form and its figures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sartor_core import datasets
from sartor_core.arrays import Flags, Floats
from sartor_core.cpus import usable_cpus
from sartor_core.datasets import Data, Examples
from sartor_core.datasets.groups import copies
from sartor_core.datasets.matching import fitted_to, folded, numbers_for, numbers_in
from sartor_core.errors import BadInput
from sartor_core.imaging.describe import describe
from sartor_core.imaging.preprocessing import Framing, Preprocessing
from sartor_core.inference.answers import Answers
from sartor_core.inference.runner import answers_from
from sartor_core.inference.session import Session
from sartor_core.model.card import Card, Provenance
from sartor_core.model.rule import Rule
from sartor_core.statistics.metrics import Difference, Outcomes
from sartor_core.text import quoted, shortened
from sartor_training.fitting import validation
from sartor_training.fitting.deciding import Evidence, fit_rule
from sartor_training.importing.choices import Choices
from sartor_training.importing.wrapping import SMALLEST_PROBABILITY


class Guess(NamedTuple):
    """One way to feed the model."""

    choices: Choices
    card: Card
    graph: bytes  # returns the model's own scores


@dataclass(frozen=True)
class Trial:
    """The model on the data, under one guess at its class order and its input."""

    choices: Choices
    card: Card
    test: Examples  # at the size of the card's form
    outcomes: Outcomes
    logits: Floats
    notes: list[str]


def best_trial(guesses: Iterable[Guess], data: Data, file_names_classes: bool) -> Trial:
    """The first guess is the default."""
    trials = [_best_reading(guess, data, file_names_classes) for guess in guesses]
    best = max(trials, key=_accuracy)
    # Swapping the channels of a model that takes RGB would be no harmless slip of chance.
    usual = max(
        (trial for trial in trials if trial.choices.bgr == trials[0].choices.bgr), key=_accuracy
    )
    if Difference.between(usual.outcomes.right, best.outcomes.right).verdict != "better":
        best = usual
    if len(trials) > 1:
        figures = "; ".join(f"{_flags(trial.choices)}: {_accuracy(trial):.1%}" for trial in trials)
        best = replace(best, notes=[f"Tried {figures}. Chose {_flags(best.choices)}.", *best.notes])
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


def _accuracy(trial: Trial) -> float:
    return trial.outcomes.accuracy


def _flags(choices: Choices) -> str:
    order = "--bgr" if choices.bgr else "--rgb"
    return f"{order} --framing {choices.framing}" if choices.framing else order


def _best_reading(guess: Guess, data: Data, file_names_classes: bool) -> Trial:
    choices, card, graph = guess
    session, trials, faults = Session(graph, usable_cpus()), [], []
    for preprocessing, examples in _readings(card, data, choices):
        for labels in _orders(card.labels, examples, bool(choices.labels) or file_names_classes):
            numbers = numbers_for(labels, numbers_in(examples)) if choices.labels else None
            provenance = Provenance(
                Path(str(data)).name,
                built_in=datasets.is_built_in(data),
                fingerprint=examples.fingerprint(),
                classes=labels,
                photo_keys="pixels",
                numbers=(card.data and card.data.numbers) or numbers,
            )
            candidate = replace(card, labels=labels, preprocessing=preprocessing, data=provenance)
            try:
                trials.append(_tried(choices, candidate, session, examples))
            except BadInput as error:
                faults.append(error)
    if not trials:
        raise faults[0]
    return max(trials, key=_accuracy)


def calibrated(trial: Trial) -> tuple[float, Answers]:
    """The temperature, and the answers as they are under one fitted to the other images."""
    logits, labels = trial.logits, trial.test.labels
    if len(np.unique(trial.test.group_ids)) < 2 * validation.FOLDS:
        return 1.0, answers_from([validation.softmax(logits)])

    def answer(left_out: Flags) -> Floats:
        temperature = validation.best_temperature(logits[~left_out], labels[~left_out])
        return validation.softmax(logits[left_out] / temperature)

    answers = answers_from([validation.out_of_fold(trial.test, answer)])
    return validation.best_temperature(logits, labels), answers


def decided(trial: Trial, temperature: float, answers: Answers) -> tuple[Rule, Answers]:
    """The rule, and the answers as they are under one fitted to the other images."""
    test, probabilities = trial.test, answers.probabilities
    fit = partial(fit_rule, trial.choices.promises, trial.card.labels)
    evidence = Evidence(probabilities, test.labels, test.group_ids)
    rule = fit(evidence._replace(probabilities=validation.softmax(trial.logits / temperature)))

    def decide(out: Flags) -> Floats:
        others = fit(evidence.where(~out), strictly=False)
        return np.stack(others.decide(probabilities[out]), axis=1)

    labels, confidences, uncertain = validation.out_of_fold(test, decide).T
    return rule, Answers(
        probabilities, {"uncertain": uncertain > 0}, {}, 0, (labels.astype("<i4"), confidences)
    )


def _tried(choices: Choices, card: Card, session: Session, examples: Examples) -> Trial:
    test, notes = fitted_to(card, examples)
    if test.source not in datasets.BUILT_IN:
        test = replace(test, groups=copies(test))
    logits = session.run(card.resized(test.images))
    if card.recipe["output"] == "probabilities":
        logits = np.log(logits.clip(min=SMALLEST_PROBABILITY))
    outcomes = Outcomes.of(test.labels, validation.softmax(logits))
    return Trial(choices, card, test, outcomes, logits, notes)


def _readings(card: Card, data: Data, choices: Choices) -> Iterator[tuple[Preprocessing, Examples]]:
    """Small images show their own form. For photos, each framing that is open has to be tried."""
    if card.preprocessing.scaling:
        yield card.preprocessing, datasets.load(data, "test", card.preprocessing)
        return
    framings: list[Framing] = ["subject"] if choices.fill else ["full", "subject"]
    for framing in [choices.framing] if choices.framing else framings:
        for_photos = replace(card.preprocessing, framing=framing)
        examples = datasets.load(data, "test", for_photos=for_photos, colour=False)
        if examples.from_photos:
            yield for_photos, examples
            continue
        transposed = examples.transposed if choices.transposed is None else choices.transposed
        preprocessing = examples.preprocessing or describe(examples.pixels, transposed)
        if not examples.preprocessing and preprocessing.shape != card.shape:
            preprocessing = card.preprocessing  # so that the sizes are reported as a mismatch
        yield (
            replace(
                preprocessing,
                fill=choices.fill or preprocessing.fill,
                framing=choices.framing or preprocessing.framing,
            ),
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
