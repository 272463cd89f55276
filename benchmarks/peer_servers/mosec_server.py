"""mosec has no tensor protocol, so it gets the cheapest one: bare pixels in, bare floats out."""

import os

import mosec
import numpy as np
from shared_model import predict, predict_each

BATCH = int(os.environ["MAX_BATCH"])


class Worker(mosec.Worker):
    def deserialize(self, data):
        return np.frombuffer(data, np.uint8).reshape(-1, 28, 28)

    def forward(self, data):
        return predict_each(data) if BATCH > 1 else predict(data)

    def serialize(self, data):
        return data.tobytes()


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Worker, max_batch_size=BATCH, max_wait_time=1)
    server.run()
