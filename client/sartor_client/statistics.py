"""How each version is doing, summed over a target's replicas."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields

from sartor.v1 import classifier_pb2 as pb
from sartor_core.statistics.metrics import wilson_interval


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


_COUNTS = [field.name for field in fields(Statistics) if field.type is int]


class AllStatistics(dict[tuple[str, int], Statistics]):
    """By name and version."""

    warnings: list[str]  # of replicas that did not answer, or that serve something else


def summed(replies: Mapping[str, bytes | None]) -> AllStatistics:
    answers = {
        at: pb.ListModelsResponse.FromString(reply)
        for at, reply in replies.items()
        if reply is not None
    }
    # Several addresses can lead to one server.
    replicas = dict({reply.server_id: (at, reply) for at, reply in answers.items()}.values())
    parts = defaultdict[tuple[str, int], list[pb.Statistics]](list)
    for entry in (entry for response in replicas.values() for entry in response.models):
        parts[entry.model.name, entry.model.version].append(entry.statistics)
    result = AllStatistics({version: _sum(each) for version, each in parts.items()})
    # localhost has this address too, though a server listens on 127.0.0.1 alone by default.
    silent = (at for at in replies if at not in answers and "[::1]" not in at)
    result.warnings = [f"{at} did not answer, so its counts are missing." for at in silent]
    result.warnings += [
        f"{at}: {text}." for at, reply in replicas.items() for text in reply.warnings
    ]
    serving = {at: _serving(response) for at, response in replicas.items()}
    if len(set(serving.values())) > 1:
        result.warnings += [
            f"The replicas disagree: {at} has {summary}." for at, summary in serving.items()
        ]
    return result


def _serving(response: pb.ListModelsResponse) -> str:
    in_use = (served for served in response.models if served.role in ("live", "canary", "shadow"))
    parts = (
        f"{served.model.name} version {served.model.version} ({served.role}, {served.traffic:g}%, "
        f"{served.model.digest:.12})"
        for served in in_use
    )
    return ", ".join(sorted(parts)) or "no model"


def _sum(parts: list[pb.Statistics]) -> Statistics:
    counts = {name: sum(getattr(part, name) for part in parts) for name in _COUNTS}
    latency = Counter[float]()
    for bucket in (bucket for part in parts for bucket in part.latency):
        latency[bucket.seconds] += bucket.requests
    right, judged, copied = counts["feedback_right"], counts["feedback"], counts["shadow_images"]
    return Statistics(
        **counts,
        p50_seconds=_quantile(latency, 0.5),
        p99_seconds=_quantile(latency, 0.99),
        shadow_agreement=counts["shadow_agreed"] / copied if copied else None,
        live_accuracy=right / judged if judged else None,
        live_accuracy_interval=wilson_interval(right, judged) if judged else None,
        drift=max((part.drift for part in parts if part.HasField("drift")), default=None),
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
