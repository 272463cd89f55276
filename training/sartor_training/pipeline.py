"""One training run, for every kind of model: fit, calibrate, export and check."""

import base64
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from sartor_core.cpus import usable_cpus
from sartor_core.datasets.groups import independent_count
from sartor_core.imaging.formats import as_file
from sartor_core.imaging.preprocessing import channels_in
from sartor_core.inference.answers import DISTANCES, Answers
from sartor_core.model.card import Card
from sartor_core.model.rule import Rule
from sartor_core.statistics.drift import input_statistics
from sartor_core.statistics.promises import Figures, described
from sartor_training.cautions import cautions
from sartor_training.estimator import Estimator
from sartor_training.export import writing
from sartor_training.export.file_check import with_working_preprocessing
from sartor_training.fitting.deciding import Evidence, Promises, fit_rule
from sartor_training.fitting.loop import Trainable
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.validation import Validation
from sartor_training.splits import Splits

_SAMPLES = 5
_FOR_A_RULE = 200  # independent held-out images; with fewer, cross-validation adds to them
_DONORS = 10  # the fewest images that a probe may be mixed from


class Run(NamedTuple):
    estimator: Estimator
    data: Splits
    card: Card
    content: bytes  # of the model file
    test_answers: Answers
    promised: Figures  # how its rule did on the test images


def recipe_for(kind: type[Trainable], images: int, recipe: str = "fast", **chosen: Any) -> Recipe:
    """The model's recipe, with each setting that the user chose in place of the default."""
    usual = kind.default_recipe.stretched_for(images, kind.least_steps)
    is_textbook = recipe == "textbook" and kind.least_steps  # templates take no steps
    return replace(usual.as_textbook() if is_textbook else usual, **chosen)


def train(
    estimator: Estimator,
    data: Splits,
    promises: Promises = Promises(),  # noqa: B008
    use_all: bool = False,
    **settings: Any,
) -> Run:
    guarded, groups = promises.guarded(data.labels), data.held_out.group_ids
    evidence = groups if guarded is None else groups[data.held_out.labels == guarded]
    if promises and independent_count(evidence) < _FOR_A_RULE:
        data = replace(data, cross_validates=True)
    usual = torch.get_num_threads()
    torch.set_num_threads(min(usable_cpus(), usual) if estimator.kind.threaded else 1)
    try:
        validation = estimator.fit(data, recipe_for(estimator.kind, len(data.training), **settings))
        rule = _rule_for(promises, data.labels, validation) if promises else None
        graph, answers, facts, tolerance = estimator.export(data, validation.temperature)
        answers = answers.decided_by(rule)
        data.notes.say(*cautions(data, validation, answers))
        if use_all:
            data = data.all_for_training()
            data.notes.say(
                f"Fitting again on all {len(data.training):,} images. The figures are those of the "
                "first fit, as no image is left to measure the second on."
            )
            estimator.refit(data.training)
            graph = estimator.export(data, validation.temperature).graph
    finally:
        torch.set_num_threads(usual)
    model, shape = estimator.model, data.training.images.shape[1:]
    card = Card(
        model=estimator.name,
        labels=data.labels,
        height=shape[0],
        width=shape[1],
        channels=channels_in(shape),
        preprocessing=data.preprocessing,
        data=data.provenance,
        recipe={**asdict(model.recipe), "temperature": round(validation.temperature, 5), **facts},
        metrics={"parameters": model.parameter_count()},
        input_statistics=input_statistics(data.training.images),
        marks_unfamiliar=DISTANCES in answers.extras,
        probe_tolerance=tolerance,
        rule=rule,
        samples=_samples(data) if data.provenance.built_in else {},
    )
    card = writing.tested(card, data.test, answers)
    data.notes.say(*described(promised := writing.promised(card, data.test, answers)))
    card = with_working_preprocessing(card, graph, data.originals)
    content = writing.sealed(
        graph, card, data.training.images if len(data.held_out) < _DONORS else data.held_out.images
    )
    return Run(estimator, data, card, content, answers, promised)


def _rule_for(promises: Promises, classes: list[str], found: Validation) -> Rule:
    evidence = Evidence(found.probabilities, found.labels, found.groups).where(found.fair)
    is_held_out = evidence.groups < 0
    return fit_rule(
        promises, classes, evidence, evidence.where(is_held_out) if is_held_out.any() else None
    )


def _samples(data: Splits) -> dict[str, str]:
    """The first held-out image of each of a few classes."""
    labels, firsts = np.unique(data.originals.labels, return_index=True)
    step = -(-len(labels) // _SAMPLES)
    return {
        data.labels[label]: base64.b64encode(as_file(data.originals.images[at])).decode()
        for label, at in zip(labels[::-step][::-1], firsts[::-step][::-1], strict=True)
    }
