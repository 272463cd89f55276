"""Each version's statistics, read back from the metrics so that they cover every worker."""

from collections import Counter, defaultdict

from sartor.v1 import classifier_pb2 as pb
from sartor_server.telemetry import metrics

# For each field: its metric, and the values of `status` or `outcome` that it leaves out.
_COUNTS = {
    "requests": ("sartor_requests_total", ()),
    "errors": ("sartor_requests_total", ("OK", "CANCELLED")),
    "images": ("sartor_images_total", ()),
    "failed_images": ("sartor_failed_images_total", ()),
    "unfamiliar_images": ("sartor_unfamiliar_total", ()),
    "shadow_images": ("sartor_shadow_images_total", ()),
    "shadow_agreed": ("sartor_shadow_images_total", ("disagreed", "failed")),
    "feedback": ("sartor_feedback_total", ()),
    "feedback_right": ("sartor_feedback_total", ("wrong",)),
}


Version = tuple[str, int]

_digests: dict[Version, str] = {}
_earlier: dict[Version, Counter[str | float]] = {}  # what other files counted under this number


def follow(version: Version, digest: str) -> None:
    """A number can be used again for another file, whose statistics must start from zero."""
    if _digests.setdefault(version, digest) != digest:
        _digests[version], _earlier[version] = digest, _totals()[0][version]


def by_version() -> dict[Version, pb.Statistics]:
    totals, drifts = _totals()
    found = {}
    for version, counts in totals.items():
        counts.subtract(_earlier.get(version, {}))
        found[version] = statistics = pb.Statistics(drift=drifts.get(version))
        for key, count in counts.items():
            if isinstance(key, str):
                setattr(statistics, key, count)
            else:
                statistics.latency.add(seconds=key, requests=count)
    return found


def _totals() -> tuple[defaultdict[Version, Counter[str | float]], dict[Version, float]]:
    """The counts, by field or by a latency bucket's bound, and the drift."""
    totals, drifts = defaultdict[Version, Counter[str | float]](Counter), {}
    for family in metrics.of_all_workers().collect():
        for name, labels, value, *_ in family.samples:
            if "model" not in labels or not labels.get("version"):
                continue
            counts = totals[version := (labels["model"], int(labels["version"]))]
            if name == "sartor_request_seconds_bucket":
                counts[float(labels["le"])] += int(value)
            elif name == "sartor_input_drift":
                drifts[version] = value
            for field, (metric, left_out) in _COUNTS.items():
                if name == metric and labels.get("status", labels.get("outcome")) not in left_out:
                    counts[field] += int(value)
    return totals, drifts
