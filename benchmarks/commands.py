"""Times what has no peer: commands, batch sizes, data forms, photos, TLS and a fixed arrival rate.

python -m benchmarks.commands [--write]
"""

import asyncio
import io
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import trustme
import uvloop
from PIL import Image

from benchmarks import loads, models, results
from benchmarks.contests import CNN, SOFTMAX
from benchmarks.processes import CLIENT_CORE, Server, measured, sartor
from sartor_client import AsyncClient, Client, Tls
from sartor_core import datasets
from sartor_core.allocator import keep_freed_memory
from tests.core.forms import csv_text, write_folder, write_idx

Figures = Iterator[tuple[str, str]]


@click.command(help=__doc__)
@click.option("--write", is_flag=True, help="Replace the table in the docs.")
def main(write: bool) -> None:
    models.ensure("softmax", "cnn")
    keep_freed_memory()
    rows = []
    with tempfile.TemporaryDirectory() as scratch, sartor(SOFTMAX) as server:
        for part in (_commands, _data_forms, _scale, _interfaces, _arrivals):
            for row in part(server, Path(scratch)):
                print(": ".join(row), file=sys.stderr)
                rows.append(row)
    print(text := results.table(["Work", "Measured"], "<<", rows))
    if write:
        results.replace_block(results.DOCS / "performance.md", "alone", text)


def _commands(server: Server, scratch: Path) -> Figures:
    (image := scratch / "one.png").write_bytes(_encoded(Image.fromarray(loads.IMAGES[0]), "PNG"))
    target = ["--target", server.target]
    for name, arguments in {
        "`sartor models`": ["models", *target],
        "`sartor classify` of one file": ["classify", image, *target],
        "`sartor evaluate`": ["evaluate", *target],
        "`sartor evaluate --report`": ["evaluate", *target, "--report", scratch / "report.html"],
        "`sartor compare`": ["compare", "model", "model", *target],
        "`sartor compare --report` of two files, one of them `cnn`": [
            "compare",
            SOFTMAX,
            CNN,
            "--report",
            scratch / "report.html",
        ],
        "`sartor publish`": ["publish", SOFTMAX, scratch / "served"],
    }.items():
        yield name, measured(*arguments, times=5)[0]
    yield "`sartor show`", measured("show", "--out", scratch / "images.png")[0]
    yield "`sartor train`", measured("train", "--out", scratch / "model.onnx")[0]


def _data_forms(server: Server, scratch: Path) -> Figures:
    test, target = datasets.load("fashion-mnist", "test"), ["--target", server.target]
    for form, save in {
        "IDX": lambda path, examples: write_idx(path, "t10k", examples),
        "npz": lambda path, examples: np.savez(path, examples.images, examples.labels),
        "CSV": lambda path, examples: path.write_text(csv_text(examples)),
        "PNG folders": write_folder,
    }.items():
        timings = []
        for copies in (1, 10):
            save(
                path := scratch / f"{copies}.{form[:3].lower()}",
                test[np.tile(np.arange(10_000), copies)],
            )
            timings.append(measured("evaluate", *target, "--data", path)[0])
        yield f"`evaluate` from {form}: 10,000 and 100,000 images", "; ".join(timings)
    folders = [scratch / "1.png/Bag", scratch / "1.png"]
    timings = [measured("classify", folder, *target, "--json")[0] for folder in folders]
    yield "`classify` of 1,000 and 10,000 files", "; ".join(timings)


def _scale(server: Server, scratch: Path) -> Figures:
    training, test = (datasets.load("fashion-mnist", split) for split in ("train", "test"))
    write_idx(scratch / "large", "train", training[np.tile(np.arange(60_000), 10)])
    write_idx(scratch / "large", "t10k", test)
    yield (
        "`train` on 600,000 images",
        measured("train", "--data", scratch / "large", "--out", scratch / "m")[0],
    )

    write_idx(scratch / "million", "t10k", test[np.tile(np.arange(10_000), 100)])
    os.sched_setaffinity(0, {CLIENT_CORE})  # from here on, the load has one core
    flags = ["--target", server.target, "--data", scratch / "million", "--json"]
    runs = [
        (measured("evaluate", *flags), loads.sdk_stream(server, SOFTMAX, 0.7)) for _ in range(3)
    ]
    share = statistics.median(
        json.loads(out)["images_per_second"] / rate for (_, out), rate in runs
    )
    yield (
        "`evaluate` of a million images (784 MB)",
        f"{runs[-1][0][0]}; {share:.0%} of the streaming rate",
    )


def _interfaces(server: Server, scratch: Path) -> Figures:
    sizes = [1, 16, 256, 1024, 4096, 16_384, 65_536]
    for name, load in {
        "ModelStreamInfer": loads.oip_stream,
        "The SDK's `stream`": loads.sdk_stream,
    }.items():
        runs = [[load(server, SOFTMAX, 1, batch=size) for size in sizes] for _ in range(5)]
        yield f"{name} at batch {_listed(sizes)}", f"{_listed(np.median(runs, axis=0))} images/s"
    rates = [loads.packed_singles(server, 1), loads.classify_unary(server, SOFTMAX, 1)]
    yield (
        "Single images from `h2load`: on two streams; in unary calls",
        f"{_listed(rates)} images/s",
    )
    rates = [loads.sdk_singles(server, SOFTMAX, 1, callers) for callers in (1, 64)]
    yield "`AsyncClient.classify` from 1; 64 callers", f"{_listed(rates)} images/s"
    with sartor(SOFTMAX, "--grpc-stack", "grpcio", "--http10") as slower:
        rates = [loads.classify_unary(slower, SOFTMAX, 1), loads.sdk_stream(slower, SOFTMAX, 1)]
        yield "`--grpc-stack grpcio`: single images; a stream", f"{_listed(rates)} images/s"
        rates = [loads.rest(slower, SOFTMAX, 1, size) for size in (1, 256)]
        yield "`--http10`: binary REST at batch 1; 256", f"{_listed(rates)} images/s"
    rates = [loads.rest(server, SOFTMAX, 1, size, binary=False) for size in (1, 256)]
    yield "REST with JSON at batch 1; 256", f"{_listed(rates)} images/s"

    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := scratch / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := scratch / "own.pem"
    )
    with sartor(SOFTMAX, "--tls-cert", pem, "--tls-key", pem, ready_path="") as secure:
        yield (
            "ClassifyStream over TLS",
            f"{loads.sdk_stream(secure, SOFTMAX, 1.5, tls=Tls(ca)):,.0f} images/s",
        )

    with Client(server.target) as client:
        for size in [(640, 480), (4000, 3000)]:
            photo = _photo(size)
            wait = statistics.median(client.classify_batch([photo]).seconds for _ in range(15))
            yield (
                f"A {size[0]}×{size[1]} JPEG of {len(photo) / 1e6:.1f} MB",
                f"{1000 * wait:.0f} ms",
            )


def _arrivals(server: Server, _scratch: Path) -> Figures:
    """Latency counts from when a call was due, so a slow answer cannot hide the calls behind it."""

    async def waits_at(rate: int) -> list[float]:
        async def call(due: float) -> None:
            await client.classify(loads.IMAGES[len(waits) % 10_000])
            waits.append(time.perf_counter() - due)

        waits: list[float] = []
        async with AsyncClient(server.target) as client, asyncio.TaskGroup() as calls:
            await asyncio.gather(*(client.models() for _ in range(4)))
            started = time.perf_counter()
            for number in range(3 * rate):
                while (early := started + number / rate - time.perf_counter()) > 0:
                    await asyncio.sleep(max(early, 0.001))
                calls.create_task(call(started + number / rate))
        return waits

    for rate in (500, 10_000):
        p50, p99 = 1000 * np.percentile(uvloop.run(waits_at(rate)), [50, 99])
        yield (
            f"Single SDK calls arriving at {rate:,} a second",
            f"p50 {p50:.1f} ms, p99 {p99:.1f} ms",
        )


def _photo(size: tuple[int, int]) -> bytes:
    """A pullover on a coloured floor, with enough noise to be as large as a phone's file."""
    floor = Image.new("RGB", size, (150, 110, 70))
    shape = Image.fromarray(loads.IMAGES[1]).resize((size[1] * 3 // 4,) * 2)
    floor.paste((30, 40, 110), (size[0] // 5, size[1] // 8), shape)
    noise = np.random.default_rng(0).normal(0, 5, (size[1], size[0], 1))
    return _encoded(
        Image.fromarray((np.asarray(floor) + noise).clip(0, 255).astype(np.uint8)), "JPEG"
    )


def _encoded(image: Image.Image, kind: str) -> bytes:
    image.save(file := io.BytesIO(), kind, quality=92)
    return file.getvalue()


def _listed(values: list) -> str:
    return "; ".join(f"{value:,.0f}" for value in values)


if __name__ == "__main__":
    main()
