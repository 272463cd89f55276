"""Seeded damage to good requests, on every route that takes images."""

import json
import random
from collections import Counter

import grpc

from sartor.inference import inference_pb2
from sartor.v1 import classifier_pb2 as pb
from tests.harness import pixels_request, png

ODD_VALUES = [None, -1, 0, 2**63, 1.5, "", "x", True, [], [[]], [-1, 28, 28], [None], {}, {"a": []}]
ODD_NUMBERS = [0, 1, 27, 28, 2**31 - 1]


def mutated(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(min(len(content), chance.choice([60, 10**6])) + 1)
        content[at : at + chance.choice([0, 1, 1, 9, 10**6])] = chance.randbytes(
            chance.randint(0, 3)
        )
    return bytes(content)


def with_odd_value(node, chance):
    if not isinstance(node, dict | list) or not node or chance.random() < 0.15:
        return chance.choice(ODD_VALUES)
    key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
    changed = node.copy()
    changed[key] = with_odd_value(node[key], chance)
    return changed


def test_malformed_requests_never_fault_the_server(serve_each, folder, fashion, long):
    server, chance, image = serve_each(folder), random.Random(0), fashion.images[:1]
    tensor = {"name": "images", "datatype": "UINT8", "shape": [1, 28, 28]}
    rest = {
        "id": "1",
        "parameters": {"binary_data_output": True},
        "inputs": [tensor | {"data": image.tolist(), "parameters": {}}],
        "outputs": [{"name": "probabilities", "parameters": {"binary_data": False}}],
    }
    form = b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n%s\r\n--b--\r\n' % png(
        image[0]
    )
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}

    def rpc(method, message):
        try:
            server.channel.unary_unary(method)(message, timeout=30)
        except grpc.RpcError as error:
            return "BAD_PROTOBUF" if "valid protobuf" in error.details() else error.code().name
        return "OK"

    def classify(message):
        return rpc(f"/sartor.v1.ClassifierService/Classify{chance.choice(['', 'Stream'])}", message)

    def infer(datatype, shape, damage):
        inputs = [tensor | {"datatype": datatype, "shape": shape}]
        request = inference_pb2.ModelInferRequest(
            inputs=inputs, raw_input_contents=[image.tobytes()]
        )
        method = chance.choice(["ModelInfer", "ModelStreamInfer", "ModelMetadata", "ModelReady"])
        return rpc(f"/inference.GRPCInferenceService/{method}", damage(request.SerializeToString()))

    def numbers(count):
        return chance.choices(ODD_NUMBERS, k=count)

    def post(body, headers=None):
        return server.http("/v2/models/shop/infer", body, headers)[0]

    kinds = [
        lambda: classify(
            mutated(pixels_request(image, id="1", model="shop").SerializeToString(), chance)
        ),
        lambda: classify(
            pixels_request(
                image, **dict(zip(["count", "height", "width"], numbers(3), strict=True))
            ).SerializeToString()
        ),
        lambda: classify(
            pb.ClassifyRequest(files=[mutated(png(image[0]), chance)]).SerializeToString()
        ),
        lambda: infer("UINT8", [1, 28, 28], lambda message: mutated(message, chance)),
        lambda: infer(
            chance.choice(["UINT8", "BYTES"]), [-1, *numbers(3)][chance.randint(0, 4) :], bytes
        ),
        lambda: post(json.dumps(with_odd_value(rest, chance)).encode()),
        lambda: post(json.dumps(with_odd_value(rest, chance)).encode()),
        lambda: post(mutated(json.dumps(rest).encode(), chance)),
        lambda: post(
            json.dumps(rest).encode(),
            {"Inference-Header-Content-Length": str(chance.choice(ODD_VALUES))},
        ),
        lambda: server.http("/v1/classify", mutated(form, chance), multipart)[0],
    ]
    outcomes = Counter(kind() for _ in range(1000 if long else 150) for kind in kinds)
    print(f"\n{outcomes.total()} malformed requests: {dict(outcomes)}")
    assert set(outcomes) <= {
        "OK",
        "INVALID_ARGUMENT",
        "BAD_PROTOBUF",
        "NOT_FOUND",
        "FAILED_PRECONDITION",
        200,
        400,
        413,
    }
    assert server.stub.Classify(pixels_request(image)).labels == ["Ankle boot"]
    assert not server.complaints()
