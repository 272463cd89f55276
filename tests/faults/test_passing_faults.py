"""A fault that passes leaves no harm behind, in the server's workers or in the SDK."""

import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from sartor_client import Client, DeadlineExceeded
from tests.harness import pixels_request, wait_for


def logged(server, text):
    return [line for line in server.log if text in line]


def test_a_worker_is_replaced_though_the_default_model_is_gone(serve, folder, models, fashion):
    shutil.copy(models / "template.onnx", folder / "other.onnx")
    server = serve(folder, "--workers", 2, "--default-model", "shop")
    shutil.rmtree(folder / "shop")
    wait_for(lambda: len(logged(server, "Withdrew")) == 2)
    for worker in server.workers():
        worker.kill()
    wait_for(lambda: len(logged(server, "Loaded other")) == 4)
    with server.client() as client:
        assert client.classify(fashion.images[2], model="other").label == "Trouser"
    assert len(logged(server, "ended with")) == 2


def test_a_worker_that_cannot_start_says_why_and_waits_longer(serve, folder, tmp_path):
    import trustme

    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "server.pem"
    )
    server = serve(folder, "--workers", 2, "--tls-cert", pem, "--tls-key", pem)
    content = pem.read_bytes()
    pem.unlink()
    server.workers()[0].kill()
    [line] = wait_for(lambda: logged(server, "another starts in 1 s"), 20)
    assert "cannot read" in line and "server.pem" in line
    pem.write_bytes(content)
    wait_for(lambda: len(logged(server, "Loaded shop")) == 3)


@pytest.mark.long
def test_a_frozen_worker_is_replaced(serve, folder):
    server = serve(folder, "--workers", 2)
    frozen, other = server.workers()
    frozen.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: len(set(server.workers()) - {frozen}) == 2, 40)
    finally:
        with suppress(psutil.NoSuchProcess):
            frozen.kill()
    assert other in server.workers()


def test_the_drift_gauge_follows_the_latest_input_of_any_worker(serve, folder, fashion):
    server = serve(folder, "--workers", 2)
    with server.client(streams=16) as client:
        for _ in range(64):
            client.classify_batch(255 - fashion.images[:64])
    wait_for(lambda: server.metric("sartor_input_drift") > 3)

    def has_calmed():
        server.stub.Classify(pixels_request(fashion.images[:1000]))  # one connection, one worker
        return server.metric("sartor_input_drift") < 1

    wait_for(has_calmed, 15)


@pytest.fixture
def dns(monkeypatch):
    """Stands in for the system's resolver, which `dns.append(behaviour)` changes."""
    behaviours, real = [lambda: None], socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host == "sartor.invalid":
            behaviours[-1]()
        return real("127.0.0.1" if host == "sartor.invalid" else host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return behaviours


@pytest.mark.parametrize("hangs", [True, False])
def test_a_failed_or_slow_lookup_disturbs_no_call(server, fashion, dns, monkeypatch, hangs):
    over, asked, clock = threading.Event(), [], time.monotonic

    def fault():
        asked.append(True)
        over.wait(20 * hangs)
        asked.append(False)
        raise socket.gaierror

    with Client(f"sartor.invalid:{server.ports['port']}") as client:
        client.classify(fashion.images[0])
        dns.append(fault)
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 60)
        wait_for(lambda: client.classify(fashion.images[0]) and asked)
        for _ in range(20):
            assert client.classify(fashion.images[0]).label == "Ankle boot"
    assert asked == ([True] if hangs else [True, False])
    over.set()


def test_a_timeout_covers_the_first_lookup(server, fashion, dns):
    over, answered = threading.Event(), []
    dns.append(lambda: answered.append(over.wait(20)))
    with Client(f"sartor.invalid:{server.ports['port']}") as client:
        for images in (fashion.images[:1], fashion.images):
            with pytest.raises(DeadlineExceeded):
                client.classify_batch(images, timeout=0.2)
        assert not answered
        over.set()
        assert client.classify(fashion.images[0]).label == "Ankle boot"


def test_a_batchs_timeout_covers_finding_the_model(fashion):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"127.0.0.1:{silent.getsockname()[1]}")
        with client, pytest.raises(DeadlineExceeded):  # waiting longer would give Unavailable
            client.classify_batch(fashion.images, timeout=0.2)


@pytest.mark.long
def test_a_slow_upload_is_not_taken_for_a_frozen_server(each_server):
    def carry(source, sink, pause):
        with suppress(OSError):
            while block := source.recv(12_500):
                sink.sendall(block)
                time.sleep(pause * len(block) / 12_500)

    def one_megabit_line(listener):
        near, _ = listener.accept()
        with near, socket.create_connection(("127.0.0.1", each_server.ports["port"])) as far:
            threading.Thread(target=carry, args=(far, near, 0), daemon=True).start()
            carry(near, far, 0.1)

    images = np.ones((2048, 28, 28), np.uint8)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=one_megabit_line, args=(listener,), daemon=True).start()
        with Client(f"127.0.0.1:{listener.getsockname()[1]}", streams=1) as client:
            assert len(client.classify_batch(images)) == 2048


def run_program(server, text):
    start = f"""
import itertools, os, numpy as np, sartor_client
from concurrent.futures import ThreadPoolExecutor
client, image = sartor_client.Client("{server.target}", timeout=5), np.ones((28, 28), np.uint8)
"""
    subprocess.run([sys.executable, "-c", start + text], check=True, timeout=30)


def test_a_program_may_leave_a_stream_open(server):
    for _ in range(12):
        run_program(server, "answers = client.stream(itertools.repeat(image)); next(answers)")


def test_a_client_that_threads_have_used_works_after_a_fork(server):
    run_program(
        server,
        """
def use():
    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(client.classify, [image] * 200))) == 200
    assert len(client.classify_batch([image] * 5000)) == 5000

use()
for _ in range(3):
    if not os.fork():
        use()
        os._exit(0)
    assert os.wait()[1] == 0
    use()
""",
    )
