"""Prometheus scrapes a real server: every dashboard query has data, and every alert fires."""

import json
import re
import socket
import time
import urllib.request
from contextlib import suppress
from urllib.parse import urlencode

import grpc
import numpy as np
import pytest
import yaml

from sartor.v1 import classifier_pb2 as pb
from tests.containers.processes import daemon
from tests.deploy.files import ROOT, load
from tests.harness import png, program, sartor, wait_for

DASHBOARD = json.loads((ROOT / "deploy/grafana/sartor.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture
def server(serve, folder, models):
    sartor(
        "publish", models / "template.onnx", folder, "--name", "shop", "--shadow", "--allow-worse"
    )
    return serve(folder)


@pytest.fixture
def prometheus(server, tmp_path):
    """With the shipped rules, whose minutes are made seconds."""
    rules = re.sub(
        r"(for: \d+|\[\d+)m", r"\1s", (ROOT / "deploy/prometheus/alerts.yml").read_text()
    )
    (tmp_path / "alerts.yml").write_text(
        rules.replace("for: 10s", "for: 2s").replace("for: 5s", "for: 1s")
    )
    job = {
        "job_name": "sartor",
        "static_configs": [{"targets": [server.url.removeprefix("http://")]}],
    }
    often = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config = {"global": often, "rule_files": ["alerts.yml"], "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def get(path, **query):
        with urllib.request.urlopen(f"http://{address}/api/v1/{path}?{urlencode(query)}") as answer:
            return json.load(answer)["data"]

    def is_scraping():
        with suppress(OSError):
            return get("query", query="sartor_model_version")["result"]

    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    with daemon(
        program("prometheus"), *flags, f"--web.listen-address={address}", log=tmp_path / "log"
    ):
        wait_for(is_scraping)
        yield get


def test_every_query_of_the_dashboard_gives_numbers(prometheus, server, fashion):
    def has_numbers(query):
        query = query.replace("$__rate_interval", "1m").replace("$model", ".+")
        values = [float(it["value"][1]) for it in prometheus("query", query=query)["result"]]
        return np.isfinite(values).any()

    def all_have_numbers():
        with server.client() as client:
            answers = client.classify_batch([*map(png, fashion.images[:40]), b"damaged"])
            client.feedback(answers[0], "Ankle boot")
        time.sleep(0.3)
        return all(map(has_numbers, QUERIES))

    wait_for(all_have_numbers)
    assert prometheus("label/model/values", **{"match[]": "sartor_model_version"}) == ["shop"]


@pytest.mark.long
def test_every_alert_fires_for_its_cause(prometheus, server, folder, fashion):
    fired = set()

    def firing():
        return {
            it["labels"]["alertname"]
            for it in prometheus("alerts")["alerts"]
            if it["state"] == "firing"
        }

    def provoke(cause, *alerts):
        assert not firing() & set(alerts)
        wait_for(lambda: (cause(), set(alerts) <= firing())[1])
        fired.update(alerts)

    large = png(fashion.images[0].repeat(100, 0).repeat(100, 1))
    slow = pb.ClassifyRequest(files=[large] * 50)

    def time_out():
        with suppress(grpc.RpcError):
            server.stub.Classify(slow, timeout=0.1)

    wait_for(lambda: not prometheus("alerts")["alerts"])
    with server.client() as client:
        for _ in range(30):
            client.classify_batch(fashion.images[:1000])
            time.sleep(0.1)
        assert not firing()
        provoke(lambda: client.classify_batch(fashion.images[:1000, ::-1]), "SartorInputDrift")
    provoke(lambda: server.stub.Classify(slow), "SartorSlow")
    provoke(time_out, "SartorErrors", "SartorVersionErrors")
    provoke((folder / "empty.onnx").touch, "SartorModelRefused")
    provoke(server.process.kill, "SartorDown")
    assert fired == {
        it["alert"] for it in load("deploy/prometheus/alerts.yml")["groups"][0]["rules"]
    }
