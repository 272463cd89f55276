import base64
import json
import queue
import subprocess
import sys

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tritonclient.utils import InferenceServerException

from tests.harness import png


def tensor(module, array, datatype="UINT8", **options):
    return [
        module.InferInput("images", array.shape, datatype).set_data_from_numpy(array, **options)
    ]


def test_tritonclient_over_grpc_unary_and_streaming(each_server, fashion, expected):
    with triton_grpc.InferenceServerClient(each_server.target) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("softmax", "1") and not client.is_model_ready("softmax", "2")
        assert client.get_server_metadata().name == "sartor"
        assert client.get_model_metadata("softmax").inputs[0].shape == [-1, 28, 28]
        config = client.get_model_config("softmax", as_json=True)["config"]
        assert config["output"] == [
            {"name": "probabilities", "data_type": "TYPE_FP32", "dims": ["10"]}
        ]
        result = client.infer("softmax", tensor(triton_grpc, fashion.images), "1", request_id="id")
        assert result.get_response().id == "id"
        np.testing.assert_allclose(result.as_numpy("probabilities"), expected, atol=1e-6)

        answers = queue.Queue()
        client.start_stream(lambda result, error: answers.put(error or result))
        client.async_stream_infer("absent", tensor(triton_grpc, fashion.images[:1]))
        for batch in np.split(fashion.images, 10):
            client.async_stream_infer("softmax", tensor(triton_grpc, batch))
        assert "no model 'absent'" in str(answers.get())
        streamed = np.concatenate([answers.get().as_numpy("probabilities") for _ in range(10)])
        np.testing.assert_allclose(streamed, expected, atol=1e-6)


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_over_http(server, fashion, expected, binary):
    with triton_http.InferenceServerClient(server.url.removeprefix("http://")) as client:
        assert client.is_server_ready() and client.is_model_ready("softmax")
        assert client.get_model_metadata("softmax", "1")["versions"] == ["1"]
        assert client.get_model_config("softmax")["input"][0]["dims"] == [28, 28]
        result = client.infer(
            "softmax",
            tensor(triton_http, fashion.images, binary_data=binary),
            outputs=[triton_http.InferRequestedOutput("probabilities", binary_data=binary)],
            request_compression_algorithm="gzip" if binary else None,
        )
        assert ("data" in result.get_output("probabilities")) != binary
        np.testing.assert_allclose(result.as_numpy("probabilities"), expected, atol=1e-6)


@pytest.mark.parametrize("module", [triton_grpc, triton_http])
def test_files_are_taken_and_other_tensors_get_advice(each_server, fashion, expected, module):
    address = (
        each_server.target if module is triton_grpc else each_server.url.removeprefix("http://")
    )
    files = np.array([png(image) for image in fashion.images[:3]], object)
    with module.InferenceServerClient(address) as client:
        result = client.infer("softmax", tensor(module, files, "BYTES"))
        np.testing.assert_allclose(result.as_numpy("probabilities"), expected[:3], atol=1e-6)
        for wrong, advice in [
            (tensor(module, fashion.images[:1].astype(np.float32), "FP32"), r"UINT8 \[N, 28, 28\]"),
            (tensor(module, fashion.images[:1, None]), "28×28 pixels, not 1×28×28"),
        ]:
            with pytest.raises(InferenceServerException, match=advice):
                client.infer("softmax", wrong)


@pytest.mark.parametrize("way", ["grpc", "binary", "json"])
def test_the_classification_extension(server, fashion, expected, way):
    module = triton_grpc if way == "grpc" else triton_http
    options = {} if way == "grpc" else {"binary_data": way == "binary"}

    def best(count, images=fashion.images[:5]):
        wanted = module.InferRequestedOutput("probabilities", class_count=count, **options)
        result = client.infer("softmax", tensor(module, images), outputs=[wanted])
        return result.as_numpy("probabilities").astype(str)

    address = server.target if way == "grpc" else server.url.removeprefix("http://")
    with module.InferenceServerClient(address) as client:
        for texts, row in zip(best(2), expected, strict=False):
            for text, at in zip(texts, np.argsort(-row)[:2], strict=True):
                score, rest = text.split(":", 1)
                assert rest == f"{at}:{fashion.classes[at]}"
                assert float(score) == pytest.approx(row[at], abs=1e-5)
        assert best(99).shape == (5, 10)
        for count, images in (-1, fashion.images[:1]), (10, fashion.images):
            with pytest.raises(InferenceServerException, match="classes"):
                best(count, images)


def test_plain_http_gives_the_top_classes(server, fashion, expected):
    def answer(top):
        return json.loads(server.http(f"/v1/classify?top={top}", png(fashion.images[0]))[1])

    names = [fashion.classes[at] for at in np.argsort(-expected[0])]
    assert list(answer(3)["predictions"][0]["probabilities"]) == names[:3]
    assert list(answer(99)["predictions"][0]["probabilities"]) == names
    assert all("`top`" in answer(top)["error"] for top in (0, -1, "x"))


@pytest.mark.parametrize("count", [2, 5000])
def test_typed_contents_get_both_typed_and_raw_answers(each_server, fashion, expected, count):
    request = triton_grpc.service_pb2.ModelInferRequest(model_name="softmax")
    contents = request.inputs.add(name="images", datatype="UINT8", shape=[count, 28, 28]).contents
    contents.uint_contents.extend(fashion.images[:count].ravel().tolist())
    infer = triton_grpc.service_pb2_grpc.GRPCInferenceServiceStub(each_server.channel).ModelInfer
    response = infer(request)
    raw = np.frombuffer(response.raw_output_contents[0], np.float32)
    np.testing.assert_allclose(raw, expected[:count].ravel(), atol=1e-6)
    assert response.outputs[0].contents.fp32_contents == raw.tolist()
    for value in (256, 384, 2**31):
        contents.uint_contents[-1] = value
        with pytest.raises(grpc.RpcError, match="within 0"):
            infer(request)


def test_nested_json_and_base64_files(server, fashion, expected):
    def infer(datatype, shape, data):
        inputs = [{"name": "images", "datatype": datatype, "shape": shape, "data": data}]
        return json.loads(
            server.http("/v2/models/softmax/infer", json.dumps({"inputs": inputs}).encode())[1]
        )

    image = fashion.images[:1]
    for answer in (
        infer("UINT8", [1, 28, 28], image.tolist()),
        infer("UINT8", [1, 28, 28], image.reshape(1, -1).tolist()),
        infer("BYTES", [1], [base64.b64encode(png(image[0])).decode()]),
    ):
        np.testing.assert_allclose(answer["outputs"][0]["data"], expected[0], atol=1e-6)
    assert "whole numbers" in infer("UINT8", [1, 28, 28], (image / 255).tolist())["error"]
    assert "shape" in infer("UINT8", [1, 28, 28], image.reshape(1, 14, 56).tolist())["error"]


KSERVE = """
import asyncio, sys, numpy, kserve
from sartor_core import datasets

async def main(target, url, out):
    answers = []
    for batch in numpy.split(datasets.load("fashion-mnist", "test").images, 4):
        tensor = kserve.InferInput("images", list(batch.shape), "UINT8")
        tensor.set_data_from_numpy(batch, binary_data=len(answers) < 2)  # raw, and then typed
        request = kserve.InferRequest("softmax", [tensor])
        if len(answers) % 2:
            response = await kserve.InferenceGRPCClient(target).infer(request)
        else:
            rest = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
            response = await rest.infer(url, request, "softmax")
        answers.append(response.outputs[0].as_numpy())
    numpy.save(out, numpy.concatenate(answers))

asyncio.run(main(*sys.argv[1:]))
"""


def test_kserves_client(each_server, expected, tmp_path):
    # KServe and tritonclient cannot share a process: both define the package `inference`.
    out = tmp_path / "answers.npy"
    subprocess.run(
        [sys.executable, "-c", KSERVE, each_server.target, each_server.url, out], check=True
    )
    np.testing.assert_allclose(np.load(out), expected, atol=1e-6)


@pytest.mark.parametrize(
    "order", ["sartor_client, tritonclient.grpc", "tritonclient.grpc, sartor_client"]
)
def test_the_sdk_imports_beside_tritonclient(order):
    assert subprocess.run([sys.executable, "-c", f"import {order}"]).returncode == 0
