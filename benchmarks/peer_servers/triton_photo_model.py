"""The usual way to serve a photo model: Pillow's decode and resize, and then the float graph."""

import io
import os
import sys

# Triton's embedded Python ignores PYTHONPATH.
sys.path.insert(0, os.environ["MODEL_PACKAGES"])
sys.path.insert(0, os.environ["PYTHONPATH"])

import numpy as np
import triton_python_backend_utils as triton
from PIL import Image, ImageOps
from shared_model import SIDE, predict_each


def pixels_of(file):
    photo = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    return np.asarray(ImageOps.fit(photo, (SIDE, SIDE), Image.Resampling.BICUBIC))


class TritonPythonModel:
    def execute(self, requests):
        files = [
            triton.get_input_tensor_by_name(request, "images").as_numpy() for request in requests
        ]
        batches = [np.stack([pixels_of(file) for file in tensor.ravel()]) for tensor in files]
        return [
            triton.InferenceResponse([triton.Tensor("probabilities", answer)])
            for answer in predict_each(batches)
        ]
