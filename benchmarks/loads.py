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
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import grpc
import numpy as np
import tritonclient.grpc.aio
import uvloop

from benchmarks.processes import SERVER_CORE, WORK, Server
from sartor.inference import inference_pb2 as oip
from sartor_client import AsyncClient, Client
from sartor_core import datasets
from sartor_core.runtime import Session

IMAGES = datasets.load("fashion-mnist", "test").images
_SERVICE = "/inference.GRPCInferenceService"
_CHANNEL = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
]
_CALLERS = 64


@cache
def _expected(model: Path) -> np.ndarray:
    return Session(model.read_bytes()).run(IMAGES)


def _check(model: Path, probabilities: np.ndarray, batch: int) -> None:
    np.testing.assert_allclose(
        probabilities.reshape(batch, -1), _expected(model)[:batch], atol=1e-4
    )


def _oip_request(batch: int) -> bytes:
    tensor = {"name": "images", "datatype": "UINT8", "shape": [batch, 28, 28]}
    raw = [IMAGES[:batch].tobytes()]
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
    checked = min(batch, len(IMAGES))
    _check(model, answers.probabilities[:checked], checked)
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
    report = subprocess.check_output(command, text=True, timeout=seconds + 30)
    succeeded, failed = map(int, re.search(r"(\d+) succeeded, (\d+) failed", report).groups())
    received = int(re.search(r"\((\d+)\) data", report)[1])
    assert not failed and received >= 0.99 * succeeded * answer_size, report
    return succeeded / seconds


def oip_unary(server: Server, model: Path, seconds: float, batch: int) -> float:
    request = _oip_request(batch)
    with grpc.insecure_channel(server.target, _CHANNEL) as channel:
        reply = channel.unary_unary(f"{_SERVICE}/ModelInfer")(request, wait_for_ready=True)
    _check(model, _oip_answer(oip.ModelInferResponse.FromString(reply)), batch)
    frame = b"\0" + len(request).to_bytes(4, "big") + request
    callers = ["-c", 8, "-m", _CALLERS // 8] if batch == 1 else ["-c", 4, "-m", 2]
    headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    url = f"http://{server.target}{_SERVICE}/ModelInfer"
    return batch * _h2load(url, frame, len(reply), seconds, *callers, *headers)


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


async def _many_callers(
    call: Callable[[np.ndarray], Awaitable[int]], model: Path, seconds: float
) -> float:
    labels, turns = _expected(model).argmax(axis=1).tolist(), itertools.count()
    started = time.perf_counter()

    async def caller() -> None:
        while time.perf_counter() < started + seconds:
            at = next(turns) % len(IMAGES)
            assert await call(IMAGES[at]) == labels[at]

    await asyncio.gather(*(caller() for _ in range(_CALLERS)))
    return next(turns) / (time.perf_counter() - started)


def sdk_singles(server: Server, model: Path, seconds: float) -> float:
    async def run() -> float:
        async with AsyncClient(server.target) as client:

            async def call(image: np.ndarray) -> int:
                return (await client.classify(image)).label_id

            return await _many_callers(call, model, seconds)

    return uvloop.run(run())


def tritonclient_singles(server: Server, model: Path, seconds: float) -> float:
    async def run() -> float:
        async with tritonclient.grpc.aio.InferenceServerClient(server.target) as client:

            async def call(image: np.ndarray) -> int:
                tensor = tritonclient.grpc.aio.InferInput("images", [1, 28, 28], "UINT8")
                result = await client.infer("model", [tensor.set_data_from_numpy(image[None])])
                return result.as_numpy("probabilities").argmax()

            return await _many_callers(call, model, seconds)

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


_SINK = """
import socket, sys
link, space = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), bytearray(1 << 20)
while link.recv_into(space): pass
"""


def loopback_limit(seconds: float) -> float:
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
