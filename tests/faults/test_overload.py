import io
import itertools
import queue
import time
from collections import Counter
from functools import partial

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image

from sartor.v1 import classifier_pb2 as pb
from sartor.v1.classifier_pb2_grpc import ClassifierServiceStub
from tests.harness import outside_data, pixels_request, png, wait_for

CODE = grpc.StatusCode
CLASSIFY = "/sartor.v1.ClassifierService/Classify"


def test_the_excess_is_refused_and_small_callers_still_get_in(serve_each, models, fashion):
    server = serve_each(models / "cnn.onnx", "--max-queued-mb", 16)
    calls = [server.stub.Classify.future(pixels_request(fashion.images)) for _ in range(6)]
    wait_for(lambda: any(call.done() for call in calls))
    assert len(server.stub.Classify(pixels_request(fashion.images[:1])).labels) == 1
    assert not all(call.done() for call in calls)
    with server.client(timeout=100) as client:  # it backs off until there is room
        assert len(client.classify_batch(fashion.images[:5000])) == 5000
    assert {call.code() for call in calls} == {CODE.OK, CODE.RESOURCE_EXHAUSTED}


def test_a_swamped_model_leaves_room_for_its_neighbour(serve, models, fashion):
    server = serve(models, "--max-calls", 16)
    request = pixels_request(fashion.images[:4000], model="cnn")
    calls = [server.stub.Classify.future(request) for _ in range(16)]
    wait_for(lambda: any(call.done() for call in calls))
    assert next(call for call in calls if call.done()).code() == CODE.RESOURCE_EXHAUSTED
    assert server.stub.Classify(pixels_request(fashion.images[:1], model="softmax")).labels
    for call in calls:
        call.cancel()


def test_files_that_cannot_make_their_deadline_are_refused_unread(serve, folder, fashion):
    server, photo = serve(folder), png(fashion.images[0].repeat(50, 0).repeat(50, 1))
    request = pb.ClassifyRequest(files=[photo] * 1000)
    patient = [server.stub.Classify.future(request) for _ in range(2)]
    wait_for(lambda: server.metric("sartor_queue_calls") == 2)
    with pytest.raises(grpc.RpcError, match="too busy"):
        server.stub.Classify(request, timeout=1)
    for call in patient:
        call.cancel()


def test_work_is_dropped_when_its_caller_goes(serve_each, models, fashion):
    server = serve_each(models / "cnn.onnx")
    calls = [server.stub.Classify.future(pixels_request(fashion.images)) for _ in range(8)]
    wait_for(lambda: server.metric("sartor_queue_bytes") > 5 * fashion.images.size)
    for call in calls:
        call.cancel()
    wait_for(lambda: server.metric("sartor_queue_bytes") == 0)
    server.stub.Classify(pixels_request(fashion.images[:2000]))
    assert server.metric("sartor_images_total") < 50_000


def test_idle_and_deaf_streams_starve_nobody(serve_each, folder, fashion):
    server, silence = serve_each(folder, "--max-streams", 4), queue.Queue()
    sent = itertools.count()
    request = pixels_request(fashion.images[:2000], return_pictures=True)
    deaf = ClassifierServiceStub(server.new_channel()).ClassifyStream(request for _ in sent)
    idle = [server.stub.ClassifyStream(iter(silence.get, None)) for _ in range(20)]
    wait_for(lambda: sum(stream.done() for stream in idle) >= 16)
    with server.client() as client:
        assert client.is_healthy()
        assert len(client.classify_batch(fashion.images)) == 10_000
    assert next(sent) < 100
    deaf.cancel()
    for _ in idle:
        silence.put(None)


@pytest.mark.parametrize(("batch", "timeout"), [(256, 1), (4000, None)])
@pytest.mark.long
def test_ten_times_capacity(serve, models, fashion, repeating, batch, timeout):
    server, request = serve(models / "cnn.onnx"), pixels_request(fashion.images[:batch])
    payload, send = (
        request.SerializeToString(),
        server.channel.unary_unary(CLASSIFY),
    )
    answered = []
    with repeating(*[lambda: answered.append(send(payload))] * 3):
        time.sleep(5)
        peak = server.metric("sartor_images_total") / 5

    health, delays, memory = health_pb2_grpc.HealthStub(server.new_channel()), [], []

    def watch():
        started = time.perf_counter()
        health.Check(health_pb2.HealthCheckRequest())
        delays.append(time.perf_counter() - started)
        memory.append(server.megabytes())
        time.sleep(0.05)

    codes, start = [], time.monotonic()
    with repeating(watch):
        for number in range(int(60 * 10 * peak / batch)):
            time.sleep(max(0, start + number * batch / (10 * peak) - time.monotonic()))
            send.future(payload, timeout).add_done_callback(lambda call: codes.append(call.code()))
        seconds, outcomes = time.monotonic() - start, Counter(codes)
    useful = outcomes[CODE.OK] * batch / seconds
    print(
        f"\n{batch} a call for {seconds:.0f} s: peak {peak:,.0f} images/s, useful {useful:,.0f}, "
        f"{max(memory):.0f} MB, slowest health check {1000 * max(delays):.0f} ms, {dict(outcomes)}"
    )
    assert seconds < 63, "the load generator fell behind"
    assert (max(memory) < 400, max(delays) < 0.1, useful > 0.8 * peak) == (True, True, True)


@pytest.mark.long
def test_phone_photos_with_deadlines_at_three_times_capacity(serve, folder, repeating):
    photo = io.BytesIO()
    Image.open(next(outside_data("clothing-photos").glob("*/*.jpg"))).resize((3000, 4000)).save(
        photo, "JPEG", quality=90
    )
    server, request = serve(folder), pb.ClassifyRequest(files=[photo.getvalue()])
    payload, send = request.SerializeToString(), server.channel.unary_unary(CLASSIFY)
    with repeating(*[lambda: send(payload)] * 4):
        time.sleep(5)
    peak, codes, start = server.metric("sartor_images_total") / 5, [], time.monotonic()
    for number in range(int(20 * 3 * peak)):
        time.sleep(max(0, start + number / (3 * peak) - time.monotonic()))
        send.future(payload, 0.5).add_done_callback(lambda call: codes.append(call.code()))
    useful = codes.count(CODE.OK) / (time.monotonic() - start)
    print(f"\nPhone photos: peak {peak:.0f} a second, useful {useful:.0f}, {dict(Counter(codes))}")
    assert useful > 0.8 * peak


def test_short_deadlines_are_refused_early_and_cost_nobody_the_connection(serve, models, fashion):
    server = serve(models / "cnn.onnx")
    request = pixels_request(fashion.images[:500])
    patient = server.stub.Classify.future(pixels_request(fashion.images))
    codes = Counter()
    for _ in range(30):
        calls = [server.stub.Classify.future(request, timeout=0.5) for _ in range(40)]
        codes.update(call.code() for call in calls)
        if codes[CODE.RESOURCE_EXHAUSTED] > 250:  # more than h2corn would let a caller cancel
            break
    assert len(patient.result().labels) == 10_000
    assert set(codes) <= {CODE.OK, CODE.RESOURCE_EXHAUSTED, CODE.DEADLINE_EXCEEDED}


def test_expired_calls_are_counted_as_such(serve_each, models, fashion):
    server, request = (
        serve_each(models / "cnn.onnx"),
        pixels_request(np.tile(fashion.images, (6, 1, 1))),
    )
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        server.stub.Classify(request, timeout=0.6)
    silence = queue.Queue()
    unsent = server.channel.stream_unary(CLASSIFY)
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        unsent(iter(silence.get, None), timeout=0.3)
    silence.put(None)
    counted = partial(server.metric, "sartor_requests_total", route="Classify")
    wait_for(lambda: counted() == 2)
    assert counted(status="DEADLINE_EXCEEDED") == 2

    call = server.stub.Classify.future(request, timeout=100)
    wait_for(lambda: server.metric("sartor_queue_calls"))
    call.cancel()
    wait_for(lambda: counted(status="CANCELLED") == 1)


def test_a_stream_message_counts_as_a_call_in_progress(serve_each, models, fashion):
    server = serve_each(models / "cnn.onnx")
    answers = server.stub.ClassifyStream(iter([pixels_request(fashion.images)] * 3))
    wait_for(lambda: server.metric("sartor_queue_calls") == 1)
    answers.cancel()
    wait_for(lambda: server.metric("sartor_queue_calls") == 0)
