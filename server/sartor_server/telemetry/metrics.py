"""The Prometheus metrics. Label values come from the server and its model files, never callers."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram, multiprocess

from sartor_core.card import Card

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # where workers keep their values; read on import

prometheus.disable_created_metrics()

_VERSION = ["model", "version"]

_REQUESTS = Counter("sartor_requests", "Calls and stream messages.", ["route", "status", *_VERSION])
_LATENCY = Histogram(
    "sartor_request_seconds",
    "From a request's arrival to its answer.",
    ["route", *_VERSION],
    buckets=[step / 10**power for power in (4, 3, 2, 1, 0) for step in (1, 2.5, 5)] + [10],
)
IMAGES = Counter("sartor_images", "Images classified.", _VERSION)
FAILED_IMAGES = Counter("sartor_failed_images", "Damaged, blank and oversized files.", _VERSION)
UNFAMILIAR = Counter("sartor_unfamiliar", "Images marked as unfamiliar.", _VERSION)
BATCH_SIZE = Histogram(
    "sartor_batch_size", "Images in each run of a model.", buckets=[4**power for power in range(8)]
)
PREDICTIONS = Counter("sartor_predictions", "Images by predicted class.", [*_VERSION, "label"])
CONFIDENCE = Counter("sartor_confidence", "Images by tenth of confidence.", [*_VERSION, "at_least"])
SHADOW = Counter("sartor_shadow_images", "Images given to a shadow.", [*_VERSION, "outcome"])
FEEDBACK = Counter("sartor_feedback", "Answers whose true label came.", [*_VERSION, "outcome"])
CAPTURED = Counter("sartor_captured", "Files for --capture, kept or dropped.", ["outcome"])
RELOADS = Counter("sartor_model_reloads", "Model files loaded or refused.", ["model", "outcome"])
CALLS = Gauge(
    "sartor_queue_calls", "Calls and stream messages in progress.", multiprocess_mode="livesum"
)
QUEUED = Gauge(
    "sartor_queue_bytes", "Bytes of input and answers being held.", multiprocess_mode="livesum"
)
MODEL_VERSION = Gauge(
    "sartor_model_version", "The live version.", ["model"], multiprocess_mode="livemin"
)
REFUSED = Gauge(
    "sartor_models_refused", "Files that stand refused.", ["model"], multiprocess_mode="livemax"
)
DRIFT = Gauge(
    "sartor_input_drift",
    "How far recent traffic is from what the model was tested on. Above 2 is drift.",
    _VERSION,
    multiprocess_mode="livemostrecent",  # an idle worker's value is out of date
)
DRIFT_SIGNAL = Gauge(
    "sartor_drift_signal",
    "Each signal, of which sartor_input_drift is the strongest.",
    [*_VERSION, "signal"],
    multiprocess_mode="livemostrecent",
)


class Model(Protocol):
    name: str
    version: int
    card: Card


# Seconds by route, status and model. Recording many at once costs a fraction of doing so singly.
requests: defaultdict[tuple[str, str, Model | None], list[float]] = defaultdict(list)


def flush_requests() -> None:
    while requests:
        (route, status, model), timings = requests.popitem()
        version = (model.name, model.version) if model else ("", "")
        _REQUESTS.labels(route, status, *version).inc(len(timings))
        observe_all(_LATENCY.labels(route, *version), timings)


def observe_all(histogram: Histogram, values: Sequence[float]) -> None:
    """As `histogram.observe` of each value, for which the library has no quicker way."""
    buckets = np.searchsorted(histogram._upper_bounds, values)
    for bucket, count in enumerate(np.bincount(buckets).tolist()):
        if count:
            histogram._buckets[bucket].inc(count)
    histogram._sum.inc(sum(values))


def of_all_workers() -> prometheus.CollectorRegistry:
    if SHARED_FOLDER not in os.environ:
        return prometheus.REGISTRY
    registry = prometheus.CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    return registry


def exposition() -> bytes:
    return prometheus.generate_latest(of_all_workers())
