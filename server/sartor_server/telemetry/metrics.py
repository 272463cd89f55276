"""The Prometheus metrics. Label values come from the server and its model files, never callers."""

import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram, multiprocess

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # where workers keep their values; read on import

prometheus.disable_created_metrics()

_REQUESTS = Counter("sartor_requests", "Calls and stream messages.", ["route", "status"])
_LATENCY = Histogram(
    "sartor_request_seconds",
    "From a request's arrival to its answer.",
    ["route"],
    buckets=[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10],
)
IMAGES = Counter("sartor_images", "Images classified.", ["model"])
UNFAMILIAR = Counter("sartor_unfamiliar", "Images marked as unfamiliar.", ["model"])
BATCH_SIZE = Histogram(
    "sartor_batch_size", "Images in each run of a model.", buckets=[4**power for power in range(8)]
)
PREDICTIONS = Counter("sartor_predictions", "Images by predicted class.", ["model", "label"])
CONFIDENCE = Counter("sartor_confidence", "Images by tenth of confidence.", ["model", "at_least"])
RELOADS = Counter("sartor_model_reloads", "Model files loaded or refused.", ["model", "outcome"])
CALLS = Gauge(
    "sartor_queue_calls", "Calls and stream messages in progress.", multiprocess_mode="livesum"
)
QUEUED = Gauge(
    "sartor_queue_bytes", "Bytes of input and answers being held.", multiprocess_mode="livesum"
)
MODEL_VERSION = Gauge(
    "sartor_model_version", "The default version.", ["model"], multiprocess_mode="livemin"
)
REFUSED = Gauge(
    "sartor_models_refused", "Files that stand refused.", ["model"], multiprocess_mode="livemax"
)
DRIFT = Gauge(
    "sartor_input_drift",
    "How far recent input is from the training data, in standard deviations.",
    ["model"],
    multiprocess_mode="livemostrecent",  # an idle worker's value is out of date
)


# Seconds by route and status. Recording many at once costs a fraction of doing so one by one.
requests: defaultdict[tuple[str, str], list[float]] = defaultdict(list)


def flush_requests() -> None:
    while requests:
        (route, status), timings = requests.popitem()
        _REQUESTS.labels(route, status).inc(len(timings))
        observe_all(_LATENCY.labels(route), timings)


def observe_all(histogram: Histogram, values: Sequence[float]) -> None:
    """As `histogram.observe` of each value, for which the library has no quicker way."""
    buckets = np.searchsorted(histogram._upper_bounds, values)
    for bucket, count in enumerate(np.bincount(buckets).tolist()):
        if count:
            histogram._buckets[bucket].inc(count)
    histogram._sum.inc(sum(values))


def exposition() -> bytes:
    if SHARED_FOLDER not in os.environ:
        return prometheus.generate_latest()
    all_workers = prometheus.CollectorRegistry()
    multiprocess.MultiProcessCollector(all_workers)
    return prometheus.generate_latest(all_workers)
