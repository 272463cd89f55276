"""The model as every peer runs it: one thread, and in chunks where that is faster."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = 1
_session = onnxruntime.InferenceSession(os.environ["MODEL_FILE"], _options)
SIDE = _session.get_inputs()[0].shape[1]
_CHUNK = int(os.environ["MODEL_CHUNK"])


def predict(images):
    if len(images) <= _CHUNK:
        return _session.run(None, {"images": images})[0]
    return np.concatenate(
        [predict(images[at : at + _CHUNK]) for at in range(0, len(images), _CHUNK)]
    )


def predict_each(batches):
    """Run the requests of a dynamic batch together."""
    if len(batches) == 1:
        return [predict(batches[0])]
    ends = np.cumsum([len(batch) for batch in batches])
    return np.split(predict(np.concatenate(batches)), ends[:-1])
