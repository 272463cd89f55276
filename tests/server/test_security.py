import socket
import ssl
import subprocess
import urllib.request

import grpc
import numpy as np
import pytest
import trustme

from sartor.inference import inference_pb2
from sartor.v1 import classifier_pb2
from sartor_client import Client, Tls, Unauthenticated, Unavailable
from tests.harness import SARTOR, png, program, sartor, wait_for

TOKEN = "correct-horse"
METHODS = [
    f"/{service.full_name}/{method.name}".replace("sartor.inference", "inference")
    for module in (classifier_pb2, inference_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if method.name not in ("ServerLive", "ServerReady")
] + [f"/grpc.reflection.{it}.ServerReflection/ServerReflectionInfo" for it in ("v1", "v1alpha")]
GETS = ["/metrics", "/v1/models", "/v2", "/v2/models/shop", "/v2/models/shop/config", "/else"]
GETS += ["/openapi.json"]
POSTS = ["/v1/classify", "/v2/models/shop/infer", "/v2/models/shop/versions/1/infer"]


def test_only_health_and_the_page_need_no_token(serve_each, folder, fashion, tmp_path):
    server = serve_each(folder, env={"SARTOR_TOKEN": TOKEN})
    for offered in ("", f"Bearer {TOKEN}x", "Bearer ", TOKEN, f"Basic {TOKEN}"):
        for method in METHODS:
            with pytest.raises(grpc.RpcError) as refusal:
                server.channel.unary_unary(method)(
                    b"", metadata=[("authorization", offered.strip())]
                )
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, method
        for path in GETS + POSTS:
            body = b"{}" if path in POSTS else None
            assert server.http(path, body, {"Authorization": offered})[0] == 401, path
    for path in ("/", "/page.js", "/v2/health/live", "/v2/health/ready"):
        assert server.http(path)[0] == 200
    assert server.http("/metrics", headers={"Authorization": f"Bearer {TOKEN}"})[0] == 200

    with server.client() as client:
        assert client.is_healthy()
        with pytest.raises(Unauthenticated):
            list(client.stream([fashion.images[:2]]))
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    sartor("evaluate", "--target", server.target, "--token-file", tmp_path / "token")
    assert TOKEN not in str(server.log)


@pytest.fixture
def pems(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("localhost", "client"):
        issued = authority.issue_cert(name)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    return tmp_path


def test_mutual_tls_on_both_ports_with_a_plain_probe(serve_each, folder, fashion, pems):
    identity = ["--tls-cert", pems / "localhost.pem", "--tls-key", pems / "localhost.key"]
    server = serve_each(folder, *identity, "--tls-client-ca", pems / "ca.pem", "--probe-port", 0)
    target, own = f"localhost:{server.ports['port']}", (pems / "client.pem", pems / "client.key")
    with Client(target, tls=Tls(pems / "ca.pem", *own)) as client:
        assert len(client.classify_batch(fashion.images)) == 10_000
    for tls in (None, Tls(pems / "ca.pem"), Tls(None, *own)):
        with Client(target, tls=tls) as client, pytest.raises(Unavailable):
            client.models()
    with Client(f"127.0.0.1:{server.ports['probe_port']}") as probe:
        assert probe.is_healthy()
        with pytest.raises(Unavailable, match="not a Sartor server"):
            probe.models()

    url = f"https://localhost:{server.ports['http_port']}/v1/classify"
    context = ssl.create_default_context(cafile=pems / "ca.pem")
    with pytest.raises(OSError):
        urllib.request.urlopen(url, context=context)
    context.load_cert_chain(*own)
    photo = png(np.kron(fashion.images[2], np.ones((40, 40), np.uint8)))
    assert b'"label":"Trouser"' in urllib.request.urlopen(url, photo, context=context).read()


def test_both_ports_take_up_a_new_certificate_when_it_is_whole(serve_each, folder, pems):
    chain, key = pems / "localhost.pem", pems / "localhost.key"
    server = serve_each(folder, "--tls-cert", chain, "--tls-key", key, "--connection-age", 0.1)

    def shown():
        addresses = (("localhost", server.ports[name]) for name in ("port", "http_port"))
        return {certificate_at(address) for address in addresses}

    old, issued = shown(), trustme.CA().issue_cert("localhost")
    issued.cert_chain_pems[0].write_to_path(chain)
    wait_for(server.complaints)
    with Client(f"localhost:{server.ports['port']}", tls=Tls(pems / "ca.pem")) as client:
        assert all(client.is_healthy() for _ in range(500))
    assert shown() == old
    issued.private_key_pem.write_to_path(key)
    wait_for(lambda: shown() == {ssl.PEM_cert_to_DER_cert(chain.read_text())})
    assert sum("earlier certificate" in line for line in server.log) == 1


def certificate_at(address):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_connection(address)) as link:
        return link.getpeercert(binary_form=True)


def test_a_version_1_certificate_is_refused_with_the_cure(folder, here):
    openssl = program("openssl")
    make = f"{openssl} req -newkey rsa:2048 -nodes -subj /CN=a -keyout a.key -out a.csr && "
    subprocess.run(
        f"{make}{openssl} x509 -req -in a.csr -key a.key -out a.pem", shell=True, check=True
    )
    if b"Version: 1" not in subprocess.check_output([openssl, "x509", "-in", "a.pem", "-text"]):
        pytest.skip("this openssl writes only version 3")
    flags = ["--port", 0, "--http-port", 0, "--tls-cert", "a.pem", "--tls-key", "a.key"]
    refusal = subprocess.run([*SARTOR, "serve", folder, *map(str, flags)], capture_output=True)
    assert (refusal.returncode, b"subjectAltName" in refusal.stderr) == (2, True)


def test_half_a_configuration_is_an_error(folder, pems):
    command = ["serve", folder, "--port", 0, "--http-port", 0]
    assert "both" in sartor(*command, "--tls-cert", pems / "localhost.pem", status=2).stderr
    assert (
        "need --tls-cert" in sartor(*command, "--tls-client-ca", pems / "ca.pem", status=2).stderr
    )
    assert "must hold a token" in sartor(*command, env={"SARTOR_TOKEN": " "}, status=2).stderr


def test_another_sites_page_is_refused(server):
    assert server.http("/v1/models", headers={"Origin": server.url})[0] == 200
    assert server.http("/v1/models", headers={"Origin": "https://other.example"})[0] == 403
    assert server.http("/v1/models", headers={"Host": "other.example:8000"})[0] == 403


def test_only_a_listed_site_may_stand_in_front(serve, folder):
    server = serve(folder, "--allow-host", "Shop.example:8443")

    def status(origin, **headers):
        return server.http("/v1/models", headers={"Origin": origin} | headers)[0]

    assert status("https://shop.example:8443") == 200
    assert status("https://shop.example:8443", Host="shop.example") == 200
    assert status("https://shop.example:9", **{"Sec-Fetch-Site": "same-site"}) == 403
    assert status("https://shop.example.other.example") == status("null") == 403
