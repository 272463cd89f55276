"""Watches what the models see and say. Each run costs a few appends, and the sums come later."""

from collections import deque
from weakref import WeakKeyDictionary

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.inference.answers import DISTANCES, Answers, joined
from sartor_core.statistics import drift
from sartor_core.statistics.drift import AnswerSums
from sartor_server import metrics
from sartor_server.models.served_model import ServedModel

_MOST_UNCOUNTED = 100_000  # probabilities; answers are counted while still in the cache
_SAMPLED_RUNS, _SAMPLE_PER_RUN = 64, 32  # between two flushes
_LEAST, _ENOUGH = 32, 256  # images on which drift is judged


class Monitor:
    def __init__(self) -> None:
        self._active: dict[ServedModel, _Traffic] = {}  # since the last flush
        self._known: WeakKeyDictionary[ServedModel, _Traffic] = WeakKeyDictionary()

    def observe(self, model: ServedModel, images: Pixels, answers: Answers) -> None:
        if not (traffic := self._active.get(model)):
            traffic = self._active[model] = self._known.setdefault(model, _Traffic())
        if traffic.sampled < _SAMPLED_RUNS:
            traffic.sampled += 1
            traffic.pixels.append(images[:: len(images) // _SAMPLE_PER_RUN + 1].tobytes())
        if traffic.uncounted > _MOST_UNCOUNTED:
            traffic.count(model)
        traffic.runs.append(answers)
        traffic.uncounted += answers.probabilities.size

    def flush(self) -> None:
        while self._active:
            model, traffic = self._active.popitem()
            traffic.count(model)
            traffic.judge_drift(model)


class _Traffic:
    """One model's."""

    def __init__(self) -> None:
        self.runs: list[Answers] = []
        self.uncounted = self.sampled = 0
        self.pixels: deque[bytes] = deque(maxlen=_SAMPLED_RUNS)
        self._recent: deque[AnswerSums] = deque()
        self._signals: dict[str, float] = {}

    def count(self, model: ServedModel) -> None:
        metrics.BATCH_SIZE.observe(list(map(len, self.runs)))
        answers, self.runs, self.uncounted, slot = joined(self.runs), [], 0, model.slot
        label_ids, confidence = answers.labels
        by_class = np.bincount(label_ids, minlength=len(model.card.labels))
        by_tenth = np.bincount((confidence * 9.99999).astype(np.uint8), minlength=10)[:10]
        sums = {name: values.sum().item() for name, values in answers.extras.items()}

        metrics.IMAGES.add(len(confidence), of=slot)
        for name in model.card.flags:
            metrics.FLAGGED[name].add(sums[name], of=slot)
        for label, count in zip(model.card.labels, by_class.tolist(), strict=True):
            if count or not self._recent:  # each series starts with the first answer
                metrics.PREDICTIONS.add(count, label, of=slot)
        for tenth, count in enumerate(by_tenth.tolist()):
            metrics.CONFIDENCE.add(count, f"0.{tenth}", of=slot)
        extra_sums = sums.get("unfamiliar", 0), sums.get(DISTANCES, 0)
        self._recent.append(AnswerSums(by_class, float(confidence.sum()), *extra_sums))

    def judge_drift(self, model: ServedModel) -> None:
        card, self.sampled = model.card, 0
        sizes = deque(int(sums.by_class.sum()) for sums in self._recent)
        while sum(sizes) - sizes[0] >= _ENOUGH:
            del sizes[0], self._recent[0]
        if sum(sizes) < _LEAST:
            return
        recent = AnswerSums(*map(sum, zip(*self._recent, strict=True)))  # type: ignore[arg-type]
        self._signals |= drift.answer_drift(card, recent)
        if sum(map(len, self.pixels)) >= _LEAST * card.image_bytes:
            images = np.frombuffer(b"".join(self.pixels), np.uint8).reshape(-1, *card.shape)
            self._signals["pixels"] = drift.pixel_drift(card.input_statistics, images)
            self.pixels.clear()
        for signal, value in self._signals.items():
            metrics.DRIFT_SIGNAL.set(value, signal, of=model.slot)
        metrics.DRIFT.set(max(self._signals.values()), of=model.slot)
