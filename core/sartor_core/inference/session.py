"""Runs an ONNX graph as its measured cost calls for. Only this imports onnxruntime."""

import math
import os
import random
import timeit
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Floats, Images
from sartor_core.errors import BadModel
from sartor_core.limits import MIB

# onnxruntime reports usage by default, and reads this switch while it is being imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

INPUT = "images"
_COSTLY = 0.001  # seconds an image; for less, sharing it among threads costs what it saves
_CHUNK_SECONDS, _CHUNK_BYTES = 0.001, 4 * MIB  # for each thread; more would crowd the cache
_LEAST_CHUNK = 32  # images of a cheap graph; for fewer, starting each run would tell
_FATAL_ONLY = 4


class Session:
    """A loaded graph. It may be run from several threads at once.

    A costly graph spreads each image over `cpus`. A cheap one does so only for `one_caller`, who
    brings large batches. Without a `chunk`, the cost also decides how many images share a run.
    """

    def __init__(
        self, graph: bytes, cpus: int = 1, one_caller: bool = False, chunk: int = 0
    ) -> None:
        try:
            self._open(graph, cpus, one_caller, chunk)
            if cpus > 1 and not one_caller and not self.is_costly:
                self._open(graph, 1, one_caller, chunk)
        except Exception as error:  # its exception types share no other base
            raise BadModel(f"onnxruntime cannot run it: {error}") from error

    def signature(self) -> list[tuple[str, str, list[Any]]]:
        """The name, type and shape after the batch axis of each input and output."""
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()]
        return [(tensor.name, tensor.type, tensor.shape[1:]) for tensor in tensors]

    def run(self, images: Images) -> Floats:
        """The first output alone."""
        return self.outputs(images)[0]

    def outputs(self, images: Images) -> list[NDArray[Any]]:
        if len(images) <= self.chunk:
            outputs: list[NDArray[Any]] = self._session.run(
                self._names, {INPUT: np.asarray(images)}
            )
            return outputs
        starts = range(0, len(images), self.chunk)
        chunks = (self.outputs(images[start : start + self.chunk]) for start in starts)
        return list(map(np.concatenate, zip(*chunks, strict=True)))

    def _open(self, graph: bytes, threads: int, spin: bool, chunk: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Idle threads spin between a run's operators, and with `spin` for a moment after it.
        options.add_session_config_entry("session.force_spinning_stop", "0" if spin else "1")
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.log_severity_level = _FATAL_ONLY  # failures also arrive as exceptions
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._names = [tensor.name for tensor in self._session.get_outputs()]

        shape = self.signature()[0][2]
        self.seconds_per_image = self._time([1, *shape])
        if (count := min(chunk or 64, int(4 * _COSTLY / self.seconds_per_image))) > 1:
            self.seconds_per_image = self._time([count, *shape]) / count
        self.is_costly = self.seconds_per_image * threads > _COSTLY
        by_time = max(_CHUNK_SECONDS / self.seconds_per_image, _LEAST_CHUNK)
        fitting = 1 if self.is_costly else threads * min(by_time, _CHUNK_BYTES / math.prod(shape))
        self.chunk = chunk or 2 ** int(math.log2(max(1, fitting)))

    def _time(self, shape: list[int]) -> float:
        # Noise is unfamiliar, so a model of two stages takes its longest.
        noise = random.Random(0).randbytes(math.prod(shape))  # NumPy's generator is slow to import
        inputs = {INPUT: np.frombuffer(noise, np.uint8).reshape(shape)}
        return min(timeit.repeat(lambda: self._session.run(None, inputs), number=1, repeat=3))
