"""The contests: what is measured, against whom, with which settings, and the ratio to reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import loads, rivals
from benchmarks.processes import WORK, sartor

SOFTMAX, CNN, FLOAT_CNN = (WORK / name / "model.onnx" for name in ("softmax", "cnn", "cnn-float"))


@dataclass(frozen=True)
class Entry:
    """One server, with one choice of its settings, under one load."""

    start: Callable
    load: Callable | None  # None where starting the server is itself the measurement
    model: Path = SOFTMAX
    settings: tuple = ()

    def __str__(self) -> str:
        chosen = dict(self.settings) | getattr(self.load, "keywords", {})
        return ", ".join(f"{name}={value}" for name, value in chosen.items())


@dataclass(frozen=True)
class Row:
    work: str
    ours: list[Entry]  # where there are several, a trial picks the best
    peers: dict[str, tuple[list[Entry], float | None]]  # with the ratio to reach, if any
    unit: str = "images/s"
    whole_product: bool = False

    @property
    def lower_is_better(self) -> bool:
        return self.unit != "images/s"


def _ours(load: Callable | None, model: Path = SOFTMAX) -> list[Entry]:
    return [Entry(sartor, load, model)]


def _choices(start: Callable, name: str, values: list, *options: Callable, **fixed) -> list[Entry]:
    model = fixed.pop("model", SOFTMAX)
    settings = [tuple((fixed | {name: value}).items()) for value in values]
    return [Entry(start, load, model, chosen) for chosen in settings for load in options]


_triton = partial(_choices, rivals.triton, "dynamic_batching", [False, True])
_mosec = partial(_choices, rivals.mosec, "max_batch", [1, 4, 32, 64])
_mlserver = partial(_choices, rivals.mlserver, "max_batch", [0, 32])


def _same_client(work: str, load: Callable, target: float, unit: str = "images/s") -> Row:
    return Row(work, _ours(load), {"Triton": (_triton(load), target)}, unit)


_streams = [partial(loads.oip_stream, batch=batch) for batch in (256, 512, 1024, 2048, 4096)]
_rest_batch, _rest_single = partial(loads.rest, batch=256), partial(loads.rest, batch=1)
_unary_single = partial(loads.oip_unary, batch=1)

ROWS = {
    "stream": Row(
        "ClassifyStream",
        _ours(loads.sdk_stream),
        {
            "Triton": (_triton(*_streams), 2),
            "Triton, allocator tuned": (_triton(*_streams, tuned=True), None),
        },
        whole_product=True,
    ),
    **{
        f"oip-{kind}-{batch}": _same_client(
            f"Open Inference gRPC, {kind}, batch {batch:,}", partial(load, batch=batch), 1.5
        )
        for kind, load in [("unary", loads.oip_unary), ("stream", loads.oip_stream)]
        for batch in (256, 1024)
    },
    "rest": Row("REST, binary, batch 256", _ours(_rest_batch), {"mosec": (_mosec(_rest_batch), 2)}),
    "sdk": Row(
        "Single images, 64 SDK callers",
        _ours(loads.sdk_singles),
        {"Triton": (_triton(loads.tritonclient_singles), 4)},
        whole_product=True,
    ),
    "http": Row(
        "Single images, HTTP, 64 connections",
        _ours(_rest_single),
        {"Triton": (_triton(_rest_single), 2), "mosec": (_mosec(_rest_single), None)},
    ),
    "unary": Row(
        "Single images, unary gRPC, 64 callers",
        _ours(_unary_single),
        {
            "KServe": ([Entry(rivals.kserve, _unary_single)], 1.5),
            "MLServer": (_mlserver(_unary_single), 1.5),
            "Triton": (_triton(_unary_single), None),
        },
    ),
    **{
        f"p{rank}": _same_client(
            f"One caller, one image, p{rank}", partial(loads.latency, percentile=rank), 1, "µs"
        )
        for rank in (50, 99)
    },
    "cnn": Row(
        "cnn, streamed",
        _ours(partial(loads.sdk_stream, batch=256), CNN),
        {
            "Triton, float export": (_triton(_streams[0], model=FLOAT_CNN), 2),
            "Triton, our file": (_triton(_streams[0], model=CNN), None),
        },
        whole_product=True,
    ),
    "start": Row(
        "Start to ready", _ours(None), {"Triton": ([Entry(rivals.triton, None)], 2)}, "ms"
    ),
    "memory": Row("Idle memory", _ours(None), {"Triton": ([Entry(rivals.triton, None)], 1)}, "MB"),
}
