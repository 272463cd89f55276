import base64
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from sartor_client import Client, ModelNotFound
from tests.harness import ROOT, png, program
from tests.nginx import nginx


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_a_node_client_built_from_the_proto_file(serve_each, folder, fashion, tmp_path):
    project = shutil.copytree(Path(__file__).with_name("node"), tmp_path / "node")
    output_of(program("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts", cwd=project)
    for at in (0, 2):
        (project / f"{at}.png").write_bytes(png(fashion.images[at]))
    server, proto = (
        serve_each(folder, env={"SARTOR_TOKEN": "secret"}),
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


def test_grpcurl_through_reflection_alone(each_server, fashion):
    def call(method, request):
        return json.loads(
            output_of(
                program("grpcurl"),
                "-plaintext",
                "-d",
                json.dumps(request),
                each_server.target,
                method,
            )
        )

    files = [base64.b64encode(png(fashion.images[0])).decode()]
    assert call("sartor.v1.ClassifierService/Classify", {"files": files})["labels"] == [
        "Ankle boot"
    ]
    assert call("inference.GRPCInferenceService/ModelReady", {"name": "softmax"}) == {"ready": True}


def test_through_nginx(each_server, fashion, expected, tmp_path):
    site = f"client_max_body_size 0; location / {{ grpc_pass {each_server.target}; }}"
    with nginx(tmp_path, site, "http2") as port, Client(f"127.0.0.1:{port}") as client:
        assert client.is_healthy()
        assert client.classify(png(fashion.images[0])).label == "Ankle boot"
        streamed = client.classify_batch(fashion.images).probabilities
        np.testing.assert_allclose(streamed, expected, atol=1e-6)
        with pytest.raises(ModelNotFound, match="'größe'"):
            client.classify(fashion.images[0], model="größe")
