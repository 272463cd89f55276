"""The `monitoring` profile: real Prometheus, scraping two replicas that demand a token."""

import json
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

import pytest
import yaml

from tests.containers import stand_ins
from tests.containers.processes import ROOT, Failed, wait_for
from tests.containers.stack import Stack
from tests.containers.tools import Tools

pytestmark = [pytest.mark.containers, pytest.mark.timeout(3600)]

[GROUP] = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
SEND_INVERTED = """
from sartor_client import Client
from sartor_core.datasets import fashion_mnist

with Client("server:50051") as client:
    list(client.stream(255 - fashion_mnist.load("test").images, batch_size=256))
"""


@dataclass(frozen=True)
class Prometheus:
    stack: Stack
    url: str

    def get(self, path: str, **query: str) -> Any:
        answer = self.stack.engine.fetch(f"{self.url}/api/v1/{path}?{urlencode(query)}")
        return json.loads(answer)["data"]

    def values(self, query: str) -> list[float]:
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def alerts(self) -> set[str]:
        """Those that fire, and those that will unless their cause goes away."""
        return {alert["labels"]["alertname"] for alert in self.get("alerts")["alerts"]}


@pytest.fixture(scope="module")
def prometheus(stack: Stack, tools: Tools) -> Prometheus:
    stack = replace(stack, env=stack.env | {"SARTOR_TOKEN": "a token for this test"})
    if stack.engine.env.get("BASE") == stand_ins.BASE:
        stand_ins.make_prometheus(stack.engine, tools.find("prometheus"))
        stack.env["PROMETHEUS_IMAGE"] = stand_ins.PROMETHEUS
    stack.compose("--profile", "monitoring", "up", "--detach", "--scale", "server=2")
    prometheus = Prometheus(stack, stack.url(*stack.containers("prometheus"), 9090))
    wait_for(lambda: prometheus.values('up{job="sartor"}') == [1, 1])
    return prometheus


def test_every_replica_is_scraped_with_the_token(prometheus: Prometheus) -> None:
    stack = prometheus.stack
    with pytest.raises(Failed, match="401"):
        stack.engine.fetch(f"{stack.url(stack.containers('server')[0])}/metrics")
    wait_for(lambda: sum(prometheus.values("sartor_images_total")) >= 10_000)


def test_the_rules_are_accepted_and_quiet(prometheus: Prometheus) -> None:
    def sound_rules() -> list[str]:
        [group] = prometheus.get("rules")["groups"]
        return [rule["name"] for rule in group["rules"] if rule["health"] == "ok"]

    wait_for(lambda: sound_rules() == [rule["alert"] for rule in GROUP["rules"]])
    wait_for(lambda: not prometheus.alerts())


def test_a_damaged_model_raises_an_alert(prometheus: Prometheus) -> None:
    damage = "head -c 1000 /models/fashion-mnist.onnx > /models/damaged.onnx"
    prometheus.stack.compose("run", "--rm", "--entrypoint=sh", "retrain", "-c", damage)
    wait_for(lambda: "SartorModelRefused" in prometheus.alerts())


def test_inverted_input_raises_an_alert(prometheus: Prometheus) -> None:
    send = ["run", "--rm", "--no-deps", "--entrypoint=python", "client", "-c", SEND_INVERTED]
    prometheus.stack.compose(*send)
    wait_for(lambda: "SartorInputDrift" in prometheus.alerts())


def test_losing_every_replica_raises_an_alert(prometheus: Prometheus) -> None:
    prometheus.stack.compose("stop", "server")
    wait_for(lambda: "SartorDown" in prometheus.alerts())
