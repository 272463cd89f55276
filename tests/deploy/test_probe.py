"""The serving image's health check."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.deploy.files import ROOT


@pytest.mark.parametrize(("status", "exit_status"), [(200, 0), (503, 1)])
def test_the_probe_follows_readiness(status: int, exit_status: int) -> None:
    class Readiness(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(status if self.path == "/v2/health/ready" else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Readiness) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        probe = subprocess.run(
            [sys.executable, "-IS", ROOT / "deploy/probe.py"],
            env={"SARTOR_SERVE_HTTP_PORT": str(server.server_port)},
            capture_output=True,
        )
    assert (probe.returncode, probe.stderr) == (exit_status, b"")
