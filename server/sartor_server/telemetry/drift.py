"""Keeps one model's recent traffic, and sets its drift gauges from that."""

from collections import deque

import numpy as np

from sartor_core import drift
from sartor_core.arrays import Pixels
from sartor_core.drift import Answers
from sartor_server.telemetry import metrics
from sartor_server.telemetry.metrics import Model

RECENT_RUNS = 64
_SAMPLE_PER_RUN = 32  # images
_LEAST, _ENOUGH = 32, 256  # images


class RecentTraffic:
    def __init__(self) -> None:
        self._pixels: deque[bytes] = deque(maxlen=RECENT_RUNS)
        self._answers: deque[Answers] = deque()
        self._count = 0  # of those answers
        self._signals: dict[str, float] = {}

    def sample(self, images: Pixels) -> None:
        self._pixels.append(images[:: len(images) // _SAMPLE_PER_RUN + 1].tobytes())

    def update(self, model: Model, newest: Answers) -> None:
        card, answers = model.card, self._answers
        answers.append(newest)
        self._count += newest.by_class.sum()
        while self._count - answers[0].by_class.sum() >= _ENOUGH:
            self._count -= answers.popleft().by_class.sum()
        if self._count < _LEAST:
            return
        recent = Answers(*map(sum, zip(*answers, strict=True)))  # type: ignore[arg-type]
        self._signals["confidence"] = drift.confidence_drift(card, recent)
        if card.marks_unfamiliar:
            self._signals["unfamiliar"] = drift.unfamiliar_drift(recent)
            self._signals["distance"] = drift.distance_drift(card, recent)
        if sum(map(len, self._pixels)) >= _LEAST * card.image_bytes:
            images = np.frombuffer(b"".join(self._pixels), np.uint8).reshape(-1, *card.shape)
            self._signals["pixels"] = drift.pixel_drift(card.input_statistics, images)
            self._pixels.clear()
        for signal, value in self._signals.items():
            metrics.DRIFT_SIGNAL.labels(model.name, model.version, signal).set(value)
        metrics.DRIFT.labels(model.name, model.version).set(max(self._signals.values()))
