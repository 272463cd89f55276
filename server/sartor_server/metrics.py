"""The Prometheus metrics. Label values come from the server and its model files, never callers.

Each worker keeps its values in plain dictionaries, and `totals` combines those of all workers.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import prometheus_client as prometheus
from prometheus_client.utils import floatToGoString

from sartor_core.inference.answers import FLAGS

Version = tuple[str, int]  # a model's name and number
Series = tuple[str, ...]  # a metric's name, and then its label values
Values = dict[Version | None, dict[Series, tuple[float, Any]]]  # each with the time it was set

_values: Values = defaultdict(dict)
_lock = threading.RLock()
_metrics: dict[str, "Metric"] = {}


@dataclass(frozen=True)
class Metric:
    kind: Literal["counter", "gauge", "histogram"]
    name: str
    text: str
    labels: Sequence[str] = ()  # besides `model` and `version`, which come from `of`
    buckets: Sequence[float] = ()
    combine: Callable[[Sequence[Any]], Any] = (
        sum  # the workers' values, of which the last is newest
    )

    def __post_init__(self) -> None:
        _metrics[self.name] = self

    def set(self, value: Any, *labels: str, of: Version | None = None) -> None:
        with _lock:
            _values[of][self.name, *labels] = time.monotonic(), value

    def add(self, amount: Any, *labels: str, of: Version | None = None) -> None:
        with _lock:
            self.set(_values[of].get((self.name, *labels), (0, 0))[1] + amount, *labels, of=of)

    def observe(self, values: Sequence[float], *labels: str, of: Version | None = None) -> None:
        """A histogram's value is its count up to each bound and in all, and then its sum."""
        counts = np.bincount(np.searchsorted(self.buckets, values), minlength=len(self.buckets) + 1)
        self.add(np.append(counts.cumsum(), sum(values)), *labels, of=of)


_SECONDS = [step / 10**power for power in (4, 3, 2, 1, 0) for step in (1, 2.5, 5)] + [10]
_SIZES = [4**power for power in range(8)]
_NEWEST = itemgetter(-1)  # an idle worker's value is out of date

REQUESTS = Metric("counter", "requests", "Calls and stream messages.", ["route", "status"])
LATENCY = Metric("histogram", "request_seconds", "From arrival to answer.", ["route"], _SECONDS)
IMAGES = Metric("counter", "images", "Images classified.")
FAILED_IMAGES = Metric("counter", "failed_images", "Damaged, blank and oversized files.")
FLAGGED = {name: Metric("counter", name, f"Images marked as {name}.") for name in FLAGS}
BATCH_SIZE = Metric("histogram", "batch_size", "Images in each run of a model.", buckets=_SIZES)
PREDICTIONS = Metric("counter", "predictions", "Images by predicted class.", ["label"])
CONFIDENCE = Metric("counter", "confidence", "Images by tenth of confidence.", ["at_least"])
SHADOW = Metric("counter", "shadow_images", "Images given to a shadow.", ["outcome"])
FEEDBACK = Metric("counter", "feedback", "Answers whose true label came.", ["outcome"])
CAPTURED = Metric("counter", "captured", "Files for --capture, kept or dropped.", ["outcome"])
RELOADS = Metric("counter", "model_reloads", "Files loaded or refused.", ["model", "outcome"])
CALLS = Metric("gauge", "queue_calls", "Calls and stream messages in progress.")
QUEUED = Metric("gauge", "queue_bytes", "Bytes of input and answers being held.")
MODEL_VERSION = Metric("gauge", "model_version", "The live version.", ["model"], combine=min)
REFUSED = Metric("gauge", "models_refused", "Files that stand refused.", ["model"], combine=max)
DRIFT = Metric("gauge", "input_drift", "The strongest signal. Above 2 is drift.", combine=_NEWEST)
DRIFT_SIGNAL = Metric("gauge", "drift_signal", "Each sign of drift.", ["signal"], combine=_NEWEST)

# Tells the other workers of these values and, if asked to, returns those of all.
exchange: Callable[[Values, bool], list[Values]] = lambda own, wants_all: [own]  # noqa: E731


def own() -> Values:
    with _lock:
        return {version: dict(values) for version, values in _values.items()}


def without_gauges(values: Values) -> Values:
    """What still holds once its worker has ended."""
    return {
        version: {key: timed for key, timed in series.items() if _metrics[key[0]].kind != "gauge"}
        for version, series in values.items()
    }


def resume(values: Values) -> None:
    _values.update(values)


def forget(is_gone: Callable[[Version], bool]) -> None:
    """Drop the series of such versions."""
    with _lock:
        for version in [version for version in _values if version and is_gone(version)]:
            del _values[version]


def totals() -> Iterator[tuple[Metric, Version | None, list[str], Any]]:
    """Every series over all workers. It blocks."""
    found = defaultdict(list)
    for worker in exchange(own(), True):
        for version, series in worker.items():
            for key, timed in series.items():
                found[version, key].append(timed)
    for (version, (name, *labels)), each in found.items():
        values = [value for _, value in sorted(each, key=itemgetter(0))]
        yield _metrics[name], version, labels, _metrics[name].combine(values)


def exposition() -> bytes:
    families = {
        name: prometheus.Metric(f"sartor_{name}", metric.text, metric.kind)
        for name, metric in _metrics.items()
    }
    for metric, version, label_values, value in totals():
        family, labels = families[metric.name], dict(zip(metric.labels, label_values, strict=True))
        if version:
            labels |= {"model": version[0], "version": str(version[1])}
        if metric.buckets:
            for bound, count in zip([*metric.buckets, np.inf], value, strict=False):
                family.add_sample(
                    f"{family.name}_bucket", labels | {"le": floatToGoString(bound)}, count
                )
            family.add_sample(f"{family.name}_count", labels, value[-2])
            family.add_sample(f"{family.name}_sum", labels, value[-1])
        else:
            family.add_sample(family.name + "_total" * (metric.kind == "counter"), labels, value)
    ours: Any = SimpleNamespace(collect=families.values)
    return prometheus.generate_latest(ours) + prometheus.generate_latest()  # and this process's
