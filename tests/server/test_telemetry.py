"""What a server says of its work: feedback, drift, ids, log lines, traces and captured files."""

import http.client
import json
import queue
import shutil
import signal
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from sartor.v1 import classifier_pb2 as pb
from sartor_client import BadInput, Client, ModelNotFound
from sartor_core import datasets
from sartor_core.datasets.matching import with_classes
from sartor_core.statistics.drift import AnswerSums, confidence_drift
from sartor_core.statistics.metrics import wilson_interval
from sartor_server.telemetry.request_log import MOST_LINES
from tests.harness import card_of, pixels_request, png, sartor, sartor_json, wait_for


def post_feedback(server, **fields):
    given = {"model": "shop", "version": 1, "predicted": "Bag", "actual": "Bag"} | fields
    status, body = server.http("/v1/feedback", json.dumps(given).encode())
    return status, json.loads(body).get("error")


def test_any_replica_takes_feedback_and_models_sums_them(serve, folder, fashion, expected):
    one, other = serve(folder, "--workers", 2), serve(folder)
    with one.client() as asking, other.client() as telling:
        for answer, truth in zip(
            asking.classify_batch(fashion.images[:50]), fashion.labels, strict=False
        ):
            telling.feedback(answer, fashion.classes[truth])
        asking.feedback("Bag", "Coat", version=1)
    assert post_feedback(one) == (200, None)
    right = int(np.sum(expected[:50].argmax(axis=1) == fashion.labels[:50])) + 1
    targets = f"{one.target},{other.target},localhost:{other.ports['port']}"

    def listed():
        return sartor_json("models", "--target", targets)["models"][0]

    wait_for(lambda: (listed()["feedback"], listed()["images"]) == (52, 50))
    shown = listed()
    assert (shown["live_accuracy"], shown["requests"], shown["errors"]) == (right / 52, 1, 0)
    assert tuple(shown["live_accuracy_interval"]) == wilson_interval(right, 52)
    assert 0 < shown["p50_seconds"] < shown["p99_seconds"]
    assert f"{right / 52:.1%} (" in sartor("models", "--target", targets).stdout


def test_bad_feedback_is_refused_and_makes_no_series(serve_each, folder):
    server = serve_each(folder)
    for fields, status, reason in [
        ({"actual": "bag"}, 400, "has the labels"),
        ({"predicted": None}, 400, "`predicted` is None"),
        ({"version": ""}, 400, "needs the `version`"),
        ({"version": 2}, 404, "no version 2"),
        ({"model": "invented"}, 404, "no model"),
        ({"label": "Bag"}, 400, "no key 'label'"),
    ]:
        answer = post_feedback(server, **fields)
        assert (answer[0], reason in answer[1]) == (status, True), answer
    assert server.http("/v1/feedback", b"[")[0] == 400
    with server.client() as client:
        with pytest.raises(ModelNotFound):
            client.feedback("Bag", "Bag", version=9)
        with pytest.raises(BadInput, match="as text"):
            client.feedback("Bag", 8, version=1)
    assert b"sartor_feedback_total{" not in server.http("/metrics")[1]


def test_failed_images_are_counted_and_a_request_of_nothing_else_fails(serve, folder, fashion):
    server = serve(folder)
    server.stub.Classify(pb.ClassifyRequest(files=[b"bad", b"worse"]))
    server.stub.Classify(pb.ClassifyRequest(files=[b"bad", png(fashion.images[0])]))
    version = {"model": "shop", "version": "1"}
    assert server.metric("sartor_failed_images_total", **version) == 3
    for status in ("OK", "INVALID_ARGUMENT"):
        assert server.metric("sartor_requests_total", status=status, **version) == 1
    assert server.metric("sartor_request_seconds_count", **version) == 2
    assert server.metric("sartor_predictions_total", label="Ankle boot", **version) == 1


def test_drift_shows_what_costs_accuracy_and_is_quiet_otherwise(serve, folder, fashion):
    server, images, labels = serve(folder), fashion.images[5000:9000], fashion.labels[5000:9000]
    noise = np.random.default_rng(0).permuted(images.reshape(4000, -1), axis=1).reshape(-1, 28, 28)

    def drift(images):
        with server.client() as client:
            for _ in range(2):  # the first leaves nothing of the earlier images
                client.classify_batch(images)
                found = client.statistics()["shop", 1].drift
        return found

    for changed in (images[:, ::-1], images[:, ::-1, ::-1], 255 - images, noise):
        assert drift(changed) > 2
    assert drift(images) < 1
    assert max(drift(images[labels == label]) for label in range(10)) < 2


def test_a_card_without_answer_statistics_still_shows_a_fall_in_confidence(models):
    card = replace(card_of(models / "softmax.onnx"), answer_statistics={})
    usual, unsure = (AnswerSums(np.full(10, 100), 1000 * it, 0) for it in (0.84, 0.6))
    assert confidence_drift(card, usual) == 0
    assert confidence_drift(card, unsure) > 2


@pytest.mark.parametrize(
    ("given", "is_kept"), [("order-17", True), ("x" * 200, False), ("", False)]
)
def test_a_request_id_is_taken_or_made_and_returned(each_server, fashion, given, is_kept):
    stub, request, metadata = (
        each_server.stub,
        pixels_request(fashion.images[:1]),
        [("x-request-id", given)],
    )
    stream = stub.ClassifyStream(iter([request]), metadata=metadata)
    list(stream)
    with pytest.raises(grpc.RpcError) as failed:
        stub.Classify(pb.ClassifyRequest(), metadata=metadata)
    asked = urllib.request.Request(f"{each_server.url}/v2", headers=dict(metadata))
    returned = [
        dict(stub.Classify.with_call(request, metadata=metadata)[1].initial_metadata()),
        dict(stream.initial_metadata()),
        dict(failed.value.trailing_metadata()),
        urllib.request.urlopen(asked).headers,
    ]
    ids = [it["x-request-id"] for it in returned]
    assert ids == [given] * 4 if is_kept else len(set(ids) - {given}) == 4
    wait_for(
        lambda: (
            ids[2] in str(each_server.request_lines())
            or len(each_server.request_lines()) > MOST_LINES
        )
    )


def test_failed_and_cancelled_requests_are_logged_within_bounds(serve_each, folder, fashion):
    server = serve_each(folder, "--slow-seconds", 60, env={"SARTOR_TOKEN": "right-secret"})
    token, requests = [("authorization", "Bearer right-secret")], queue.Queue()
    with server.client(token="right-secret") as client:
        client.classify_batch(fashion.images)
    for _ in range(4 * MOST_LINES):
        server.http("/v1/classify", b"pixels", {"Authorization": "Bearer wrong-secret"})
    stream = server.stub.ClassifyStream(iter(requests.get, None), metadata=token)
    requests.put(pixels_request(fashion.images[:1]))
    next(stream)
    stream.cancel()
    requests.put(None)
    wait_for(lambda: "CANCELLED" in str(server.request_lines()))
    statuses = [it["status"] for it in server.request_lines()]
    assert MOST_LINES <= statuses.count("UNAUTHENTICATED") <= 2 * MOST_LINES
    assert set(statuses) == {"UNAUTHENTICATED", "CANCELLED"}
    assert "secret" not in str(server.log)


def test_slow_requests_are_logged_and_an_access_log_has_all(serve, folder, fashion):
    slow, everything = serve(folder, "--slow-seconds", 0.01), serve(folder, "--access-log")
    slow.http("/v1/classify", png(fashion.images[0].repeat(150, 0).repeat(150, 1)))
    [line] = wait_for(slow.request_lines)
    assert (line["level"], line["status"], line["version"], line["images"]) == (
        "WARNING",
        "OK",
        1,
        1,
    )
    assert line["seconds"] > line["decode_seconds"] > line["run_seconds"] > 0
    for _ in range(3 * MOST_LINES):
        everything.stub.Classify(pixels_request(fashion.images[:1]))
    wait_for(lambda: len(everything.request_lines()) == 3 * MOST_LINES)


@pytest.fixture(params=["grpc", "http/protobuf"])
def collector(request):
    """An OTLP receiver made from the protocol's own stubs: its variables, and what it was sent."""
    exports = []

    class Service(otlp_grpc.TraceServiceServicer):
        def Export(self, request, context):
            exports.append(request)
            return otlp.ExportTraceServiceResponse()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            exports.append(
                otlp.ExportTraceServiceRequest.FromString(
                    self.rfile.read(int(self.headers["content-length"]))
                )
            )
            self.send_response(200)
            self.end_headers()

    over_grpc, over_http = grpc.server(ThreadPoolExecutor(1)), HTTPServer(("127.0.0.1", 0), Handler)
    otlp_grpc.add_TraceServiceServicer_to_server(Service(), over_grpc)
    port = (
        over_grpc.add_insecure_port("127.0.0.1:0")
        if request.param == "grpc"
        else over_http.server_port
    )
    over_grpc.start()
    threading.Thread(target=over_http.serve_forever, daemon=True).start()
    yield (
        {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": request.param,
        },
        exports,
    )
    over_grpc.stop(0)
    over_http.shutdown()


def test_each_call_has_a_span_under_its_callers(serve, folder, fashion, collector):
    (env, exports), trace, parent = collector, "ab" * 16, "cd" * 8
    server, context = serve(folder, env=env), {"traceparent": f"00-{trace}-{parent}-01"}
    server.http("/v1/classify", png(fashion.images[0]), context)
    server.stub.Classify(pixels_request(fashion.images), metadata=list(context.items()))
    server.http("/v1/models", headers={"traceparent": f"00-{trace}-{parent}-00"})  # not sampled
    server.http("/v2/health/ready")
    assert server.stop() == 0

    batches = [it for export in exports for it in export.resource_spans]
    spans = {span.name: span for it in batches for scope in it.scope_spans for span in scope.spans}
    assert set(spans) == {"v1/classify", "Classify"}
    assert "sartor" in str(batches[0].resource)
    for name, span in spans.items():
        assert (span.trace_id.hex(), span.parent_span_id.hex()) == (trace, parent)
        values = {it.key: it.value for it in span.attributes}
        queued, decode, run = (
            values[f"sartor.{it}_seconds"].double_value for it in ("queue", "decode", "run")
        )
        assert (values["sartor.version"].int_value, run > 0, decode > 0) == (
            1,
            True,
            name != "Classify",
        )
        assert queued + decode + run <= (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9


def test_spans_have_standard_attributes_whatever_the_variables(serve, folder, fashion, collector):
    env, exports = collector
    server = serve(folder, env=env | {"OTEL_PROPAGATORS": "tracecontext,baggage,b3"})
    assert server.http("/v1/classify", b"junk")[0] == 400
    server.stub.Classify(pixels_request(fashion.images[:1]))
    assert server.stop() == 0
    scopes = [
        scope for export in exports for it in export.resource_spans for scope in it.scope_spans
    ]
    values = {
        it.key: it.value for scope in scopes for span in scope.spans for it in span.attributes
    }
    assert values["rpc.method"].string_value == "Classify"
    assert values["rpc.grpc.status_code"].int_value == 0
    assert values["http.route"].string_value == "/v1/classify"
    assert values["http.response.status_code"].int_value == 400
    assert "Ignoring b3" in str(server.log)


def test_workers_count_without_their_temporary_folder(serve, folder, fashion, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    server = serve(folder, "--workers", 2, env={"TMPDIR": str(temporary)})
    shutil.rmtree(temporary)
    temporary.write_text("nothing can be written under this")
    for _ in range(20):
        assert server.http("/v1/classify", png(fashion.images[0]))[0] == 200
    wait_for(lambda: server.metric("sartor_images_total") == 20)


def test_a_deleted_version_leaves_no_series(serve, folder, fashion):
    server = serve(folder)
    server.stub.Classify(pixels_request(fashion.images[:100]))
    assert server.metric("sartor_predictions_total", version="1") == 100
    shutil.copytree(folder / "shop/1", folder / "shop/2")
    shutil.rmtree(folder / "shop/1")
    wait_for(lambda: b'version="1"' not in server.http("/metrics")[1], seconds=10)


def test_a_batch_of_large_files_is_captured_whole_and_in_private(serve, folder, fashion, here):
    server = serve(folder, "--capture", "kept", "--capture-below", 1)
    files = [png(fashion.images[4]) + bytes([at]) * 1_000_000 for at in range(60)]
    server.stub.Classify(pb.ClassifyRequest(files=files))
    wait_for(lambda: server.metric("sartor_captured_total") == 60)
    kept = list(here.glob("kept/*/*.png"))
    assert len(kept) == 60
    assert not any(path.stat().st_mode & 0o077 for path in [*kept, here / "kept"])


def test_nothing_is_traced_unless_that_is_configured(serve, folder, collector):
    env, exports = collector
    server = serve(folder, env=env | {"OTEL_TRACES_EXPORTER": "none"})
    server.http("/v2")
    assert (server.stop(), exports) == (0, [])


def test_doubtful_files_are_captured_once_as_a_data_set(serve, folder, fashion, expected, here):
    server, files = (
        serve(folder, "--capture", here / "kept"),
        [*map(png, fashion.images[:200]), b"damaged"],
    )
    with server.client() as client:
        for _ in range(2):
            client.classify_batch(files)
    doubtful = np.flatnonzero(expected[:200].max(axis=1) < 0.7)
    wait_for(lambda: server.metric("sartor_captured_total") == 2 * len(doubtful))
    kept = with_classes(datasets.load(str(here / "kept"), "train"), fashion.classes)
    pairs = {
        (Path(file).read_bytes(), label)
        for file, label in zip(kept.names, kept.labels, strict=True)
    }
    assert pairs == {(files[at], expected[at].argmax()) for at in doubtful}
    assert len(kept) == len(doubtful)


def test_workers_keep_to_the_capture_limit_together(serve, folder, fashion, here):
    server = serve(
        folder, "--workers", 2, "--capture", "kept", "--capture-below", 1, "--capture-mb", 1
    )
    files = [png(fashion.images[4]) + bytes([at]) * 100_000 for at in range(40)]
    with Client(server.target, streams=8) as client:
        for file in files:
            client.classify(file)
    wait_for(lambda: server.metric("sartor_captured_total") == 40)
    assert (
        len(list(here.glob("kept/*/*.png")))
        == server.metric("sartor_captured_total", outcome="kept")
        == 10
    )
    wait_for(lambda: "has reached --capture-mb" in str(server.log))


def test_a_capture_folder_that_breaks_fails_no_request(serve, folder, fashion, here):
    server = serve(folder, "--capture", "kept", "--capture-below", 1)
    (here / "kept").write_text("a file")
    assert server.http("/v1/classify", png(fashion.images[4]))[0] == 200
    wait_for(lambda: "not being captured" in str(server.log))
    assert "cannot write" in sartor("serve", folder, "--capture", "kept/inner", status=2).stderr


def test_during_the_notice_answers_tell_http_clients_to_reconnect(serve, folder, fashion):
    server = serve(folder, "--notice", 30)
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

    def will_close():
        connection.request("POST", "/v1/classify", png(fashion.images[0]))
        response = connection.getresponse()
        assert b"Ankle boot" in response.read()
        return response.will_close

    assert not will_close()
    server.process.send_signal(signal.SIGTERM)
    wait_for(lambda: server.http("/v2/health/ready")[0] == 503)
    assert will_close()
