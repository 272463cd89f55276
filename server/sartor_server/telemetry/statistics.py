"""Each version's statistics, read from the metrics so that they cover every worker."""

import math
from collections import defaultdict

from sartor.v1 import classifier_pb2 as pb
from sartor_server import metrics

# For each field: its metric, and the statuses or outcomes that it leaves out.
_COUNTS = {
    "requests": (metrics.REQUESTS, set[str]()),
    "errors": (metrics.REQUESTS, {"OK", "CANCELLED"}),
    "images": (metrics.IMAGES, set()),
    "failed_images": (metrics.FAILED_IMAGES, set()),
    "unfamiliar_images": (metrics.FLAGGED["unfamiliar"], set()),
    "shadow_images": (metrics.SHADOW, set()),
    "shadow_agreed": (metrics.SHADOW, {"disagreed", "failed"}),
    "feedback": (metrics.FEEDBACK, set()),
    "feedback_right": (metrics.FEEDBACK, {"wrong"}),
}


def by_version() -> dict[metrics.Version | None, pb.Statistics]:
    found = defaultdict[metrics.Version | None, pb.Statistics](pb.Statistics)
    for metric, version, labels, value in metrics.totals():
        statistics = found[version]
        if metric is metrics.DRIFT:
            statistics.drift = value
        elif metric is metrics.LATENCY:
            for at, bound in enumerate([*metric.buckets, math.inf]):
                if at == len(statistics.latency):
                    statistics.latency.add(seconds=bound)
                statistics.latency[at].requests += int(value[at])
        for field, (counted, left_out) in _COUNTS.items():
            if metric is counted and left_out.isdisjoint(labels):
                setattr(statistics, field, getattr(statistics, field) + value)
    return found
