import os
import sys

# Triton's embedded Python ignores PYTHONPATH.
sys.path.insert(0, os.environ["MODEL_PACKAGES"])
sys.path.insert(0, os.environ["PYTHONPATH"])

import triton_python_backend_utils as triton
from shared_model import predict_each


class TritonPythonModel:
    def execute(self, requests):
        batches = [
            triton.get_input_tensor_by_name(request, "images").as_numpy() for request in requests
        ]
        return [
            triton.InferenceResponse([triton.Tensor("probabilities", answer)])
            for answer in predict_each(batches)
        ]
