"""The contests: what is measured, against whom, and with which settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import loads, peers
from benchmarks.processes import WORK, sartor

SOFTMAX, CNN, FLOAT_CNN = (WORK / name / "model.onnx" for name in ("softmax", "cnn", "cnn-float"))
PHOTO, FLOAT_PHOTO = (WORK / name / "model.onnx" for name in ("photo", "photo-float"))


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
    peers: dict[str, list[Entry]]
    unit: str = "images/s"
    whole_product: bool = False
    has_limit: bool = False  # it is compared with what the loopback copy and the model allow

    @property
    def lower_is_better(self) -> bool:
        return self.unit != "images/s"


def _ours(load: Callable | None, model: Path = SOFTMAX) -> list[Entry]:
    return [Entry(sartor, load, model)]


def _choices(start: Callable, name: str, values: list, *options: Callable, **fixed) -> list[Entry]:
    model = fixed.pop("model", SOFTMAX)
    settings = [tuple((fixed | {name: value}).items()) for value in values]
    return [Entry(start, load, model, chosen) for chosen in settings for load in options]


_triton = partial(_choices, peers.triton, "dynamic_batching", [False, True])
_mosec = partial(_choices, peers.mosec, "max_batch", [1, 4, 32, 64])
_mlserver = partial(_choices, peers.mlserver, "max_batch", [0, 32])


def _both_tritons(*options: Callable) -> dict[str, list[Entry]]:
    return {"Triton": _triton(*options), "Triton, allocator tuned": _triton(*options, tuned=True)}


def _at_each_size(load: Callable) -> list[Callable]:
    return [partial(load, batch=batch) for batch in (256, 512, 1024, 2048, 4096)]


_streams = _at_each_size(loads.oip_stream)
_rest_batch, _rest_single = partial(loads.rest, batch=256), partial(loads.rest, batch=1)
_unary_single = partial(loads.oip_unary, batch=1)

ROWS = {
    "unary": Row(
        "ModelInfer, single images, 64 callers",
        _ours(_unary_single),
        {
            "Triton": _triton(_unary_single),
            "KServe": [Entry(peers.kserve, _unary_single)],
            "MLServer": _mlserver(_unary_single),
        },
    ),
    "classify": Row(
        "Classify, single images, 64 callers",
        _ours(loads.classify_unary),
        {"Triton": _triton(_unary_single)},
        whole_product=True,
    ),
    **{
        f"p{rank}": Row(
            f"One caller, one image, p{rank}", _ours(load), {"Triton": _triton(load)}, "µs"
        )
        for rank in (50, 99)
        for load in [partial(loads.latency, percentile=rank)]
    },
    **{
        f"unary-{batch}": Row(f"ModelInfer, batch {batch:,}", _ours(load), _both_tritons(load))
        for batch in (256, 1024)
        for load in [partial(loads.oip_unary, batch=batch)]
    },
    "stream": Row(
        "ClassifyStream through the SDK",
        [Entry(sartor, load) for load in _at_each_size(loads.sdk_stream)],
        _both_tritons(*_streams),
        whole_product=True,
        has_limit=True,
    ),
    "oip-stream": Row(
        "ModelStreamInfer",
        [Entry(sartor, load) for load in _streams],
        _both_tritons(*_streams),
        has_limit=True,
    ),
    "http": Row(
        "REST, single images, 64 connections",
        _ours(_rest_single),
        {"mosec": _mosec(_rest_single), "Triton": _triton(_rest_single)},
    ),
    "rest": Row("REST, binary, batch 256", _ours(_rest_batch), {"mosec": _mosec(_rest_batch)}),
    "cnn": Row(
        "cnn, streamed",
        _ours(partial(loads.sdk_stream, batch=256), CNN),
        {
            "Triton, float export": _triton(_streams[0], model=FLOAT_CNN),
            "Triton, our file": _triton(_streams[0], model=CNN),
        },
        whole_product=True,
    ),
    **{
        name: Row(
            f"pretrained, {files}",
            _ours(load, PHOTO),
            {
                "Triton, float export": [Entry(peers.triton, load, FLOAT_PHOTO)],
                "Triton, our file": [Entry(peers.triton, load, PHOTO)],
            },
            whole_product=True,
        )
        for name, files, load in [
            ("photo", "JPEG files of 300 pixels", partial(loads.jpeg_files, large=False)),
            ("photo-large", "JPEG files of 12 megapixels", partial(loads.jpeg_files, large=True)),
        ]
    },
    "start": Row("Start to ready", _ours(None), {"Triton": [Entry(peers.triton, None)]}, "ms"),
    "memory": Row("Idle memory", _ours(None), {"Triton": [Entry(peers.triton, None)]}, "MB"),
}
