"""What canaries, shadows, logs, traces and many stored versions cost.

python -m benchmarks.rollouts [--write]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import click
import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import loads, models, results
from benchmarks.contests import CNN, PHOTO, SOFTMAX
from benchmarks.processes import CLIENT_CORE, SARTOR, Server, sartor
from sartor_client import Client
from sartor_core.allocator import keep_freed_memory
from sartor_core.model import model_file

_ROUNDS = 5
_LOADS = {
    "Single images": partial(loads.classify_unary, model=SOFTMAX, seconds=1),
    "A stream": partial(loads.sdk_stream, model=SOFTMAX, seconds=1),
}
# The spans are made and encoded in full, and then written to the server's log.
_TRACING = {"OTEL_TRACES_EXPORTER": "console"}
_SAMPLING = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}


@click.command(help=__doc__)
@click.option("--write", is_flag=True, help="Replace the table in the docs.")
def main(write: bool) -> None:
    models.ensure("softmax", "cnn", "photo")
    os.sched_setaffinity(0, {CLIENT_CORE})
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        rates = results.table(["With", *_LOADS], "<>>", _rates(Path(scratch)))
        header = ["On disk", "Start to ready", "Idle memory", "First request for an old version"]
        stored = results.table(header, "<>>>", _stored(Path(scratch)))
    print(text := f"{rates}\n\n{stored}")
    if write:
        results.replace_block(results.DOCS / "performance.md", "rollouts", text)


def _rates(scratch: Path) -> Iterator[list[str]]:
    def on_trial(file: Path, *flags: str) -> Server:
        folder = _folder(Path(tempfile.mkdtemp(dir=scratch)), SOFTMAX, 1)
        publish = [*SARTOR, "publish", file, folder, "--name", "model", *flags]
        subprocess.run(publish, check=True, capture_output=True)
        return sartor(folder)

    def with_variables(variables: dict[str, str]) -> Server:
        with mock.patch.dict(os.environ, variables):
            return sartor(SOFTMAX)

    for title, start in {
        "A canary at 5%": lambda: on_trial(SOFTMAX, "--traffic", "5"),
        "A `softmax` shadow": lambda: on_trial(SOFTMAX, "--shadow"),
        "A `cnn` shadow": lambda: on_trial(CNN, "--shadow"),
        "A shadow that takes 0.1 s a run": lambda: on_trial(_slowed(scratch), "--shadow"),
        "300 versions on disk": lambda: sartor(_folder(scratch / "many", SOFTMAX, 300)),
        "`--access-log`": lambda: sartor(SOFTMAX, "--access-log"),
        "Traces of 1% of the calls": lambda: with_variables(_TRACING | _SAMPLING),
        "Traces of every call": lambda: with_variables(_TRACING),
    }.items():
        # Both are new, since h2load fails when an old server renews its connections.
        with start() as server, sartor(SOFTMAX) as plain:
            row = [title, *(f"{_share(load, server, plain):.0%}" for load in _LOADS.values())]
        print(row, file=sys.stderr)
        yield row


def _share(load: partial, server: Server, plain: Server) -> float:
    """The other server is suspended, or a shadow's work would slow both alike."""

    def alone(running: Server, other: Server) -> float:
        with ExitStack() as stack:
            other.process.suspend()
            stack.callback(other.process.resume)
            return load(running)

    return statistics.median(alone(server, plain) / alone(plain, server) for _ in range(_ROUNDS))


def _stored(scratch: Path) -> Iterator[list[str]]:
    for kind, file in {"softmax": SOFTMAX, "pretrained": PHOTO}.items():
        for count in (2, 300):
            folder = _folder(scratch / f"{kind}-{count}", file, count)
            ready, memory, first = np.median([_start_and_pin(folder) for _ in range(5)], axis=0)
            yield [
                f"{count} versions of `{kind}`",
                f"{ready:.2f} s",
                f"{memory:.0f} MB",
                f"{first:.2f} s",
            ]


def _start_and_pin(folder: Path) -> tuple[float, float, float]:
    with sartor(folder) as server, Client(server.target) as client:
        time.sleep(1)
        memory, card = server.megabytes(), client.models(loaded_only=True).find().card
        started = time.perf_counter()
        client.classify(np.zeros(card.shape, np.uint8), version=1)
        return server.seconds_to_ready, memory, time.perf_counter() - started


def _folder(folder: Path, file: Path, versions: int) -> Path:
    for version in range(1, versions + 1):
        (place := folder / f"model/{version}").mkdir(parents=True)
        copy = shutil.copy if version == 1 else os.link
        copy(file if version == 1 else folder / "model/1/model.onnx", place / "model.onnx")
    return folder


def _slowed(scratch: Path) -> Path:
    """The softmax model, with a large product of matrices that adds nothing to its answers."""
    card, model = model_file.unseal(SOFTMAX.read_bytes())[0], onnx.load(SOFTMAX)
    del model.metadata_props[:]
    graph, node = model.graph, helper.make_node
    next(node for node in graph.node if "probabilities" in node.output).output[0] = "plain"
    graph.initializer.append(numpy_helper.from_array(np.array([1700, 1700]), "square"))
    graph.node.extend(
        [
            node("ReduceMin", ["plain"], ["least"], keepdims=0),
            node("Floor", ["least"], ["zero"]),
            node("Expand", ["zero", "square"], ["zeros"]),
            node("MatMul", ["zeros", "zeros"], ["product"]),
            node("ReduceMax", ["product"], ["nothing"], keepdims=0),
            node("Add", ["plain", "nothing"], ["probabilities"]),
        ]
    )
    (path := scratch / "slow.onnx").write_bytes(model_file.seal(model.SerializeToString(), card))
    return path


if __name__ == "__main__":
    main()
