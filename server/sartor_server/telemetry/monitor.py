"""Watches what the models see and say. Each run costs a few appends; `flush` does the sums."""

from weakref import WeakKeyDictionary

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.drift import Answers
from sartor_core.scores import UNFAMILIAR_DISTANCE, Scores
from sartor_server.telemetry import metrics
from sartor_server.telemetry.drift import RECENT_RUNS, RecentTraffic
from sartor_server.telemetry.metrics import Model

_FEW_RUNS = 64
_MOST_UNCOUNTED = 100_000  # probabilities; they are counted while still in the cache


class _Tally:
    def __init__(self, classes: int) -> None:
        self.by_class, self.by_tenth = np.zeros(classes, int), np.zeros(10, int)
        self.confidence, self.unfamiliar, self.distance = 0.0, 0, 0.0

    def add(self, runs: list[Scores]) -> None:
        if runs[0].distances is not None:
            distances = np.concatenate([it.distances for it in runs if it.distances is not None])
            self.unfamiliar += int(np.sum(distances > UNFAMILIAR_DISTANCE))
            self.distance += float(distances.sum())
        if len(runs) > _FEW_RUNS:  # then one search for the labels is quicker than many
            runs = [Scores(np.concatenate([it.probabilities for it in runs]))]
        label_ids, confidences = map(np.concatenate, zip(*(it.best() for it in runs), strict=True))
        self.by_class += np.bincount(label_ids, minlength=len(self.by_class))
        self.by_tenth += np.bincount((confidences * 9.99999).astype(np.uint8), minlength=10)[:10]
        self.confidence += float(confidences.sum())


class Monitor:
    def __init__(self) -> None:
        self._runs: dict[Model, list[Scores]] = {}
        self._uncounted = 0
        self._tallies: dict[Model, _Tally] = {}
        self._recent: WeakKeyDictionary[Model, RecentTraffic] = WeakKeyDictionary()

    def observe(self, model: Model, images: Pixels, scores: Scores) -> None:
        if self._uncounted > _MOST_UNCOUNTED:
            self._count()
        if not (runs := self._runs.get(model)):
            runs = self._runs[model] = []
            if model not in self._recent:
                self._recent[model] = RecentTraffic()
        if len(runs) < RECENT_RUNS:
            self._recent[model].sample(images)
        runs.append(scores)
        self._uncounted += scores.probabilities.size

    def flush(self, calls: int, held_bytes: int) -> None:
        self._count()
        while self._tallies:
            model, tally = self._tallies.popitem()
            version = model.name, model.version
            metrics.IMAGES.labels(*version).inc(int(tally.by_class.sum()))
            if model.card.marks_unfamiliar:
                metrics.UNFAMILIAR.labels(*version).inc(tally.unfamiliar)
            for label, count in zip(model.card.labels, tally.by_class.tolist(), strict=True):
                metrics.PREDICTIONS.labels(*version, label).inc(count)
            for tenth, count in enumerate(tally.by_tenth.tolist()):
                metrics.CONFIDENCE.labels(*version, f"0.{tenth}").inc(count)
            self._recent[model].update(
                model, Answers(tally.by_class, tally.confidence, tally.unfamiliar, tally.distance)
            )
        metrics.flush_requests()
        metrics.CALLS.set(calls)
        metrics.QUEUED.set(held_bytes)

    def _count(self) -> None:
        counted, self._runs, self._uncounted = self._runs, {}, 0
        for model, runs in counted.items():
            metrics.observe_all(metrics.BATCH_SIZE, [len(it.probabilities) for it in runs])
            self._tallies.setdefault(model, _Tally(len(model.card.labels))).add(runs)
