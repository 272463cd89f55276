"""HTTP/1.1 as clients really speak it, over a bare socket."""

import json
import random
import re
import socket
from contextlib import ExitStack

import pytest

from tests.harness import png, wait_for

LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def link(server):
    with socket.create_connection(("127.0.0.1", server.ports["http_port"]), 30) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        yield connection
    wait_for(lambda: server.metric("sartor_queue_calls") + server.metric("sartor_queue_bytes") == 0)


def head(*lines):
    return "\r\n".join(["POST /v1/classify HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def post(body, *lines):
    return head(f"Content-Length: {len(body)}", *lines) + body


def answers(link, count):
    with link.makefile("rb") as stream:
        for _ in range(count):
            lines = b"".join(iter(stream.readline, b"\r\n"))
            length = int(re.search(rb"Content-Length: (\d+)", lines)[1])
            yield int(lines.split()[1]), json.loads(stream.read(length))


def labels(link, count=1):
    return [
        it["predictions"][0]["label"] if status == 200 else status
        for status, it in answers(link, count)
    ]


def test_pipelined_requests_cut_anywhere_are_answered_in_order(link, fashion):
    boot, trouser = png(fashion.images[0]), png(fashion.images[2])
    chunked = head("Transfer-Encoding: chunked") + b"%x\r\n%b\r\n0\r\n\r\n" % (
        len(trouser),
        trouser,
    )
    stream, chance = (post(boot) + post(b"junk") + chunked) * 5, random.Random(0)
    while stream:
        stream = stream[link.send(stream[: chance.choice([1, 7, 300, 5000])]) :]
    assert labels(link, 15) == ["Ankle boot", 400, "Trouser"] * 5


def test_an_offer_of_http_2_is_declined_and_the_body_kept(link, fashion):
    link.sendall(post(png(fashion.images[0]), "Connection: Upgrade", "Upgrade: h2c") * 2)
    assert labels(link, 2) == ["Ankle boot"] * 2


def test_a_client_that_waits_is_told_to_continue(link, fashion):
    body = png(fashion.images[0])
    link.sendall(head(f"Content-Length: {len(body)}", "Expect: 100-continue"))
    assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    link.sendall(body)
    assert labels(link) == ["Ankle boot"]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 a TLS hello", 400),
        (b"CONNECT localhost:80 HTTP/1.1\r\n\r\n", 400),
        (head("Content-Length: 4", "Transfer-Encoding: chunked"), 400),
        (head("Transfer-Encoding: chunked") + b"zz\r\n", 400),
        (head("X: " + "x" * 66_000)[:-4], 400),
        (head("Content-Length: 999999999"), 413),
        (post(b"x", "Content-Encoding: br", "Connection: close"), 400),
    ],
    ids=range(7),
)
def test_a_broken_request_is_answered_and_the_connection_closed(link, sent, status):
    link.sendall(sent)
    assert labels(link) == [status]
    assert link.recv(1) == b""


def test_an_abandoned_upload_frees_what_it_held(server, link):
    link.sendall(post(bytes(200_000))[:100_000])
    wait_for(lambda: server.metric("sartor_queue_bytes") > 90_000)


def test_head_has_no_body(link):
    link.sendall(LIVE.replace(b"GET", b"HEAD") + LIVE.replace(b"1.1", b"1.0"))
    received = b"".join(iter(lambda: link.recv(999), b""))
    assert (received.count(b"200 OK"), received.count(b'{"live":true}')) == (2, 1)


def test_a_client_that_sends_too_much_still_hears_why(server):
    status, body = server.http("/v1/classify", bytes(70 << 20))
    assert (status, b"65 MiB" in body) == (413, True)


def test_stalled_uploads_take_no_callers_place(serve, folder, fashion):
    server = serve(folder, "--max-calls", 2)
    with ExitStack() as links:
        for _ in range(5):
            address = ("127.0.0.1", server.ports["http_port"])
            links.enter_context(socket.create_connection(address)).sendall(post(b"ab")[:-1])
        wait_for(lambda: server.metric("sartor_queue_bytes") == 5)
        assert server.http("/v1/classify", png(fashion.images[0]))[0] == 200


def test_a_refused_upload_frees_its_room_at_once(serve, folder):
    server, upload = serve(folder, "--max-queued-mb", 3), post(bytes(9 << 20))
    address = ("127.0.0.1", server.ports["http_port"])
    with socket.create_connection(address) as first, socket.create_connection(address) as second:
        first.sendall(upload[: 2 << 20])
        held = wait_for(lambda: (it := server.metric("sartor_queue_bytes")) > (2 << 20) - 99 and it)
        second.sendall(upload[: 8 << 20])
        wait_for(lambda: server.metric("sartor_queue_bytes") == held)
        second.sendall(upload[8 << 20 :])
        assert labels(second) == [429]
