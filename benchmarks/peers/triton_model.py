import os
import sys

sys.path[:0] = os.environ["MODEL_PATH"].split(os.pathsep)

import triton_python_backend_utils as triton
from shared_model import predict_each


class TritonPythonModel:
    def execute(self, requests):
        batches = [triton.get_input_tensor_by_name(it, "images").as_numpy() for it in requests]
        return [
            triton.InferenceResponse([triton.Tensor("probabilities", answer)])
            for answer in predict_each(batches)
        ]
