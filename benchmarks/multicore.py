"""Times what uses every core: models in Python, batch jobs, photo models and two workers.

python -m benchmarks.multicore [--write]
"""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnxruntime
import pandas

from benchmarks import loads, models, results
from benchmarks.contests import CNN, PHOTO, SOFTMAX
from benchmarks.conversion import phone_sized
from benchmarks.processes import SARTOR, measured, sartor
from sartor import Client, load
from sartor_core import datasets
from tests.core.forms import write_folder

Figures = Iterator[tuple[str, str]]


@click.command(help=__doc__)
@click.option("--write", is_flag=True, help="Replace the table in the docs.")
def main(write: bool) -> None:
    models.ensure("softmax", "cnn", "photo")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for row in (
            row for part in (_python, _jobs, _photos, _workers) for row in part(Path(scratch))
        ):
            print(": ".join(row), file=sys.stderr)
            rows.append(row)
    print(text := results.table(["Work", "Measured"], "<<", rows))
    if write:
        results.replace_block(results.DOCS / "performance.md", "both-cores", text)


def _seconds(work: Callable, times: int = 9) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=times))


def _python(_scratch: Path) -> Figures:
    start = partial(subprocess.run, [sys.executable, "-c", "import sartor"], check=True)
    yield "Starting Python and `import sartor`", f"{_seconds(start):.2f} s"
    for file in (SOFTMAX, CNN):
        model, bare = load(file), onnxruntime.InferenceSession(file)
        cells, sizes = [], (1, 1000, 10_000, 100_000)[: 4 if file == SOFTMAX else 3]
        for size in sizes:
            images, rounds = loads.IMAGES[np.arange(size) % 10_000], []
            works = (
                partial(model.classify_batch, images),
                partial(bare.run, None, {"images": images}),
            )
            for _ in range(5):
                rounds.append([_seconds(work, 31 if file == SOFTMAX else 1) for work in works])
                time.sleep(0.1)  # onnxruntime's own threads spin for a while after a run
            ours, theirs = np.median(rounds, axis=0)
            cells.append(f"{size / ours:,.0f} ({theirs / ours:.0%})")
        yield (
            f"`classify_batch` with `{model.card.model}` on "
            f"{'; '.join(f'{size:,}' for size in sizes)} "
            "arrays, and its share of bare onnxruntime's rate",
            f"{'; '.join(cells)} images/s",
        )


def _jobs(scratch: Path) -> Figures:
    test = datasets.load("fashion-mnist", "test")
    for name, copies in {"few": 1, "many": 20}.items():
        write_folder(scratch / name, test[np.tile(np.arange(10_000), copies)])

    def job(name: str, out: str, *flags: object) -> list:
        return ["classify", scratch / name, "--out", scratch / out, "--resume", *flags]

    local = ["--model", SOFTMAX]
    timings = [measured(*job(name, f"{name}.csv", *local))[0] for name in ("few", "many")]
    yield (
        "`classify --out` of 10,000; 200,000 small PNG files, with a model file",
        "; ".join(timings),
    )
    with sartor(SOFTMAX, pinned=False) as server:
        served = ["--target", server.target]
        timings = [measured(*job(name, f"{name}.jsonl", *served))[0] for name in ("few", "many")]
    yield "The same through a server", "; ".join(timings)

    for _ in range(3):
        with subprocess.Popen([*SARTOR, *job("many", "killed.csv", *local)]) as running:
            time.sleep(5)
            assert running.poll() is None
            running.kill()
    measured(*job("many", "killed.csv", *local))
    assert (scratch / "killed.csv").read_bytes() == (scratch / "many.csv").read_bytes()
    assert pandas.read_csv(scratch / "killed.csv").path.nunique() == 200_000
    yield "`--resume` with all 200,000 done", measured(*job("many", "killed.csv", *local))[0]


def _photos(_scratch: Path) -> Figures:
    files = sorted(models.SHOP.glob("validation/*/*"))
    photos = [files[0].read_bytes(), phone_sized(files[0])]
    with sartor(PHOTO, pinned=False) as server, Client(server.target) as client:

        def over_http(photo: bytes) -> None:
            with urllib.request.urlopen(f"{server.url}/v1/classify?pictures=1", photo) as answer:
                answer.read()

        for name, classify in {
            "in Python": load(PHOTO).classify,
            "over gRPC": client.classify,
            "as the web page asks": over_http,
        }.items():
            waits = (f"{1000 * _seconds(partial(classify, photo), 15):.0f} ms" for photo in photos)
            yield f"`pretrained` {name}: one JPEG of 300 pixels; of 12 megapixels", "; ".join(waits)
    timing = measured("classify", models.SHOP / "validation", "--model", PHOTO)[0]
    yield f"`classify` of {len(files)} photos with a `pretrained` model file", timing


def _workers(_scratch: Path) -> Figures:
    """The load shares the two cores, so this shows little gain where it is heavy itself."""
    for title, (file, run) in {
        "`softmax`, single images": (SOFTMAX, loads.classify_unary),
        "`cnn`, streamed": (CNN, partial(loads.sdk_stream, batch=256, streams=8)),
        "`pretrained`, JPEG files": (PHOTO, partial(loads.jpeg_files, large=False, callers=16)),
    }.items():
        rates = []
        for count in (1, 2):
            with sartor(file, "--workers", count, pinned=False) as server:
                time.sleep(2)  # it is ready as soon as one worker is
                rates.append(statistics.median(run(server, file, 1.5) for _ in range(3)))
        yield f"`--workers` 1; 2 with {title}", f"{rates[0]:,.0f}; {rates[1]:,.0f} images/s"


if __name__ == "__main__":
    main()
