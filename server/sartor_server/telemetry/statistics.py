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


def by_version() -> defaultdict[tuple[str, int], pb.Statistics]:
    found = defaultdict[tuple[str, int], pb.Statistics](pb.Statistics)
    latencies = defaultdict[tuple[str, int], Counter[float]](Counter)
    for family in metrics.of_all_workers().collect():
        for name, labels, value, *_ in family.samples:
            if "model" not in labels or not labels.get("version"):
                continue
            statistics = found[key := (labels["model"], int(labels["version"]))]
            if name == "sartor_request_seconds_bucket":
                latencies[key][float(labels["le"])] += int(value)
            elif name == "sartor_input_drift":
                statistics.drift = value
            for field, (metric, left_out) in _COUNTS.items():
                if name == metric and labels.get("status", labels.get("outcome")) not in left_out:
                    setattr(statistics, field, getattr(statistics, field) + int(value))
    for key, buckets in latencies.items():
        for seconds, requests in sorted(buckets.items()):
            found[key].latency.add(seconds=seconds, requests=requests)
    return found
