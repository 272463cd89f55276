"""The alert rules speak of metrics, labels and statuses that the server has."""

import re

import pytest

from sartor_core.protocol.statuses import STATUSES
from sartor_server import metrics
from tests.deploy.files import load

[GROUP] = load("deploy/prometheus/alerts.yml")["groups"]
RULES = {rule["alert"]: rule["expr"] for rule in GROUP["rules"]}
SUFFIXES = {"counter": "_total", "histogram": "_bucket", "gauge": ""}
LABELS = {
    f"sartor_{metric.name}{SUFFIXES[metric.kind]}": {*metric.labels, "model", "version", "le"}
    for metric in vars(metrics).values()
    if isinstance(metric, metrics.Metric)
} | {"up": {"job"}}


@pytest.mark.parametrize("alert", RULES)
def test_a_rule_uses_real_metrics_and_labels(alert: str) -> None:
    series = re.findall(r"\b(sartor_\w+|up)\b", RULES[alert])
    matched = re.findall(r'(\w+)[=!]~?=?"', RULES[alert])
    grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", RULES[alert])))
    assert series
    for name in series:
        assert {*matched, *grouped} <= LABELS[name]


def test_the_statuses_that_count_as_errors_exist() -> None:
    [counted] = re.findall(r'status=~"(.*?)"', RULES["SartorErrors"])
    assert set(counted.split("|")) <= {status.grpc.name for status in STATUSES.values()}
