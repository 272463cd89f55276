import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import ROOT, png


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js and npm")
def test_a_node_client_built_from_the_proto_file(serve, folder, fashion, tmp_path):
    project = shutil.copytree(Path(__file__).with_name("node"), tmp_path / "node")
    output_of("npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", cwd=project)
    for at in (0, 2):
        (project / f"{at}.png").write_bytes(png(fashion.images[at]))
    server, proto = (
        serve(folder, env={"SARTOR_TOKEN": "secret"}),
        ROOT / "proto/sartor/v1/classifier.proto",
    )
    printed = output_of(
        "node", "client.js", proto, server.target, "secret", "0.png", "2.png", cwd=project
    )
    assert printed.splitlines() == [
        "unary Ankle boot,Trouser",
        "stream 0 Ankle boot",
        "stream 1 Trouser",
    ]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl_through_reflection_alone(server, fashion):
    def call(method, request):
        return json.loads(
            output_of("grpcurl", "-plaintext", "-d", json.dumps(request), server.target, method)
        )

    files = [base64.b64encode(png(fashion.images[0])).decode()]
    assert call("sartor.v1.ClassifierService/Classify", {"files": files})["labels"] == [
        "Ankle boot"
    ]
    assert call("inference.GRPCInferenceService/ModelReady", {"name": "softmax"}) == {"ready": True}
