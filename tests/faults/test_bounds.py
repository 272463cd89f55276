"""Loads that must neither exhaust a server on default settings nor shut its other callers out.

Every run checks answers and memory. `make faults` uses the full sizes, and checks delay too.
"""

import gzip
import io
import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw

from sartor.v1 import classifier_pb2 as pb
from sartor.v1.classifier_pb2_grpc import ClassifierServiceStub
from tests.harness import pixels_request, png, wait_for
from tests.sockets import Http2, framed, http_link, post, stalled_upload

CLASSIFY = "/sartor.v1.ClassifierService/Classify"
MIB = 1 << 20
CODE = grpc.StatusCode


@pytest.fixture
def server(serve, folder):
    return serve(folder)


@pytest.fixture
def bystanders(request, fashion, expected, repeating, long):
    """During the block, other callers send an image, a batch and a file. None may fail."""

    @contextmanager
    def watch(server):
        stub, delays = ClassifierServiceStub(server.new_channel()), []
        one, batch = (pixels_request(fashion.images[:count]) for count in (1, 256))
        labels, file = expected[:256].argmax(axis=1).tolist(), png(fashion.images[0])

        def call_each():
            for is_right in (
                lambda: stub.Classify(one).label_ids == labels[:1],
                lambda: stub.Classify(batch).label_ids == labels,
                lambda: b'"label":"Ankle boot"' in server.http("/v1/classify", file)[1],
            ):
                started = time.perf_counter()
                assert is_right()
                delays.append(time.perf_counter() - started)
            time.sleep(0.05)

        call_each()
        with repeating(call_each):
            yield
        call_each()
        peak = server.peak_megabytes()
        assert peak < 600
        if long:
            print(f"\n{request.node.name}: {peak:.0f} MB, others within {max(delays):.2f} s")
            assert max(delays) < 1

    return watch


def many(fashion, count, **fields):
    return pixels_request(np.resize(fashion.images, (count, 28, 28)), omit_labels=True, **fields)


def check_answers(calls, expected):
    """Each is right or asks to be retried, and some are right."""
    for call in calls:
        if call.code() == CODE.OK:
            label_ids = pb.ClassifyResponse.FromString(call.result()).label_ids
            assert np.array_equal(label_ids, np.resize(expected.argmax(axis=1), len(label_ids)))
    codes = Counter(call.code() for call in calls)
    assert set(codes) - {CODE.RESOURCE_EXHAUSTED} == {CODE.OK}
    return codes[CODE.OK]


@pytest.mark.parametrize(("images", "connections", "each"), [(4000, 10, 50), (65_536, 128, 1)])
def test_a_burst_of_large_calls(
    server, bystanders, fashion, expected, long, images, connections, each
):
    payload = many(fashion, images).SerializeToString()
    channels = [server.new_channel() for _ in range(connections if long else 6)]
    with bystanders(server):
        calls = [it.unary_unary(CLASSIFY).future(payload) for it in channels * each]
        answered = check_answers(calls, expected)
    print(f"{answered} of {len(calls)} answered, and the rest told to retry")
    if long:  # how many fit depends on how fast they are done
        assert answered >= (30 if each > 1 else 5)


def test_the_sdk_gets_a_whole_burst_answered(server, fashion, expected):
    with server.client(timeout=200) as client, ThreadPoolExecutor(150) as pool:
        for answers in pool.map(client.classify_batch, [fashion.images[:2000]] * 150):
            assert np.array_equal(answers.label_ids, expected[:2000].argmax(axis=1))


def test_slow_callers(server, bystanders, fashion, expected, long):
    request = many(fashion, 20_400)  # 16 MB
    message = framed(request)

    def trickle(_):
        with Http2(server) as link:
            stream = link.call("Classify", end=False)
            for at in range(0, len(message), 4 * MIB):
                link.send(stream, message[at : at + 4 * MIB])
                time.sleep(1 if long else 0.2)
            link.end(stream)
            return link.outcome(stream).status

    with bystanders(server), ThreadPoolExecutor(100) as pool:
        statuses = set(pool.map(trickle, range(100 if long else 20)))
    assert statuses == {0, CODE.RESOURCE_EXHAUSTED.value[0]}


def test_stalled_uploads_give_way_on_both_ports(server, bystanders, fashion, expected):
    large = many(fashion, 65_536).SerializeToString()
    with bystanders(server), ExitStack() as links:
        for _ in range(2):
            links.enter_context(stalled_upload(server, 60 * MIB, 48 * MIB))
        assert check_answers([server.channel.unary_unary(CLASSIFY).future(large)], expected) == 1
        links.enter_context(stalled_upload(server, 60 * MIB, 48 * MIB))
        assert server.http("/v1/classify", png(fashion.images[0]) + bytes(50 * MIB))[0] == 200


@pytest.mark.parametrize(
    "sent",
    [b"", framed(b"ab", size=900), framed(b"ab", size=2 * MIB)],
    ids=["silent", "small", "large"],
)
def test_stalled_unary_calls_delay_nobody(server, bystanders, sent):
    with bystanders(server), ExitStack() as links:
        for _ in range(8):
            link = links.enter_context(Http2(server))
            for _ in range(100):
                link.call("Classify", sent, end=False)


@pytest.mark.parametrize(
    ("method", "images", "messages"),
    [("Classify", 19_000, 1), ("Classify", 2000, 1), ("ClassifyStream", 1000, 4)],
)
def test_grpc_answers_that_nobody_reads(
    server, bystanders, fashion, long, method, images, messages
):
    request = framed(many(fashion, images, return_pictures=True)) * messages
    with bystanders(server), ExitStack() as links:
        for _ in range(100 if long else 10):
            links.enter_context(Http2(server)).call(method, request)
        wait_for(lambda: server.metric("sartor_queue_bytes") <= 96 * MIB)


def test_http_answers_that_nobody_reads(server, bystanders, fashion, long):
    tensor = {"name": "images", "datatype": "UINT8", "shape": [65_536, 28, 28]}
    text = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 65_536 * 784}}]})
    length = f"Inference-Header-Content-Length: {len(text)}"
    request = post(
        text.encode() + many(fashion, 65_536).pixels, length, path="/v2/models/shop/infer"
    )
    with bystanders(server), ExitStack() as links:
        for _ in range(100 if long else 10):
            links.enter_context(http_link(server)).sendall(request)
        wait_for(lambda: 0 < server.metric("sartor_queue_bytes") <= 96 * MIB)


def test_a_deaf_stream_does_not_block_its_connection_for_long(server, fashion):
    with Http2(server) as link:
        link.call("ClassifyStream", framed(many(fashion, 5000, return_pictures=True)), end=False)
        wait_for(lambda: server.metric("sartor_requests_total", route="ClassifyStream"))
        assert link.outcome(link.call("Classify", framed(many(fashion, 1000)))).status == 0
    assert server.metric("sartor_requests_total", status="RESOURCE_EXHAUSTED") == 1


@pytest.mark.parametrize("flags", [[], ["--http10"]], ids=["direct", "relayed"])
def test_idle_connections_use_up_neither_descriptors_nor_places(serve, folder, fashion, flags):
    server = serve(folder, *flags, prefix=["prlimit", "--nofile=256"])
    with ExitStack() as links:
        for _ in range(300):
            link = links.enter_context(http_link(server))
            link.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
            links.enter_context(Http2(server)).call("ListModels", framed(b""))
            links.enter_context(socket.create_connection(("127.0.0.1", server.ports["port"])))
        photo = saved(garment((900, 900)), "JPEG")  # the first one also has modules to import
        assert server.http("/v1/classify", photo)[0] == 200
        assert not server.stub.Classify(pb.ClassifyRequest(files=[photo])).failures
    assert not server.complaints()


def test_many_connections_that_have_carried_a_batch(server, bystanders, fashion, long):
    request = framed(many(fashion, 500))
    with bystanders(server), ExitStack() as links:
        for _ in range(1500 if long else 50):
            link = links.enter_context(Http2(server))
            assert link.outcome(link.call("Classify", request)).status == 0


def garment(size, mode="RGB"):
    image, (width, height) = Image.new(mode, size, "white"), size
    ImageDraw.Draw(image).rectangle([width // 4, height // 4, width // 2, height * 3 // 4], "black")
    return image


def saved(image, kind, **options):
    pillow_heif.register_heif_opener()
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("WEBP", {"method": 0, "lossless": True, "quality": 0}),
        ("HEIF", {"enc_params": {"preset": "ultrafast"}, "tile_size": 512}),
        ("JPEG", {"progressive": True, "subsampling": 0}),
        ("TIFF", {"compression": "tiff_lzw", "strip_size": 1 << 30}),
        ("PNG", {"compress_level": 1}),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_file_that_could_never_be_decoded_is_refused(
    serve, folder, bystanders, long, kind, options
):
    server = serve(folder) if long else serve(folder, "--max-decode-mb", 9)
    file = saved(garment((16_000, 12_500) if long else (2000, 1500)), kind, **options)
    with bystanders(server):
        status, body = server.http("/v1/classify", file)
    assert (status, b"--max-decode-mb" in body) == (413, True)


@pytest.mark.parametrize(
    ("kind", "size", "options"),
    [
        ("JPEG", (16_320, 12_240), {}),
        ("HEIF", (8160, 6144), {"enc_params": {"preset": "ultrafast"}, "tile_size": 512}),
        ("WEBP", (6000, 4700), {"method": 0}),
    ],
    ids=["JPEG", "HEIF", "WEBP"],
)
def test_eight_of_the_largest_photos_at_once(server, bystanders, long, kind, size, options):
    file = saved(garment(size if long else (size[0] // 4, size[1] // 4)), kind, **options)
    with bystanders(server), ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: server.http("/v1/classify", file), range(8)))
    assert (answers[0][0], len(set(answers))) == (200, 1)


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
def test_large_json(server, bystanders, fashion, expected, long, compressed):
    images = fashion.images if long else fashion.images[:2000]
    tensor = {"name": "images", "datatype": "UINT8", "shape": images.shape}
    body = json.dumps({"inputs": [tensor | {"data": images.tolist()}]}, separators=",:").encode()
    request = (gzip.compress(body, 1), {"Content-Encoding": "gzip"}) if compressed else (body,)
    with bystanders(server), ThreadPoolExecutor(16) as pool:
        answers = list(
            pool.map(lambda _: server.http("/v2/models/shop/infer", *request), range(16))
        )
    assert {status for status, _ in answers} - {429} == {200}
    for answer in {answer for status, answer in answers if status == 200}:
        probabilities = json.loads(answer)["outputs"][0]["data"]
        np.testing.assert_allclose(probabilities, expected[: len(images)].ravel(), atol=1e-6)
