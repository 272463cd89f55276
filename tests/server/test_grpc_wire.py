"""gRPC's HTTP/2 protocol, frame by frame. grpcio's own server says what is right."""

import gzip
import random
import zlib
from urllib.parse import unquote

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckResponse

from sartor.v1 import classifier_pb2 as pb
from sartor_core.protocol.statuses import number_of
from sartor_core.protocol.wire import fields
from tests.harness import pixels_request
from tests.sockets import Http2, framed

CODE = grpc.StatusCode


@pytest.fixture
def link(each_server):
    with Http2(each_server) as connection:
        yield connection


def label_ids(outcome):
    assert outcome.status == 0, outcome.headers
    return [at for it in outcome.messages for at in pb.ClassifyResponse.FromString(it).label_ids]


@pytest.mark.parametrize("cuts", [[1, 3, 700], [4, 5000], [16_000], [10**7]], ids=str)
def test_messages_are_split_across_frames_and_packed_into_them(link, fashion, expected, cuts):
    chance, counts = random.Random(0), [1] * 90 + [30, 1, 1, 400, 2, 21, 20]
    starts = [sum(counts[:at]) for at in range(len(counts))]
    rest = b"".join(
        framed(pixels_request(fashion.images[start : start + count]))
        for start, count in zip(starts, counts, strict=True)
    )
    frames = []
    while rest:
        size = chance.choice(cuts)
        frames.append(rest[:size])
        rest = rest[size:]
    outcome = link.outcome(link.call("ClassifyStream", *frames))
    assert len(outcome.messages) == len(counts)
    assert label_ids(outcome) == expected[: sum(counts)].argmax(axis=1).tolist()


def test_a_unary_message_may_come_byte_by_byte(link, fashion):
    message = framed(pixels_request(fashion.images[:1]))
    assert label_ids(link.outcome(link.call("Classify", *(bytes([it]) for it in message)))) == [9]


@pytest.mark.parametrize(
    ("name", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_each_message_may_be_compressed_or_not(link, fashion, expected, name, compress):
    message = pixels_request(fashion.images[:500]).SerializeToString()
    frames = framed(compress(message), compressed=1), framed(message)
    outcome = link.outcome(link.call("ClassifyStream", *frames, grpc_encoding=name))
    assert label_ids(outcome) == expected[:500].argmax(axis=1).tolist() * 2
    assert name.encode() in outcome.headers[0][b"grpc-accept-encoding"]


def test_a_real_client_may_compress_every_call(each_server, fashion):
    channel = grpc.insecure_channel(each_server.target, compression=grpc.Compression.Gzip)
    health = channel.unary_unary("/grpc.health.v1.Health/Check")
    with channel, pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health(b"\n\x64" + b"x" * 100)


def test_a_message_is_limited_before_and_after_inflating(each_server):
    send = each_server.channel.unary_unary("/sartor.v1.ClassifierService/Classify")
    for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        with pytest.raises(grpc.RpcError) as refusal:
            send(bytes(66 << 20), compression=compression)
        assert refusal.value.code() == CODE.RESOURCE_EXHAUSTED


def test_an_unknown_method_is_unimplemented(link):
    outcome = link.outcome(link.call("/sartor.v1.ClassifierService/Other", framed(b"")))
    assert outcome.status == number_of(CODE.UNIMPLEMENTED)


def test_an_error_message_is_percent_encoded(link, fashion):
    request = pixels_request(fashion.images[:1], model="100% größe")
    outcome = link.outcome(link.call("Classify", framed(request)))
    message = outcome.headers[-1][b"grpc-message"]
    assert (outcome.status, message.isascii()) == (number_of(CODE.NOT_FOUND), True)
    assert "'100% größe'" in unquote(message)


@pytest.mark.parametrize("timeout", ["200m", "200000u", "99999999n"])
def test_the_server_ends_a_call_at_its_timeout(link, timeout):
    outcome = link.outcome(link.call("Classify", end=False, grpc_timeout=timeout))
    assert outcome.status == number_of(CODE.DEADLINE_EXCEEDED)


@pytest.mark.parametrize("timeout", ["1H", "99999999H", "2M", "50S"])
def test_long_timeouts_are_read(link, fashion, timeout):
    request = framed(pixels_request(fashion.images[:1]))
    assert label_ids(link.outcome(link.call("Classify", request, grpc_timeout=timeout))) == [9]


def test_a_unary_call_takes_one_message_of_valid_protobuf(link, fashion):
    one = framed(pixels_request(fashion.images[:1]))
    large = framed(pixels_request(fashion.images[:50]))
    for frames in ([], [one + one], [one, one], [large, one]):
        assert link.outcome(link.call("Classify", *frames)).status == number_of(CODE.UNIMPLEMENTED)
    assert link.outcome(link.call("Classify", framed(b"\xff"))).status == number_of(CODE.INTERNAL)
    assert link.outcome(link.call("ClassifyStream")).status == 0


@pytest.mark.parametrize(
    ("frame", "headers", "code"),
    [
        (b"\0\0", {}, CODE.INTERNAL),
        (framed(b"abc", size=9), {}, CODE.INTERNAL),
        (framed(b"abc", size=90_000), {}, CODE.INTERNAL),
        (framed(b"abc", size=2**32 - 1), {}, CODE.RESOURCE_EXHAUSTED),
        (framed(b"abc", compressed=1), {}, CODE.INTERNAL),
        (framed(b"abc", compressed=1), {"grpc_encoding": "gzip"}, CODE.INTERNAL),
        (
            framed(gzip.compress(bytes(99))[:-9], 1),
            {"grpc_encoding": "gzip"},
            CODE.INTERNAL,
        ),
        (framed(b"abc", compressed=1), {"grpc_encoding": "snappy"}, CODE.UNIMPLEMENTED),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("method", ["Classify", "ClassifyStream"])
def test_bad_framing_gets_a_status_in_one_block_of_headers(server, method, frame, headers, code):
    with Http2(server) as link:
        outcome = link.outcome(link.call(method, frame, **headers))
    assert (outcome.status, len(outcome.headers), outcome.body) == (number_of(code), 1, b"")


def test_other_protocols_are_refused_on_the_grpc_port(server):
    with Http2(server) as link:
        outcome = link.outcome(link.call("/metrics", content_type="application/json"))
    assert outcome.headers[0][b":status"] == b"415"


def test_a_message_of_countless_tiny_fields_is_refused_unparsed(each_server):
    send = each_server.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    with pytest.raises(grpc.RpcError, match="too many fields"):
        send(b"\x2a\x00" * 5_000_000)


def test_health_lists_its_services(serve_each, tmp_path):
    reply = serve_each(tmp_path).channel.unary_unary("/grpc.health.v1.Health/List")(b"")
    entries = ([bytes(part) for *_, part in fields(entry)] for *_, entry in fields(reply))
    statuses = {name: HealthCheckResponse.FromString(status).status for name, status in entries}
    assert (
        statuses[b""] == statuses[b"sartor.v1.ClassifierService"] == HealthCheckResponse.NOT_SERVING
    )
    assert statuses[b"liveness"] == HealthCheckResponse.SERVING


def test_a_callers_own_faults_are_not_counted_as_the_servers(serve, folder):
    with Http2(server := serve(folder)) as link:
        for frame in (framed(b"abc", size=2**32 - 1), framed(b"\xff")):
            assert link.outcome(link.call("Classify", frame)).status
    assert server.metric("sartor_requests_total", status="INVALID_ARGUMENT") == 2
