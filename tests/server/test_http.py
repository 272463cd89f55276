"""HTTP as clients really speak it."""

import gzip
import json
import random
import re
import socket
import urllib.request
from contextlib import ExitStack, suppress
from urllib.error import HTTPError

import jsonschema
import openapi_spec_validator
import pytest

from tests.harness import Server, png, wait_for
from tests.sockets import head, http_link, post, stalled_upload

LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


@pytest.fixture(scope="module")
def relayed(models):
    running = Server(models / "softmax.onnx", "--http10")
    yield running
    assert (running.stop(), running.complaints()) == (0, [])


@pytest.fixture(params=["server", "relayed"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def link(either):
    with http_link(either) as connection:
        yield connection
    wait_for(lambda: either.metric("sartor_queue_calls") + either.metric("sartor_queue_bytes") == 0)


def labels(link, count=1):
    found = []
    with link.makefile("rb") as stream:
        for _ in range(count):
            lines = b"".join(iter(stream.readline, b"\r\n")).lower()
            body = stream.read(int(re.search(rb"content-length: (\d+)", lines)[1]))
            status = int(lines.split()[1])
            found.append(json.loads(body)["predictions"][0]["label"] if status == 200 else status)
    return found


def form(*parts):
    part = b"--b\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n"
    return b"".join(part % it for it in parts) + b"--b--\r\n"


def test_pipelined_requests_cut_anywhere_are_answered_in_order(link, fashion):
    boot, trouser = png(fashion.images[0]), png(fashion.images[2])
    chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(trouser), trouser)
    stream = (post(boot) + post(b"junk") + head("Transfer-Encoding: chunked") + chunks) * 5
    chance = random.Random(0)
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


def test_a_half_closed_client_gets_its_answer(link, fashion):
    link.sendall(post(png(fashion.images[0]) + bytes(100_000)))
    link.shutdown(socket.SHUT_WR)
    assert labels(link) == ["Ankle boot"]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (head("Content-Length: 4", "Transfer-Encoding: chunked"), 400),
        (head("X: " + "x" * 66_000), 431),
        (head("Content-Length: 9999999999"), 413),
        (post(b"x", "Content-Encoding: br", "Connection: close"), 400),
    ],
    ids=range(4),
)
def test_a_broken_request_is_answered(link, sent, status):
    link.sendall(sent)
    assert labels(link) == [status]


def test_an_abandoned_upload_frees_what_it_held(either, link):
    link.sendall(post(bytes(200_000))[:100_000])
    wait_for(lambda: either.metric("sartor_queue_bytes") == 200_000)


def test_head_has_no_body(link):
    link.sendall(LIVE.replace(b"GET", b"HEAD") + LIVE[:-2] + b"Connection: close\r\n\r\n")
    received = b"".join(iter(lambda: link.recv(999), b""))
    assert (received.count(b"200 OK"), received.count(b'{"live":true}')) == (2, 1)


def test_the_relay_takes_http_1_0_and_ends_its_answer_by_closing(relayed):
    with http_link(relayed) as link:
        link.sendall(b"GET /v2/health/live HTTP/1.0\r\n\r\n")
        assert b"".join(iter(lambda: link.recv(999), b"")).endswith(b'\r\n\r\n{"live":true}')


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_too_much_still_hears_why(either, chunked):
    pieces = [bytes(1 << 20)] * 70
    status, body = either.http("/v1/classify", iter(pieces) if chunked else b"".join(pieces))
    assert (status, b"65 MiB" in body) == (413, True)


def test_a_compressed_body_is_limited_too(server):
    body, headers = gzip.compress(bytes(70 << 20), 1), {"Content-Encoding": "gzip"}
    assert server.http("/v1/classify", body, headers)[0] == 413


def test_stalled_uploads_take_no_callers_place(serve, folder, fashion):
    server = serve(folder, "--max-calls", 2)
    with ExitStack() as links:
        for _ in range(5):
            links.enter_context(stalled_upload(server, 20_000, 1))
        wait_for(lambda: server.metric("sartor_queue_bytes") == 100_000)
        assert server.http("/v1/classify", png(fashion.images[0]))[0] == 200


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/v1/classify?modle=cnn", None, "no query parameter 'modle'; this path takes model, "),
        ("/v1/classify?modle=", None, "no query parameter 'modle'"),
        ("/v1/classify?model=cnn&model=softmax", None, "gives `model` twice"),
        ("/v1/classify?pictures=yes", None, "must be 1 or 0"),
        ("/v2/models/softmax/infer?version=2", None, "this path takes none"),
        ("/v1/classify", b' {"image": "abc"}', "the body is JSON; send an image file"),
        ("/v1/classify", b"", "the body is empty; send an image file"),
    ],
)
def test_a_misdirected_request_is_told_what_to_send(server, fashion, path, body, message):
    status, answer = server.http(path, png(fashion.images[0]) if body is None else body)
    assert (status, message in json.loads(answer)["error"]) == (400, True), answer


def test_a_text_field_is_no_image_but_a_file_needs_no_name(server, fashion):
    nameless = (b'name="image"', png(fashion.images[0]))
    status, answer = server.http("/v1/classify", form(nameless), FORM)
    assert (status, json.loads(answer)["predictions"][0]["label"]) == (200, "Ankle boot")
    status, answer = server.http(
        "/v1/classify", form(nameless, (b'name="note"', "größe".encode())), FORM
    )
    assert (status, b"field 'note' is text" in answer) == (400, True)


def test_a_refusal_names_the_way_in(serve, folder):
    server = serve(folder, env={"SARTOR_TOKEN": "secret"})

    def refusal(method, path, **headers):
        with pytest.raises(HTTPError) as error:
            urllib.request.urlopen(
                urllib.request.Request(server.url + path, None, headers, method=method)
            )
        return (
            error.value.code,
            error.value.headers["WWW-Authenticate"],
            error.value.headers["Allow"],
        )

    assert refusal("GET", "/v1/models") == (401, 'Bearer realm="sartor"', None)
    token = {"Authorization": "Bearer secret"}
    assert refusal("GET", "/v1/classify", **token) == (405, None, "POST")
    assert refusal("DELETE", "/v2/models/shop", **token) == (405, None, "GET, HEAD")
    assert refusal("GET", "/v1/other", **token) == (404, None, None)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "0.0.0.0"])
def test_both_ports_listen_on_the_same_families(serve_each, folder, host):
    server = serve_each(folder, "--host", host, env={"SARTOR_TOKEN": "secret"})

    def reachable(port):
        found = set()
        for family, address in [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]:
            with suppress(OSError), socket.socket(family) as link:
                link.connect((address, port))
                found.add(family)
        return found

    assert socket.AF_INET in reachable(server.ports["port"]) == reachable(server.ports["http_port"])


def test_the_openapi_description_fits_every_answer(server, fashion):
    description = json.loads(server.http("/openapi.json")[1])
    openapi_spec_validator.validate(description)
    tensor = {"name": "images", "datatype": "UINT8", "shape": [1, 28, 28]}
    files = [(b'name="image"; filename="f"', it) for it in (png(fashion.images[0]), b"junk")]
    infer = json.dumps({"inputs": [tensor | {"data": fashion.images[:1].tolist()}]}).encode()
    feedback = b'{"version": 1, "predicted": "Bag", "actual": "Bag"}'
    bodies = {"/v1/classify": [form(*files), FORM], "/v1/feedback": [feedback]}
    assert {"/v1/classify", "/v2/models/{name}/infer"} < description["paths"].keys()
    for path, operations in description["paths"].items():
        [(method, operation)] = operations.items()
        request = bodies.get(path, [infer] if method == "post" else [])
        status, answer = server.http(path.format(name="softmax", version=1), *request)
        assert status == 200, path
        if content := operation["responses"]["200"]["content"].get("application/json"):
            jsonschema.validate(json.loads(answer), content["schema"])
