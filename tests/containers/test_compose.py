"""docker-compose.yml with one server."""

import json
import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from tests.containers.processes import Failed, wait_for
from tests.containers.stack import Stack

pytestmark = [pytest.mark.containers, pytest.mark.timeout(3600)]


def up(stack: Stack) -> float:
    """The accuracy, in percent, that the client prints after `docker compose up`."""
    stack.compose("up", "--detach")
    [client] = stack.containers("client")
    assert stack.engine.docker("wait", client) == "0", stack.compose("logs")
    return float(re.findall(r"Accuracy ([\d.]+)%", stack.engine.docker("logs", client))[-1])


def model_stamp(stack: Stack) -> str:
    return stack.compose("exec", "server", "stat", "--format=%i %y", "/models/fashion-mnist.onnx")


def test_up_trains_serves_and_prints_the_accuracy(stack: Stack) -> None:
    accuracy = up(stack)
    print(f"\nThe client printed {accuracy}%")
    assert accuracy >= 84.2


def test_a_second_up_reuses_the_model(stack: Stack) -> None:
    accuracy, stamp = up(stack), model_stamp(stack)
    stack.compose("down")
    assert (up(stack), model_stamp(stack)) == (accuracy, stamp)


def test_ports_are_published_on_loopback_alone(stack: Stack) -> None:
    [server] = stack.serve()
    ports = stack.engine.inspect(server)["NetworkSettings"]["Ports"]
    addresses = {port: [it["HostIp"] for it in bindings] for port, bindings in ports.items()}
    assert addresses == {"50051/tcp": ["127.0.0.1"], "8000/tcp": ["127.0.0.1"]}
    assert json.loads(stack.engine.fetch(f"{stack.url(server)}/v2/health/ready"))["ready"]


@pytest.mark.parametrize("folder", ["/models", "/cache/fashion-mnist"])
def test_the_server_cannot_write_even_to_its_users_folders(stack: Stack, folder: str) -> None:
    stack.serve()
    with pytest.raises(Failed, match="Read-only file system"):
        stack.compose("exec", "server", "touch", f"{folder}/file")


def test_the_server_classifies_an_image_file(stack: Stack) -> None:
    """The imaging libraries load on first use, so a healthy server says nothing about them."""
    stack.serve()
    draw = (
        "from PIL import Image; image = Image.new('RGB', (300, 300), 'white'); "
        "image.paste('navy', (50, 100, 250, 220)); image.save('/tmp/bag.jpg')"
    )
    stack.compose("exec", "server", "python", "-c", draw)
    answer = stack.compose("exec", "server", "sartor", "classify", "--json", "/tmp/bag.jpg")
    assert "label" in json.loads(answer)


def test_stop_is_clean_and_a_start_is_healthy_within_3_seconds(stack: Stack) -> None:
    [server] = stack.serve()
    stack.compose("stop")
    assert stack.engine.inspect(server)["State"]["ExitCode"] == 0  # a kill gives 137

    stack.engine.docker("start", server)
    wait_for(lambda: stack.engine.inspect(server)["State"]["Health"]["Status"] == "healthy")
    state = stack.engine.inspect(server)["State"]
    started = datetime.fromisoformat(state["StartedAt"])
    passes = [
        datetime.fromisoformat(it["End"]) for it in state["Health"]["Log"] if not it["ExitCode"]
    ]
    seconds = (min(end for end in passes if end > started) - started).total_seconds()
    print(f"\nHealthy after {seconds:.1f} s")
    assert seconds <= 3


def test_several_workers_run_in_one_container(stack: Stack) -> None:
    stack = replace(stack, env=stack.env | {"SARTOR_SERVE_WORKERS": "2"})
    [server] = stack.serve()
    assert stack.evaluate()["total"] == 10_000
    stack.compose("stop")
    assert stack.engine.inspect(server)["State"]["ExitCode"] == 0


def test_the_client_reads_the_data_that_training_stored(stack: Stack, data_folder: Path) -> None:
    stack.serve()
    online = replace(stack, env={"FASHION_MNIST": ""})
    # In place of the download: the same user writes the same files to the same volume.
    copy = ["--entrypoint=sh", "retrain", "-c", "cp /mirror/* /cache/fashion-mnist"]
    online.compose("run", "--rm", f"--volume={data_folder}:/mirror:ro", *copy)
    assert online.evaluate()["total"] == 10_000


def test_training_again_swaps_the_model_in_the_running_server(stack: Stack) -> None:
    [server] = stack.serve()
    started, digest = stack.engine.inspect(server)["State"]["StartedAt"], stack.evaluate()["digest"]
    stack.compose("run", "--rm", "retrain", "--seed", "1")
    wait_for(lambda: stack.evaluate()["digest"] != digest)
    assert stack.engine.inspect(server)["State"]["StartedAt"] == started
