"""Runs an ONNX graph. The only module that imports onnxruntime."""

import os
import timeit
from typing import Any

import numpy as np

from sartor_core.arrays import Floats, Images, Pixels
from sartor_core.errors import BadModel
from sartor_core.form import is_photo
from sartor_core.scores import Scores

# onnxruntime reports usage by default, and reads this switch while it is being imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

INPUT, OUTPUT, DISTANCES = "images", "probabilities", "distances"
_FATAL_ONLY = 4
_HEAVY = 5e-6  # seconds per image, above which activations crowd the cache


class Session:
    """A loaded graph. It may be run from several threads at once."""

    def __init__(self, graph: bytes, threads: int = 1, spin: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Idle threads spin between a run's operators, and with `spin` for a moment after it.
        options.add_session_config_entry("session.force_spinning_stop", "0" if spin else "1")
        options.log_severity_level = _FATAL_ONLY  # failures also arrive as exceptions
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its exception types share no other base
            raise BadModel(f"onnxruntime cannot load it: {error}") from error
        self._outputs = [tensor.name for tensor in self._session.get_outputs()]
        shape = tuple(self.signature()[0][2])
        self._one_by_one = all(type(it) is int for it in shape) and is_photo(shape)
        self._chunk, self._threads = 64, threads

    def signature(self) -> list[tuple[str, str, list[Any]]]:
        """The name, type and shape after the batch axis of each input and output."""
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()]
        return [(tensor.name, tensor.type, tensor.shape[1:]) for tensor in tensors]

    def warm_up(self, samples: Pixels) -> float:
        """Time the graph, and choose the size of its chunks. Gives the seconds for an image."""
        images = np.resize(samples, (1 if self._one_by_one else self._chunk, *samples.shape[1:]))
        seconds = min(timeit.repeat(lambda: self.run(images), number=1, repeat=3)) / len(images)
        self._chunk = 32 if seconds > _HEAVY else 4096 if self._threads == 1 else 16_384
        return seconds

    def run(self, images: Images, chunk: int = 0) -> Floats:
        return self.scores(images, chunk).probabilities

    def scores(self, images: Images, chunk: int = 0) -> Scores:
        """Classify in chunks, which keeps the working set in cache and the arena small."""
        chunk = 1 if self._one_by_one else chunk or self._chunk
        if len(images) <= chunk:
            return Scores(*self._session.run(self._outputs, {INPUT: np.asarray(images)}))
        outputs = [
            self._session.run(self._outputs, {INPUT: np.asarray(images[at : at + chunk])})
            for at in range(0, len(images), chunk)
        ]
        return Scores(*map(np.concatenate, zip(*outputs, strict=True)))
