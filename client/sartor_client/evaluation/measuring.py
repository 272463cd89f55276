"""Measures a model on labelled images, over the wire or in this process."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Protocol, Unpack

import numpy as np

from sartor_client.evaluation.diagnosis import diagnose
from sartor_client.evaluation.result import Evaluation, Guard
from sartor_client.inputs import Options, Source
from sartor_client.results import Listing, ModelInfo, Predictions
from sartor_core.datasets import Data, as_data
from sartor_core.datasets.matching import examples_for
from sartor_core.errors import BadInput, BadModel, ModelChanged
from sartor_core.inference.answers import FLAGS
from sartor_core.progress import remark, track
from sartor_core.statistics.metrics import Outcomes


class Classifier(Protocol):
    """What is needed of a client or a local model."""

    @property
    def resent(self) -> int: ...
    def models(self, *, loaded_only: bool) -> Listing: ...
    def stream(
        self, source: Source, *, batch_size: int, **options: Unpack[Options]
    ) -> Iterator[Predictions]: ...


def evaluate(
    client: Classifier,
    name: str,
    version: int,
    data: Data | None,
    batch: int,
    drop_unknown: bool = False,
) -> Evaluation:
    """Every image is answered once, by one model. Anything less raises an error."""
    listing = partial(client.models, loaded_only=not version)
    try:
        return _evaluate(client, listing().find(name, version), data, batch, drop_unknown)
    except ModelChanged:
        remark("The model was replaced during the run. Starting again.")
        return _evaluate(client, listing().find(name, version), data, batch, drop_unknown)


def default_data(model: ModelInfo) -> Data:
    if not (model.card.data and model.card.data.built_in):
        raise BadInput(f"{model.ref.name} does not come from a built-in data set; give --data")
    return as_data(model.card.data.name)


def _evaluate(
    client: Classifier, model: ModelInfo, data: Data | None, batch: int, drop_unknown: bool
) -> Evaluation:
    data = default_data(model) if data is None else data
    examples, notes = examples_for(model.card, data, drop_unknown)
    outcomes = Outcomes.awaiting(examples.labels, len(model.card.labels))
    guarded, guard = model.card.rule.guarded if model.card.rule else None, None
    if guarded is not None:
        likeliest = Outcomes.awaiting(examples.labels, outcomes.classes)
        guard = Guard(likeliest, np.zeros(len(examples), np.float32))
    latencies, done, resent, started = [], 0, client.resent, time.perf_counter()
    flags = {name: np.zeros(len(examples), bool) for name in FLAGS}
    ask = partial(client.stream, batch_size=batch, model=model.ref.name, digest=model.ref.digest)
    with track(f"Evaluating {model.ref}", len(examples)) as show:
        for part in ask([examples.images]):
            outcomes.record(done, part.probabilities, part.label_ids)
            if guard:
                guard.likeliest.record(done, part.probabilities, part.probabilities.argmax(axis=1))
                guard.scores[done : done + len(part)] = part.probabilities[:, guarded]
            for name, flag in part.answers.flags.items():
                flags[name][done : done + len(part)] = flag
            latencies.append(part.seconds)
            show(done := done + len(part))
    seconds, resent = time.perf_counter() - started, client.resent - resent
    if not np.isfinite(outcomes.confidence).all():
        raise BadModel(f"{model.ref} answers NaN for some of these images")
    notes += diagnose(ask, model.card, examples, outcomes, rate=len(examples) / seconds)
    return Evaluation(model, examples, outcomes, seconds, flags, latencies, resent, notes, guard)
