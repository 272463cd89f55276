"""Runs the real command and real servers."""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from sartor.v1 import classifier_pb2 as pb
from sartor.v1.classifier_pb2_grpc import ClassifierServiceStub
from sartor_cli.main import sartor as root_command
from sartor_client import Client
from sartor_core.inference.session import Session
from sartor_core.model import model_file
from sartor_server.models import discovery

ROOT = Path(__file__).parents[1]
SARTOR = [sys.executable, "-m", "sartor_cli"]


def outside_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the outside test data {name} is absent")
    return path


def program(*names):
    """The path of the first of these that is installed. `make test` installs them."""
    for name in names:
        if path := shutil.which(name):
            return path
    return pytest.skip(f"needs {names[0]}")


def sartor(*arguments, status=0, **options):
    """Run a command in this process, which saves importing torch each time."""
    result = CliRunner().invoke(
        root_command, [str(it) for it in arguments], catch_exceptions=False, **options
    )
    assert result.exit_code == status, result.output
    return result


def sartor_json(*arguments, **options):
    return json.loads(sartor(*arguments, "--json", **options).stdout)


def card_of(path):
    return model_file.unseal(Path(path).read_bytes())[0]


def labels_of_files(model, files):
    """What a server would answer."""
    card, session = card_of(model), Session(Path(model).read_bytes())
    scores = session.run(np.stack([card.pixels_of(file) for file in files]))
    return np.array(card.labels)[scores.argmax(axis=1)]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pixels_request(images, **fields):
    count, height, width = images.shape
    shape = {"count": count, "height": height, "width": width}
    return pb.ClassifyRequest(pixels=images.tobytes(), **shape | fields)


class Server:
    def __init__(self, path, *flags, env=None, prefix=()):
        ports = ["--port", "0", "--http-port", "0", "--poll-interval", "0.02"]
        self.process = subprocess.Popen(
            [*prefix, *SARTOR, "serve", path, *ports, "--log-format", "json", *map(str, flags)],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | (env or {}),
        )
        self.log = []
        self._reader = threading.Thread(target=lambda: self.log.extend(self.process.stderr))
        self._reader.start()
        wait_for(lambda: self._ready_lines() or not self._reader.is_alive())
        assert self._ready_lines(), self.log
        self.ports = json.loads(self._ready_lines()[0])
        self.target = f"127.0.0.1:{self.ports['port']}"
        self.url = f"http://127.0.0.1:{self.ports['http_port']}"
        self.channel = self.new_channel()
        self.stub = ClassifierServiceStub(self.channel)

    def _ready_lines(self):
        return [line for line in self.log if '"port"' in line]

    def new_channel(self):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
        return grpc.insecure_channel(self.target, options)

    def client(self, **options):
        return Client(self.target, **options)

    def http(self, path, body=None, headers=None):
        request = urllib.request.Request(self.url + path, body, headers or {})
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http("/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(
            it.value for it in samples if it.name == name and labels.items() <= it.labels.items()
        )

    def versions(self):
        listing = self.stub.ListModels(pb.ListModelsRequest())
        return [(it.model.name, it.model.version) for it in listing.models]

    def roles(self):
        listing = self.stub.ListModels(pb.ListModelsRequest())
        return {it.model.version: it.role for it in listing.models}

    def loaded(self):
        listing = self.stub.ListModels(pb.ListModelsRequest(loaded_only=True))
        return [it.model.version for it in listing.models]

    def has_caught_up(self, folder):
        """Whether it gives each version the role and the share that the folder does."""
        listing = self.stub.ListModels(pb.ListModelsRequest())
        served = {(it.model.name, it.model.version): it for it in listing.models}
        sources = discovery.find(folder).sources
        return served.keys() == sources.keys() and all(
            served[slot].role.replace("stored", "live") == source.role
            and (source.role != "canary" or served[slot].traffic == source.rollout.traffic)
            for slot, source in sources.items()
        )

    def refusals(self):
        return [it.reason for it in self.stub.ListModels(pb.ListModelsRequest()).refused]

    def workers(self):
        workers = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):  # a zombie counts as gone
                if "spawn_main" in " ".join(child.cmdline()):
                    workers.append(child)
        return workers

    def megabytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def complaints(self):
        expected = ['"INFO"', '"request_id"']  # tests make requests fail on purpose
        return [line for line in self.log if not any(it in line for it in expected)]

    def request_lines(self):
        return [json.loads(line) for line in list(self.log) if '"request_id"' in line]

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join()
            self.channel.close()
