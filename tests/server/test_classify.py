import io
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from PIL import Image

from sartor.v1 import classifier_pb2 as pb
from sartor_core.cpus import usable_cpus
from tests.harness import pixels_request, png, sartor, wait_for

CODE = grpc.StatusCode


def test_a_batch_gets_labels_confidences_and_its_model(each_server, fashion, expected):
    response = each_server.stub.Classify(
        pixels_request(fashion.images, id="x", return_probabilities=True)
    )
    assert (response.id, response.model.name, response.model.version) == ("x", "softmax", 1)
    assert list(response.labels) == [fashion.classes[at] for at in expected.argmax(axis=1)]
    assert list(response.label_ids) == expected.argmax(axis=1).tolist()
    np.testing.assert_allclose(response.confidences, expected.max(axis=1), atol=1e-6)
    np.testing.assert_allclose(response.probabilities, expected.ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"count": 0}, CODE.INVALID_ARGUMENT, "empty"),
        ({"count": 1}, CODE.INVALID_ARGUMENT, "needs 784 bytes, but 3136 came; send one uint8"),
        ({"height": 14, "width": 56}, CODE.INVALID_ARGUMENT, "28×28 pixels, not 14×56"),
        ({"count": 70_000}, CODE.INVALID_ARGUMENT, "the limit is 65536"),
        ({"files": [b"x"]}, CODE.INVALID_ARGUMENT, "both"),
        ({"model": "nope"}, CODE.NOT_FOUND, "'nope'; the models are ['cnn', 'glyphs'"),
        ({"model": "ß" * 50_000}, CODE.NOT_FOUND, "ßßß"),
        ({"version": 7}, CODE.NOT_FOUND, "no version 7"),
        ({"digest": "0" * 64}, CODE.FAILED_PRECONDITION, "digest"),
    ],
)
def test_a_bad_request_is_explained_and_a_stream_goes_on(
    each_server, fashion, fields, code, message
):
    bad, good = (
        pixels_request(fashion.images[:4], id="bad", **fields),
        pixels_request(fashion.images[:4]),
    )
    with pytest.raises(grpc.RpcError) as failure:
        each_server.stub.Classify(bad)
    assert failure.value.code() == code
    assert message in failure.value.details()
    refused, answered = each_server.stub.ClassifyStream(iter([bad, good]))
    assert (refused.id, refused.error.code, len(answered.labels)) == ("bad", code.value[0], 4)


@pytest.mark.parametrize("model", ["softmax", "cnn"])
def test_concurrent_callers_share_runs_but_get_their_own_answers(server, client, fashion, model):
    alone = client.classify_batch(fashion.images[:1500], model=model).confidences
    parts = np.split(np.arange(1500), [*range(1, 300), 310, 700])
    runs = server.metric("sartor_batch_size_count")
    requests = [pixels_request(fashion.images[it], model=model) for it in parts]
    streams = [server.stub.ClassifyStream(iter(requests[at::30])) for at in range(30)]
    answers = [next(streams[at % 30]) for at in range(len(parts))]
    together = np.concatenate([answer.confidences for answer in answers])
    np.testing.assert_allclose(together, alone, atol=1e-5)
    assert server.metric("sartor_batch_size_count") - runs < len(parts)


def test_each_file_has_its_own_outcome(each_server, fashion):
    files = [png(fashion.images[0]), b"not an image", png(np.full((50, 50), 200, np.uint8))]
    response = each_server.stub.Classify(pb.ClassifyRequest(files=files, return_pictures=True))
    assert (list(response.labels), list(response.label_ids)) == (
        ["Ankle boot", "", ""],
        [9, -1, -1],
    )
    assert [(it.index, it.blank) for it in response.failures] == [(1, False), (2, True)]
    assert response.pictures[:784] == fashion.images[0].tobytes()


def test_plain_http_takes_a_body_or_a_form(server, fashion):
    status, body = server.http("/v1/classify?model=softmax", png(fashion.images[0]))
    assert (status, json.loads(body)["predictions"][0]["label"]) == (200, "Ankle boot")

    Image.fromarray(fashion.images[2]).resize((900, 900)).save(large := io.BytesIO(), "BMP")
    part = b'--b\r\nContent-Disposition: form-data; name="image"; filename="f"\r\n\r\n%s\r\n'
    preprocessing = part % large.getvalue() + part % b"junk" + b"--b--\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    trouser, junk = json.loads(server.http("/v1/classify", preprocessing, headers)[1])[
        "predictions"
    ]
    assert (trouser["label"], "error" in junk) == ("Trouser", True)
    option = preprocessing.replace(b'"image"; filename="f"', b'"model"', 1)
    assert b"query string" in server.http("/v1/classify", option, headers)[1]
    assert server.http("/v1/classify", preprocessing[:90], headers)[0] == 400
    assert server.http("/v1/classify", b"junk")[0] == 400
    assert server.http("/v1/classify", b"x", {"Content-Length": str(10**9)})[0] == 413


def test_health_and_reflection(each_server):
    health = health_pb2_grpc.HealthStub(each_server.channel)
    check = health.Check(health_pb2.HealthCheckRequest())
    assert check.status == check.SERVING
    database = ProtoReflectionDescriptorDatabase(each_server.channel)
    services = database.get_services()
    assert {"sartor.v1.ClassifierService", "inference.GRPCInferenceService"} < set(services)
    assert {f"grpc.reflection.{it}.ServerReflection" for it in ("v1", "v1alpha")} < set(services)
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    watch = health.Watch(health_pb2.HealthCheckRequest(service="other"))
    assert next(watch).status == check.SERVICE_UNKNOWN
    watch.cancel()
    for service in services:
        assert service.startswith(database.FindFileContainingSymbol(service).package + ".")


def test_reflection_describes_the_health_list(each_server):
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(each_server.channel))
    method = pool.FindServiceByName("grpc.health.v1.Health").methods_by_name["List"]
    reply = each_server.channel.unary_unary("/grpc.health.v1.Health/List")(b"")
    statuses = GetMessageClass(method.output_type).FromString(reply).statuses
    assert {"", "liveness", "sartor.v1.ClassifierService"} <= set(statuses)
    assert {it.status for it in statuses.values()} == {health_pb2.HealthCheckResponse.SERVING}


def test_a_taken_port_is_an_error(server, models):
    for workers in (1, 2):
        flags = ["--port", server.ports["port"], "--http-port", 0, "--workers", workers]
        assert "already in use" in sartor("serve", models, *flags, status=2).stderr


def test_metrics_add_up_over_workers_and_callers_name_no_label(
    serve_each, folder, fashion, expected
):
    server = serve_each(folder, "--workers", 2)

    def call(start):
        with server.client() as client:
            client.classify_batch(fashion.images[start : start + 100])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(0, 2000, 100)))
    server.http("/v2/models/invented/infer", b"{}")
    server.http("/invented")
    wait_for(lambda: server.metric("sartor_images_total", model="shop") == 2000)
    assert server.metric("sartor_requests_total", route="Classify", status="OK") == 20
    assert server.metric("sartor_confidence_total") == 2000
    bags = np.sum(expected[:2000].argmax(axis=1) == 8)
    assert server.metric("sartor_predictions_total", label="Bag") == bags
    assert b"invented" not in server.http("/metrics")[1]


def test_drift_shows_inverted_and_rescaled_pixels(server, client, fashion):
    def drift(images):
        server.http("/metrics")
        for batch in np.split(images, 10):
            client.classify_batch(batch, model="template")
        return server.metric("sartor_input_drift", model="template")

    images = fashion.images[:300]
    assert drift(255 - images) > 3
    assert drift(images // 128) > 3
    assert drift(images) < 1


def test_threads_follow_a_containers_quota(tmp_path):
    unlimited = usable_cpus(tmp_path)
    for quota, cpus in [("max 100000", unlimited), ("50000 100000", 1), ("150000 100000", 1)]:
        (tmp_path / "cpu.max").write_text(quota)
        assert usable_cpus(tmp_path) == cpus
