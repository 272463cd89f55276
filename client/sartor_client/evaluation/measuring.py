"""Measures a model on labelled images, over the wire or in this process."""

import time
from collections.abc import Iterable

import numpy as np

from sartor_client.classifier import Classifier
from sartor_client.evaluation.diagnosis import diagnose
from sartor_client.evaluation.result import Evaluation
from sartor_client.results import ModelInfo
from sartor_core.arrays import Images, Pixels
from sartor_core.datasets import Data, Given, as_data
from sartor_core.datasets.matching import examples_for
from sartor_core.errors import BadInput, BadModel, ModelChanged
from sartor_core.metrics import Outcomes
from sartor_core.terminal import progress, say

_PHOTOS = 6  # decoded at a time


def evaluate(
    client: Classifier, name: str, version: int, given: Given | None, batch: int
) -> Evaluation:
    """Every image is answered once, by one model. Anything less raises an error."""
    data = None if given is None else as_data(given)
    model = client.models(loaded_only=not version).find(name, version)
    try:
        return _evaluate(client, model, data, batch)
    except ModelChanged:
        say("The model was replaced during the run. Starting again.")
        return _evaluate(
            client, client.models(loaded_only=not version).find(name, version), data, batch
        )


def default_data(model: ModelInfo) -> str:
    if not (model.card.data and model.card.data.built_in):
        raise BadInput(f"{model.ref.name} does not come from a built-in data set; give --data")
    return model.card.data.name


def _evaluate(client: Classifier, model: ModelInfo, data: Data | None, batch: int) -> Evaluation:
    examples, notes = examples_for(model.card, default_data(model) if data is None else data)
    outcomes = Outcomes.awaiting(examples.labels, len(model.card.labels))
    latencies, done, resent, started = [], 0, client.resent, time.perf_counter()
    unfamiliar = np.zeros(len(examples), bool)
    with progress(f"Evaluating {model.ref}", len(examples)) as show:
        for answers in client.stream(
            _in_parts(examples.images),
            batch_size=batch,
            model=model.ref.name,
            digest=model.ref.digest,
        ):
            outcomes.record(done, answers.probabilities)
            unfamiliar[done : done + len(answers)] = answers.unfamiliar
            latencies.append(answers.seconds)
            show(done := done + len(answers))
    seconds = time.perf_counter() - started
    if not np.isfinite(outcomes.confidence).all():
        raise BadModel(f"{model.ref} answers NaN for some of these images")
    notes += diagnose(client, model, examples, outcomes)
    resent = client.resent - resent
    return Evaluation(model, examples, outcomes, seconds, unfamiliar, latencies, resent, notes)


def _in_parts(images: Images) -> Iterable[Pixels]:
    if isinstance(images, np.ndarray):
        return [images]
    return (np.asarray(images[at : at + _PHOTOS]) for at in range(0, len(images), _PHOTOS))
