"""Ways to load a server. Each checks the answers, runs for some seconds and returns its figure."""

import asyncio
import itertools
import json
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import grpc
import numpy as np
import uvloop

from benchmarks.conversion import phone_sized
from benchmarks.models import SHOP
from benchmarks.processes import SERVER_CORE, WORK, Server
from sartor.inference import inference_pb2 as oip
from sartor.v1 import classifier_pb2 as pb
from sartor_client import AsyncClient, Client
from sartor_core import datasets
from sartor_core.inference.session import Session

IMAGES = datasets.load("fashion-mnist", "test").images
_SERVICE = "/inference.GRPCInferenceService"
_CHANNEL = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
]
_OWN_SERVICE = "/sartor.v1.ClassifierService"
_GRPC = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
_CALLERS = 64


@cache
def _expected(model: Path) -> np.ndarray:
    return Session(model.read_bytes()).run(IMAGES)


def _check(model: Path, probabilities: np.ndarray, batch: int) -> None:
    expected = np.resize(_expected(model), (batch, _expected(model).shape[1]))
    np.testing.assert_allclose(probabilities.reshape(batch, -1), expected, atol=1e-4)


def _oip_request(batch: int) -> bytes:
    tensor = {"name": "images", "datatype": "UINT8", "shape": [batch, 28, 28]}
    raw = [np.resize(IMAGES, (batch, 28, 28)).tobytes()]
    request = oip.ModelInferRequest(model_name="model", inputs=[tensor], raw_input_contents=raw)
    return request.SerializeToString()


def _oip_answer(response: oip.ModelInferResponse) -> np.ndarray:
    if response.raw_output_contents:
        return np.frombuffer(response.raw_output_contents[0], np.float32)
    return np.array(response.outputs[0].contents.fp32_contents)


def sdk_stream(server: Server, model: Path, seconds: float, **options: object) -> float:
    """ClassifyStream through the SDK, which also builds and decodes every message."""
    batch = options.pop("batch", 2048)
    with Client(options.pop("target", server.target), **options) as client:
        started, images = time.perf_counter(), np.resize(IMAGES, (batch, 28, 28))
        source = itertools.takewhile(
            lambda _: time.perf_counter() < started + seconds, itertools.repeat(images)
        )
        count = 0
        for answers in client.stream(source, batch_size=batch):
            count += len(answers)
        rate = count / (time.perf_counter() - started)
    _check(model, answers.probabilities, batch)
    return rate


def oip_stream(server: Server, model: Path, seconds: float, batch: int) -> float:
    """ModelStreamInfer on two streams. The request is built once, so the client does little."""
    request, started = _oip_request(batch), time.perf_counter()

    def one_stream(_: int) -> int:
        window, count = threading.Semaphore(4), 0
        requests = iter(lambda: window.acquire() and time.perf_counter() < started + seconds, False)
        with grpc.insecure_channel(server.target, _CHANNEL) as channel:
            call = channel.stream_stream(f"{_SERVICE}/ModelStreamInfer")
            for reply in call((request for _ in requests), timeout=seconds + 60):
                window.release()
                assert len(reply) > 40 * batch, reply
                count += batch
        _check(
            model, _oip_answer(oip.ModelStreamInferResponse.FromString(reply).infer_response), batch
        )
        return count

    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(one_stream, range(2))) / (time.perf_counter() - started)


def _h2load(url: str, body: bytes, answer_size: int, seconds: float, *flags: object) -> float:
    """Requests a second. A gRPC error is still HTTP 200, so the bytes received are checked too."""
    (file := WORK / "body.bin").write_bytes(body)
    command = ["h2load", "-D", f"{int(seconds * 1000)}ms", "-d", file, *map(str, flags), url]
    # It waits for ever on a server that has crashed.
    report = subprocess.check_output(command, text=True, timeout=seconds + 10)
    succeeded, failed = map(int, re.search(r"(\d+) succeeded, (\d+) failed", report).groups())
    received = int(re.search(r"\((\d+)\) data", report)[1])
    assert not failed and received >= 0.99 * succeeded * answer_size, report
    return succeeded / seconds


def _unary(
    server: Server, method: str, request: bytes, seconds: float, batch: int
) -> tuple[float, bytes]:
    """Images a second, and one reply."""
    with grpc.insecure_channel(server.target, _CHANNEL) as channel:
        reply = channel.unary_unary(method)(request, timeout=10, wait_for_ready=True)
    callers = ["-c", 8, "-m", _CALLERS // 8] if batch == 1 else ["-c", 4, "-m", 2]
    url = f"http://{server.target}{method}"
    return batch * _h2load(url, _framed(request), len(reply), seconds, *callers, *_GRPC), reply


def _framed(message: bytes) -> bytes:
    return b"\0" + len(message).to_bytes(4, "big") + message


def oip_unary(server: Server, model: Path, seconds: float, batch: int) -> float:
    rate, reply = _unary(server, f"{_SERVICE}/ModelInfer", _oip_request(batch), seconds, batch)
    _check(model, _oip_answer(oip.ModelInferResponse.FromString(reply)), batch)
    return rate


def classify_unary(server: Server, model: Path, seconds: float) -> float:
    rate, reply = _unary(server, f"{_OWN_SERVICE}/Classify", _one_image(), seconds, 1)
    _check(model, np.array(pb.ClassifyResponse.FromString(reply).probabilities), 1)
    return rate


def packed_singles(server: Server, seconds: float) -> float:
    """Streams of 500 single-image messages, from a client that is faster than Python's."""
    method, count = f"{_OWN_SERVICE}/ClassifyStream", 500
    with grpc.insecure_channel(server.target, _CHANNEL) as channel:
        [reply] = channel.stream_stream(method)(iter([_one_image()]))
    url, body = f"http://{server.target}{method}", _framed(_one_image()) * count
    return count * _h2load(url, body, count * len(reply), seconds, "-c", 2, *_GRPC)


def _one_image() -> bytes:
    shape = {"count": 1, "height": 28, "width": 28}
    request = pb.ClassifyRequest(pixels=IMAGES[0].tobytes(), return_probabilities=True, **shape)
    return request.SerializeToString()


def _rest_request(server: Server, batch: int, binary: bool) -> tuple[str, bytes, dict[str, str]]:
    pixels, url = IMAGES[:batch], f"{server.url}/v2/models/model/infer"
    if server.name == "mosec":
        return f"{server.url}/inference", pixels.tobytes(), {}
    tensor = {"name": "images", "datatype": "UINT8", "shape": [batch, 28, 28]}
    if not binary:
        return (
            url,
            json.dumps({"inputs": [tensor | {"data": pixels.ravel().tolist()}]}).encode(),
            {},
        )
    tensor["parameters"] = {"binary_data_size": pixels.size}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return url, header + pixels.tobytes(), {"Inference-Header-Content-Length": str(len(header))}


def rest(server: Server, model: Path, seconds: float, batch: int, binary: bool = True) -> float:
    url, body, headers = _rest_request(server, batch, binary)
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        reply = response.read()
    if binary:
        _check(model, np.frombuffer(reply[-40 * batch :], np.float32), batch)
    else:
        _check(model, np.array(json.loads(reply)["outputs"][0]["data"]), batch)
    flags = [flag for name, value in headers.items() for flag in ("-H", f"{name}: {value}")]
    connections = _CALLERS if batch == 1 else 8
    return batch * _h2load(url, body, len(reply), seconds, "--h1", "-c", connections, *flags)


def sdk_singles(server: Server, model: Path, seconds: float, callers: int = _CALLERS) -> float:
    labels, turns = _expected(model).argmax(axis=1).tolist(), itertools.count()

    async def run() -> float:
        async def caller() -> None:
            while time.perf_counter() < started + seconds:
                at = next(turns) % len(IMAGES)
                assert (await client.classify(IMAGES[at])).label_id == labels[at]

        async with AsyncClient(server.target) as client:
            started = time.perf_counter()
            await asyncio.gather(*(caller() for _ in range(callers)))
            return next(turns) / (time.perf_counter() - started)

    return uvloop.run(run())


def latency(server: Server, model: Path, seconds: float, percentile: int) -> float:
    """Microseconds for one caller's unary ModelInfer of one image."""
    request, waits = _oip_request(1), []
    with grpc.insecure_channel(server.target, _CHANNEL) as channel:
        call, until = channel.unary_unary(f"{_SERVICE}/ModelInfer"), time.perf_counter() + seconds
        while (started := time.perf_counter()) < until:
            reply = call(request)
            waits.append(time.perf_counter() - started)
    _check(model, _oip_answer(oip.ModelInferResponse.FromString(reply)), 1)
    return float(np.percentile(waits, percentile)) * 1e6


@cache
def _photo_requests(large: bool) -> list[tuple[bytes, int]]:
    """One photo of each class, and its class."""
    requests = []
    for label, folder in enumerate(sorted((SHOP / "validation").iterdir())):
        file = phone_sized(min(folder.iterdir())) if large else min(folder.iterdir()).read_bytes()
        request = oip.ModelInferRequest(model_name="model")
        request.inputs.add(name="images", datatype="BYTES", shape=[1, 1])
        request.raw_input_contents.append(len(file).to_bytes(4, "little") + file)
        requests.append((request.SerializeToString(), label))
    return requests


def jpeg_files(
    server: Server, _model: Path, seconds: float, large: bool, callers: int = 4
) -> float:
    """A file in and a label out, from callers with a connection each.

    Each run sends whole rounds of the photos."""
    requests, labels = zip(*_photo_requests(large), strict=True)
    own = threading.local()

    def connect() -> None:
        own.channel = grpc.insecure_channel(server.target, _CHANNEL)

    def call(request: bytes) -> bytes:
        return own.channel.unary_unary(f"{_SERVICE}/ModelInfer")(request)

    with ThreadPoolExecutor(callers, initializer=connect) as pool:
        count, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            replies = list(pool.map(call, requests))
            count += len(replies)
    answers = [_oip_answer(oip.ModelInferResponse.FromString(reply)).argmax() for reply in replies]
    assert np.mean(np.equal(answers, labels)) >= 0.8, answers
    return count / elapsed


_SINK = """
import socket, sys
link, space = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), bytearray(1 << 20)
while link.recv_into(space): pass
"""


def limit(model: Path, seconds: float) -> float:
    """Images a second for a core that only copied the pixels from a socket and ran the model."""
    session, runs, started = Session(model.read_bytes()), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds / 2:
        session.run(IMAGES[:1024])
        runs += 1
    return 1 / (elapsed / runs / 1024 + 1 / _loopback_rate(seconds / 2))


def _loopback_rate(seconds: float) -> float:
    """Images a second through a bare socket to the server's core, with nothing done to them."""
    pixels, count = IMAGES[:2048].tobytes(), 0
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sink = [sys.executable, "-c", _SINK, str(listener.getsockname()[1])]
        with (
            subprocess.Popen(["taskset", "-c", str(SERVER_CORE), *sink]),
            listener.accept()[0] as link,
        ):
            started = time.perf_counter()
            while time.perf_counter() < started + seconds:
                link.sendall(pixels)
                count += 2048
            return count / (time.perf_counter() - started)
