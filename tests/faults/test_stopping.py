import queue
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sartor_client import Client, SartorError
from tests.harness import pixels_request, png, sartor_json, wait_for
from tests.sockets import Http2, framed, http_link, post, stalled_upload


@pytest.fixture
def cnn(models):
    return models / "cnn.onnx"


@pytest.fixture(scope="module")
def cnn_correct(server):
    flags = ["--target", server.target, "--model", "cnn", "--data", "fashion-mnist"]
    return sartor_json("evaluate", *flags)["correct"]


def evaluate_during(fault, target, streams=2, data="fashion-mnist"):
    """Evaluate, and strike once the first answer has come, while later batches are in flight."""
    with Client(target, streams=streams) as client:
        stream, faults = client.stream, [fault]

        def interrupted(*arguments, **options):
            for answers in stream(*arguments, **options):
                if faults:
                    faults.pop()()
                yield answers

        client.stream = interrupted
        return client.evaluate(data, batch_size=250)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_stopping_answers_accepted_work_and_ends_streams(serve_each, cnn, fashion, how):
    server, idle = serve_each(cnn, "--grace", 50), queue.Queue()
    health = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest())
    assert next(health).status == health_pb2.HealthCheckResponse.SERVING
    stream = server.stub.ClassifyStream(iter(idle.get, None))
    calls = [server.stub.Classify.future(pixels_request(fashion.images)) for _ in range(2)]
    wait_for(lambda: server.metric("sartor_queue_bytes") == 2 * fashion.images.size)
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(server.http, "/v1/classify", png(fashion.images[0]))
        server.process.send_signal(how)
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert upload.result()[0] == 200
    assert [len(call.result().labels) for call in calls] == [10_000] * 2
    assert stream.code() == grpc.StatusCode.UNAVAILABLE
    idle.put(None)
    assert server.process.wait(40) == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_losing_one_of_two_servers_changes_no_count(serve_each, cnn, cnn_correct, how):
    doomed, other = serve_each(cnn), serve_each(cnn)
    run = evaluate_during(
        lambda: doomed.process.send_signal(how), f"{doomed.target},{other.target}"
    )
    assert (run.outcomes.correct, len(run.outcomes)) == (cnn_correct, 10_000)
    assert run.resent or how == signal.SIGTERM
    assert other.metric("sartor_images_total") > 0


def test_killed_workers_are_replaced_and_change_no_count(serve, cnn, cnn_correct, fashion):
    server = serve(cnn, "--workers", 2)
    thrice = fashion[np.tile(np.arange(10_000), 3)]  # more than 16 streams have in flight

    def loses_work():  # the worker that is killed may happen to have none
        first = server.workers()
        run = evaluate_during(first[0].kill, server.target, 16, (thrice.images, thrice.labels))
        assert run.outcomes.correct == 3 * cnn_correct
        wait_for(lambda: len(set(server.workers()) - set(first)) == 1)
        return run.resent

    wait_for(loses_work, 120)
    workers = server.workers()
    assert server.stop() == 0
    assert not any(map(psutil.Process.is_running, workers))


def test_a_new_worker_inherits_the_last_good_model_and_none_is_orphaned(serve, folder, fashion):
    server = serve(folder, "--workers", 2)
    (folder / "shop/1/model.onnx").write_bytes(b"damaged")
    first = server.workers()
    for worker in first:
        worker.kill()
    wait_for(lambda: str(server.log).count("Loaded shop") == 4)
    with server.client() as client:
        assert client.classify(fashion.images[0]).label == "Ankle boot"
    workers = server.workers()
    server.process.kill()
    wait_for(lambda: not any(it.is_running() and it.status() != "zombie" for it in workers))


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.long)]
)
def test_a_partial_run_is_an_error(serve, cnn, how):
    server = serve(cnn)
    with pytest.raises(SartorError) as failure:
        evaluate_during(lambda: server.process.send_signal(how), server.target)
    assert failure.value.exit_status == 3


def test_an_evaluation_starts_again_rather_than_mix_models(
    serve, models, cnn, tmp_path, fashion, expected
):
    shutil.copy(cnn, file := tmp_path / "shop.onnx")
    server = serve(file)

    def replace_server():
        server.stop(signal.SIGKILL)
        shutil.copy(models / "softmax.onnx", file)
        serve(file, "--port", server.ports["port"])

    run = evaluate_during(replace_server, server.target)
    assert run.model.card.model == "softmax"
    assert np.array_equal(run.outcomes.predicted, expected.argmax(axis=1))


def test_old_connections_are_retired_and_no_call_or_stream_is_lost(serve_each, folder, fashion):
    server, requests = serve_each(folder, "--connection-age", 0.2), queue.Queue()
    request, seen = pixels_request(fashion.images[:1]), set()
    answers = server.stub.ClassifyStream(iter(requests.get, None))
    while len(seen) < 5:
        assert server.stub.Classify(request).labels == ["Ankle boot"]
        links = psutil.net_connections()
        seen |= {it.raddr for it in links if it.raddr and it.laddr.port == server.ports["port"]}
    requests.put(request)
    assert next(answers).labels == ["Ankle boot"]
    requests.put(None)
    assert not server.complaints()


def test_renewal_fails_no_call_that_is_too_large_to_be_resent(serve, folder, fashion, long):
    server = serve(folder) if long else serve(folder, "--connection-age", 0.1)
    until = time.monotonic() + (180 if long else 6)

    def call_with_tritonclient(images):
        client, calls = triton.InferenceServerClient(server.target), 0
        tensor = triton.InferInput("images", [images, 28, 28], "UINT8")
        tensor.set_data_from_numpy(fashion.images[:images])
        while time.monotonic() < until:
            calls += len(client.infer("shop", [tensor]).as_numpy("probabilities")) == images
        return calls

    with ThreadPoolExecutor(6) as pool:
        calls = list(pool.map(call_with_tritonclient, [400, 400, 1000, 2000, 5000, 5000]))
    print(f"{sum(calls):,} calls of 0.3 to 4 MB, and none failed")
    assert all(calls)


def test_an_upload_that_is_slow_but_moving_gets_its_grace(serve, folder, fashion):
    server, request = serve(folder, "--grace", 50), post(png(fashion.images[0]) + bytes(200_000))
    with http_link(server) as link:
        for at in range(0, len(request), 20_000):
            link.sendall(request[at : at + 20_000])
            time.sleep(0.5)
            if not at:
                server.process.terminate()
        assert link.recv(12) == b"HTTP/1.1 200"
    assert server.process.wait(40) == 0


@pytest.mark.parametrize("flags", [[], ["--http10"]])
def test_callers_who_neither_send_nor_read_do_not_hold_up_a_stop(serve, folder, fashion, flags):
    server = serve(folder, "--grace", 500, *flags)
    with stalled_upload(server, 100_000, 50_000), Http2(server) as deaf:
        deaf.call("Classify", framed(pixels_request(fashion.images[:1000], return_pictures=True)))
        wait_for(lambda: server.metric("sartor_queue_bytes") >= 100_000)
        assert server.stop() == 0
