"""How each version is doing, summed over a target's replicas."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields

from sartor.v1 import classifier_pb2 as pb
from sartor_core.metrics import wilson_interval


@dataclass(frozen=True)
class Statistics:
    """Counted since each server started. A figure with nothing behind it is None."""

    requests: int = 0
    errors: int = 0
    images: int = 0
    failed_images: int = 0
    unfamiliar_images: int = 0
    shadow_images: int = 0
    shadow_agreed: int = 0
    feedback: int = 0
    feedback_right: int = 0
    p50_seconds: float | None = None
    p99_seconds: float | None = None
    shadow_agreement: float | None = None
    live_accuracy: float | None = None
    live_accuracy_interval: tuple[float, float] | None = None  # 95%
    drift: float | None = None


_COUNTS = [it.name for it in fields(Statistics) if it.type is int]


def summed(replies: Iterable[bytes]) -> dict[tuple[str, int], Statistics]:
    # Several addresses can lead to one server.
    by_server = {it.server_id: it for it in map(pb.ListModelsResponse.FromString, replies)}
    parts = defaultdict[tuple[str, int], list[pb.Statistics]](list)
    for entry in (entry for response in by_server.values() for entry in response.models):
        parts[entry.model.name, entry.model.version].append(entry.statistics)
    return {version: _sum(each) for version, each in parts.items()}


def _sum(parts: list[pb.Statistics]) -> Statistics:
    counts = {name: sum(getattr(it, name) for it in parts) for name in _COUNTS}
    latency = Counter[float]()
    for bucket in (bucket for it in parts for bucket in it.latency):
        latency[bucket.seconds] += bucket.requests
    right, judged, copied = counts["feedback_right"], counts["feedback"], counts["shadow_images"]
    return Statistics(
        **counts,
        p50_seconds=_quantile(latency, 0.5),
        p99_seconds=_quantile(latency, 0.99),
        shadow_agreement=counts["shadow_agreed"] / copied if copied else None,
        live_accuracy=right / judged if judged else None,
        live_accuracy_interval=wilson_interval(right, judged) if judged else None,
        drift=max((it.drift for it in parts if it.HasField("drift")), default=None),
    )


def _quantile(within: Counter[float], share: float) -> float | None:
    """As Prometheus estimates it: evenly within a bucket, and at most the last finite bound."""
    rank, low, below = share * within[math.inf], 0.0, 0
    for high, count in sorted(within.items()):
        if count >= rank > 0:
            return (
                low if high == math.inf else low + (high - low) * (rank - below) / (count - below)
            )
        low, below = high, count
    return None
