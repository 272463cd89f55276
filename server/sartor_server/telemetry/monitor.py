"""Watches what the models see and say. Each run costs a few appends; `flush` does the sums."""

from collections import deque
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from sartor_core.arrays import Integers, Pixels
from sartor_core.card import Card
from sartor_core.drift import drift
from sartor_core.scores import Scores
from sartor_server.telemetry import metrics

_SAMPLE_PER_RUN = 32  # images
_RECENT_RUNS = 64
_FEW_RUNS = 64
_LEAST_SAMPLE = 32
_MOST_UNCOUNTED = 100_000  # probabilities; they are counted while still in the cache


class Model(Protocol):
    name: str
    card: Card


class Monitor:
    def __init__(self) -> None:
        self._runs: dict[Model, list[Scores]] = {}
        self._uncounted = 0
        self._counts: dict[Model, tuple[Integers, Integers]] = {}  # by class, and by confidence
        self._samples: WeakKeyDictionary[Model, deque[bytes]] = WeakKeyDictionary()

    def observe(self, model: Model, images: Pixels, scores: Scores) -> None:
        if self._uncounted > _MOST_UNCOUNTED:
            self._count()
        if not (runs := self._runs.get(model)):
            runs = self._runs[model] = []
            self._samples.setdefault(model, deque(maxlen=_RECENT_RUNS))
        if len(runs) < _RECENT_RUNS:
            self._samples[model].append(images[:: len(images) // _SAMPLE_PER_RUN + 1].tobytes())
        runs.append(scores)
        self._uncounted += scores.probabilities.size

    def flush(self, calls: int, held_bytes: int) -> None:
        self._count()
        while self._counts:
            model, (by_class, by_tenth) = self._counts.popitem()
            metrics.IMAGES.labels(model.name).inc(int(by_class.sum()))
            for label, count in zip(model.card.labels, by_class.tolist(), strict=True):
                metrics.PREDICTIONS.labels(model.name, label).inc(count)
            for tenth, count in enumerate(by_tenth.tolist()):
                metrics.CONFIDENCE.labels(model.name, f"0.{tenth}").inc(count)
        metrics.flush_requests()
        metrics.CALLS.set(calls)
        metrics.QUEUED.set(held_bytes)
        for model, sample in list(self._samples.items()):
            images = np.frombuffer(b"".join(sample), np.uint8).reshape(-1, *model.card.shape)
            if len(images) >= _LEAST_SAMPLE:
                metrics.DRIFT.labels(model.name).set(drift(model.card.input_statistics, images))
                sample.clear()

    def _count(self) -> None:
        counted, self._runs, self._uncounted = self._runs, {}, 0
        for model, runs in counted.items():
            metrics.observe_all(metrics.BATCH_SIZE, [len(it.probabilities) for it in runs])
            if model.card.marks_unfamiliar:
                marks = [marked for it in runs if (marked := it.unfamiliar) is not None]
                metrics.UNFAMILIAR.labels(model.name).inc(int(np.concatenate(marks).sum()))
            if len(runs) > _FEW_RUNS:  # then one search for the labels is quicker than many
                runs = [Scores(np.concatenate([it.probabilities for it in runs]))]
            label_ids, confidences = zip(*(scores.best() for scores in runs), strict=True)
            by_class, by_tenth = self._counts.setdefault(model, _no_counts(model))
            by_class += np.bincount(np.concatenate(label_ids), minlength=len(by_class))
            tenths = (np.concatenate(confidences) * 9.99999).astype(np.uint8)
            by_tenth += np.bincount(tenths, minlength=10)[:10]


def _no_counts(model: Model) -> tuple[Integers, Integers]:
    return np.zeros(len(model.card.labels), int), np.zeros(10, int)
