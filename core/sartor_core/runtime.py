"""Runs an ONNX graph. The only module that imports onnxruntime."""

import os
from typing import Any

import numpy as np

from sartor_core.arrays import Floats, Pixels
from sartor_core.errors import BadModel

# onnxruntime reports usage by default, and reads this switch while it is being imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

INPUT, OUTPUT = "images", "probabilities"
_FATAL_ONLY = 4


class Session:
    """A loaded graph. It may be run from several threads at once."""

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a thread for each batch scales better
        options.log_severity_level = _FATAL_ONLY  # failures also arrive as exceptions
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its exception types share no other base
            raise BadModel(f"onnxruntime cannot load it: {error}") from error

    def signature(self) -> list[tuple[str, str, list[Any]]]:
        """The name, type and shape after the batch axis of each input and output."""
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()]
        return [(tensor.name, tensor.type, tensor.shape[1:]) for tensor in tensors]

    def run(self, images: Pixels, chunk: int = 64) -> Floats:
        """Classify in chunks, which keeps the working set in cache and the arena small."""
        if len(images) > chunk:
            starts = range(0, len(images), chunk)
            return np.concatenate([self.run(images[at : at + chunk], chunk) for at in starts])
        probabilities: Floats = self._session.run([OUTPUT], {INPUT: images})[0]
        return probabilities
