"""Runs in a pod. Calls the Services with each kind of client, and keeps printing the counts."""

import http.client
import json
import os
import threading
import time
from collections import Counter

import grpc
import numpy as np

from sartor.v1 import classifier_pb2 as pb
from sartor.v1.classifier_pb2_grpc import ClassifierServiceStub
from sartor_client import Client

AUTHORIZATION = f"Bearer {os.environ['SARTOR_TOKEN']}"
IMAGE = np.arange(784, dtype=np.uint8).reshape(28, 28)
counts = Counter()


def sdk():
    client = Client("sartor-headless:50051")
    return lambda: client.classify(IMAGE).model.version


def sdk_stream():
    client = Client("sartor-headless:50051")
    return lambda: max(it.model.version for it in client.stream([IMAGE] * 50))


def stock(target, policy):
    stub = ClassifierServiceStub(grpc.insecure_channel(target, [("grpc.lb_policy_name", policy)]))
    request = pb.ClassifyRequest(pixels=IMAGE.tobytes(), count=1, height=28, width=28)
    return lambda: stub.Classify(request, 10, [("authorization", AUTHORIZATION)]).model.version


def keep_alive():
    """`http.client` retries nothing, and does not notice that an idle connection has closed."""
    connection = http.client.HTTPConnection("sartor", 8000, timeout=10)
    tensor = {"name": "images", "datatype": "UINT8", "shape": [1, 28, 28], "data": [IMAGE.tolist()]}
    path, body = "/v2/models/fashion-mnist/infer", json.dumps({"inputs": [tensor]})

    def call():
        try:
            connection.request("POST", path, body, {"Authorization": AUTHORIZATION})
            answer = json.load(connection.getresponse())
            assert "model_version" in answer, answer
            return answer["model_version"]
        except Exception:
            connection.close()
            raise

    return call


def repeat(name, call, pause):
    while True:
        try:
            outcome = f"version {call()}"
        except Exception as error:
            outcome = f"lost: {error!r:.300}"
        counts[f"{name}, {outcome}"] += 1
        time.sleep(pause)


for caller in [
    ("SDK", sdk(), 0.01),
    ("SDK stream", sdk_stream(), 0.1),
    ("gRPC pick_first", stock("dns:///sartor-headless:50051", "pick_first"), 0.01),
    ("gRPC round_robin", stock("dns:///sartor-headless:50051", "round_robin"), 0.01),
    ("gRPC through the Service", stock("sartor:50051", "pick_first"), 0.01),
    ("HTTP keep-alive", keep_alive(), 0.01),
    ("HTTP keep-alive every 3 s", keep_alive(), 3),
]:
    threading.Thread(target=repeat, args=caller, daemon=True).start()
while True:
    time.sleep(1)
    print(json.dumps(dict(counts)), flush=True)
