import queue
import shutil

import grpc
import pytest

from sartor_client import ModelNotFound
from tests.harness import pixels_request, sartor, sartor_json, wait_for


def put(source, folder, version):
    (folder / f"shop/{version}").mkdir(exist_ok=True)
    shutil.copy(source, folder / f"shop/{version}/model.onnx")


def test_publish_pin_and_roll_back(serve, folder, models, fashion):
    server, image = serve(folder), fashion.images[0]
    flags = ["--name", "shop", "--allow-worse"]
    assert sartor_json("publish", models / "template.onnx", folder, *flags)["version"] == 2
    wait_for(lambda: ("shop", 2) in server.versions())
    with server.client() as client:
        first = client.classify(image, version=1).model
        assert (client.classify(image).model.version, first.version) == (2, 1)
        assert client.classify(image, digest=first.digest).model == first
        shutil.rmtree(folder / "shop/2")
        wait_for(lambda: client.classify(image).model == first)


def test_a_second_model_breaks_no_caller(serve, folder, models, fashion):
    early = serve(folder)
    shutil.copy(models / "template.onnx", folder / "another.onnx")
    wait_for(lambda: len(early.versions()) == 2)
    with early.client() as client:
        assert client.classify(fashion.images[0]).model.name == "shop"
    with serve(folder).client() as client, pytest.raises(ModelNotFound, match=r"another.*shop"):
        client.classify(fashion.images[0])


def test_a_refused_candidate_is_reported_and_the_old_model_stays(serve, folder, models):
    server = serve(folder)
    assert (
        "image size"
        in sartor("publish", models / "glyphs.onnx", folder, "--name", "shop", status=2).stderr
    )
    put(models / "glyphs.onnx", folder, 2)
    shutil.rmtree(folder / "shop/1")
    wait_for(lambda: "image size from 28×28 to 6×6" in str(server.refusals()))
    assert server.versions() == [("shop", 1)]
    assert "Refused shop version 2" in sartor("models", "--target", server.target).stdout
    assert server.metric("sartor_models_refused", model="shop") == 1
    assert "Refused shop version 2" in str(server.log)


def test_reordered_labels_need_allowing(serve, folder, fashion, small_npz, tmp_path):
    flags = ["--labels", ",".join(reversed(fashion.classes)), "--epochs", 1]
    sartor("train", "--data", small_npz, *flags, "--out", tmp_path / "reordered.onnx")
    put(tmp_path / "reordered.onnx", folder, 2)
    assert "changes the labels" in serve(folder).refusals()[0]
    assert serve(folder, "--allow-changes").versions() == [("shop", 1), ("shop", 2)]


def test_the_newest_version_that_passes_the_gate_serves(serve, folder, models):
    gate = ["--gate-data", "fashion-mnist", "--min-accuracy"]
    put(models / "template.onnx", folder, 2)
    server = serve(folder, *gate, 0.8)
    assert server.versions() == [("shop", 1)]
    assert "below 80.00%" in server.refusals()[0]
    assert (
        "below 80.00%"
        in sartor("publish", models / "template.onnx", folder, *gate, 0.8, status=1).stderr
    )
    assert (
        "below 99.00%"
        in sartor("serve", folder, "--port", 0, "--http-port", 0, *gate, 0.99, status=2).stderr
    )


def test_kubernetes_symlink_swaps(serve, tmp_path, models):
    def mount(name):
        (tmp_path / f"..{name}").mkdir()
        shutil.copy(models / f"{name}.onnx", tmp_path / f"..{name}/shop.onnx")
        (tmp_path / "..next").symlink_to(f"..{name}")
        (tmp_path / "..next").replace(tmp_path / "..data")

    server = serve(tmp_path)
    assert server.http("/v2/health/ready")[0] == 503
    (tmp_path / "shop.onnx").symlink_to("..data/shop.onnx")
    with server.client() as client:
        for name in ("softmax", "template"):
            mount(name)
            wait_for(lambda name=name: [it.card.model for it in client.models().models] == [name])
        wait_for(client.is_healthy)


def test_a_stream_keeps_its_version_until_some_time_after_withdrawal(
    serve_each, folder, models, fashion
):
    server, requests = serve_each(folder), queue.Queue()
    answers = server.stub.ClassifyStream(iter(requests.get, None))

    def version_on_the_stream():
        requests.put(pixels_request(fashion.images[:1]))
        return next(answers).model.version

    assert version_on_the_stream() == 1
    put(models / "template.onnx", folder, 2)
    shutil.rmtree(folder / "shop/1")
    wait_for(lambda: server.versions() == [("shop", 2)])
    assert version_on_the_stream() == 1
    with pytest.raises(grpc.RpcError) as ending:
        next(answers)
    requests.put(None)
    assert ending.value.code() == grpc.StatusCode.UNAVAILABLE
