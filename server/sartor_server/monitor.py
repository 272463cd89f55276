"""Watches what the models see and say. Each run costs a few appends; `flush` does the sums."""

from collections import deque
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from sartor_core.arrays import Floats, Integers, Pixels
from sartor_core.drift import drift
from sartor_server import metrics
from sartor_server.admission import Admission
from sartor_server.batching import Scores
from sartor_server.loading import Model

_SAMPLE_PER_RUN = 32  # images
_RECENT_RUNS = 64
_LEAST_SAMPLE = 32
_MOST_UNFLUSHED = 200_000  # images


@dataclass
class _Tally:
    label_ids: list[Integers] = field(default_factory=list)
    confidences: list[Floats] = field(default_factory=list)


class Monitor:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._tallies: dict[Model, _Tally] = {}
        self._unflushed = 0
        self._samples: WeakKeyDictionary[Model, deque[bytes]] = WeakKeyDictionary()

    def observe(self, model: Model, images: Pixels, scores: Scores) -> None:
        if not (tally := self._tallies.get(model)):
            tally = self._tallies[model] = _Tally()
            self._samples.setdefault(model, deque(maxlen=_RECENT_RUNS))
        tally.label_ids.append(scores.label_ids)
        tally.confidences.append(scores.confidences)
        self._samples[model].append(images[:: len(images) // _SAMPLE_PER_RUN + 1].tobytes())
        metrics.BATCH_SIZE.observe(len(images))
        self._unflushed += len(images)
        if self._unflushed > _MOST_UNFLUSHED:
            self._count()

    def flush(self) -> None:
        self._count()
        metrics.CALLS.set(self._admission.calls)
        metrics.QUEUED.set(self._admission.bytes)
        for model, sample in list(self._samples.items()):
            images = np.frombuffer(b"".join(sample), np.uint8).reshape(-1, *model.card.size)
            if len(images) >= _LEAST_SAMPLE:
                metrics.DRIFT.labels(model.name).set(drift(model.card.input_statistics, images))
                sample.clear()

    def _count(self) -> None:
        tallies, self._tallies, self._unflushed = self._tallies, {}, 0
        for model, tally in tallies.items():
            by_class = np.bincount(np.concatenate(tally.label_ids))
            metrics.IMAGES.labels(model.name).inc(int(by_class.sum()))
            for label, count in zip(model.card.labels, by_class.tolist(), strict=False):
                metrics.PREDICTIONS.labels(model.name, label).inc(count)
            tenths = (np.concatenate(tally.confidences) * 10).astype(np.uint8).clip(max=9)
            for tenth, count in enumerate(np.bincount(tenths).tolist()):
                metrics.CONFIDENCE.labels(model.name, f"0.{tenth}").inc(count)
