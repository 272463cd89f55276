"""Canaries, shadows, promotions and rollbacks, through the commands and every interface."""

import asyncio
import http.client
import json
import queue
import shutil
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tritonclient.grpc as triton

from sartor_client import AsyncClient, BadInput
from sartor_core.inference.session import Session
from sartor_core.model import model_file
from sartor_core.statistics.record import compared
from tests.harness import SARTOR, card_of, pixels_request, png, sartor, sartor_json, wait_for


@pytest.fixture
def publish(folder, models):
    """Publishes the template model, which is worse, and often gives another label."""
    return lambda *flags, **options: sartor(
        "publish",
        models / "template.onnx",
        folder,
        "--name",
        "shop",
        "--allow-worse",
        *flags,
        **options,
    )


@pytest.fixture(scope="module")
def labels(models, fashion):
    """By version."""
    files = {1: "softmax.onnx", 2: "template.onnx"}
    return {
        at: Session((models / it).read_bytes()).run(fashion.images).argmax(axis=1)
        for at, it in files.items()
    }


def over_http(server, path, body, count):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    for _ in range(count):
        connection.request("POST", path, body)
        yield json.load(connection.getresponse())


def versions_by_interface(server, image, count):
    request, tensor = (
        pixels_request(image[None]),
        {"name": "images", "datatype": "UINT8", "shape": [1, 28, 28]},
    )
    infer = triton.service_pb2.ModelInferRequest(
        model_name="shop", inputs=[tensor], raw_input_contents=[image.tobytes()]
    )
    inference = triton.service_pb2_grpc.GRPCInferenceServiceStub(server.channel)
    text = json.dumps({"inputs": [tensor | {"data": image.ravel().tolist()}]})
    return {
        "Classify": lambda: (server.stub.Classify(request).model.version for _ in range(count)),
        "ClassifyStream": lambda: (
            it.model.version for it in server.stub.ClassifyStream(iter([request] * count))
        ),
        "ModelInfer": lambda: (inference.ModelInfer(infer).model_version for _ in range(count)),
        "ModelStreamInfer": lambda: (
            it.infer_response.model_version
            for it in inference.ModelStreamInfer(iter([infer] * count))
        ),
        "v1/classify": lambda: (
            it["version"] for it in over_http(server, "/v1/classify", png(image), count)
        ),
        "v2/infer": lambda: (
            it["model_version"] for it in over_http(server, "/v2/models/shop/infer", text, count)
        ),
    }


def test_a_canary_gets_its_share_on_each_interface(serve_each, folder, publish, fashion, request):
    count = 20_000 if request.config.getoption("--long") else 400
    publish("--traffic", 5)
    server = serve_each(folder, "--workers", 2)
    for name, versions in versions_by_interface(server, fashion.images[0], count).items():
        seen = Counter(map(int, versions()))
        print(f"{name}: {seen[2] / count:.2%}")
        assert (name, seen[1] + seen[2], 0.04 <= seen[2] / count <= 0.06) == (name, count, True)
    assert json.loads(server.http("/v2/models/shop")[1])["versions"] == ["1", "2"]
    assert {
        server.stub.Classify(pixels_request(fashion.images[:1], version=1)).model.version
        for _ in range(60)
    } == {1}


@pytest.mark.parametrize("way", ["threads", "asyncio", "asyncio files", "stream"])
def test_merged_calls_meet_the_canary_and_each_get_their_own_answer(
    way, serve, folder, publish, fashion, labels
):
    publish("--traffic", 5)
    server, images = serve(folder, "--workers", 2), fashion.images[:6000]

    async def all_at_once(images):
        async with AsyncClient(server.target) as client:
            return await asyncio.gather(*map(client.classify, images))

    with server.client() as client, ThreadPoolExecutor(32) as pool:
        answers = {
            "threads": lambda: list(pool.map(client.classify, images)),
            "asyncio": lambda: asyncio.run(all_at_once(images)),
            "asyncio files": lambda: asyncio.run(all_at_once(map(png, images))),
            "stream": lambda: [it[0] for it in client.stream(iter(images))],
        }[way]()
    versions = [it.model.version for it in answers]
    # A whole message of up to 64 calls goes one way, so each worker can be a message or two off.
    assert 0 < versions.count(2) <= 0.05 * len(images) + 2 * 2 * 64
    assert [it.label_id for it in answers] == [labels[it][at] for at, it in enumerate(versions)]
    wait_for(lambda: server.metric("sartor_images_total", version="2") == versions.count(2))


def test_bad_files_among_merged_calls_fail_their_own_callers(serve, folder, publish, fashion):
    publish("--traffic", 50)
    server, files = serve(folder), [png(fashion.images[0]), b"damaged", "absent.png"] * 8

    async def all_at_once():
        async with AsyncClient(server.target) as client:
            return await asyncio.gather(*map(client.classify, files), return_exceptions=True)

    outcomes = asyncio.run(all_at_once())
    assert [isinstance(it, BadInput) for it in outcomes] == [False, True, True] * 8
    assert all("cannot read" in str(it) for it in outcomes[2::3])


def test_jobs_and_large_batches_keep_to_one_version(serve, folder, publish, fashion, labels, here):
    publish("--traffic", 50)
    server, images = serve(folder), fashion.images[:5000]
    with server.client() as client:
        batches = [*client.stream([images] * 8, batch_size=5000)]
        batches += [client.classify_batch(images) for _ in range(30)]
    assert [{it.model.version for it in part} for part in (batches[:8], batches[8:])] == [
        {1, 2}
    ] * 2
    for batch in batches:
        np.testing.assert_array_equal(batch.label_ids, labels[batch.model.version][:5000])

    target = ["--target", server.target]
    result = sartor_json("evaluate", *target, "--batch-size", 100)
    assert (result["version"], result["correct"]) == (1, sum(labels[1] == fashion.labels))
    assert sartor_json("compare", "shop", "shop@2", *target)["verdict"] == "worse"
    for at in range(100):
        (here / f"{at}.png").write_bytes(png(images[at]))
    rows = map(
        json.loads, sartor("classify", *here.glob("*.png"), "--json", *target).stdout.splitlines()
    )
    assert {row["version"] for row in rows} == {1}


def test_an_open_stream_follows_a_rollout_but_not_a_plain_publish(serve, folder, publish, fashion):
    server, requests = serve(folder), queue.Queue()
    answers = server.stub.ClassifyStream(iter(requests.get, None))

    def versions():
        wait_for(lambda: server.has_caught_up(folder))
        for _ in range(20):
            requests.put(pixels_request(fashion.images[:1]))
        return {next(answers).model.version for _ in range(20)}

    assert versions() == {1}
    publish()
    assert versions() == {1}
    publish("--traffic", 50)
    assert versions() == {2, 3}
    for command, expected in [("promote", 3), ("rollback", 2), ("rollback", 1)]:
        assert sartor_json(command, folder)["version"] == expected
        assert versions() == {expected}
    requests.put(None)


def test_no_step_loses_a_request_or_floods_the_canary(serve, folder, publish, fashion):
    server, stop, seen = serve(folder, "--workers", 2), threading.Event(), []

    def load():
        with server.client() as client:
            while not stop.is_set():
                seen.append(client.classify(fashion.images[0]).model.version)
            assert not client.resent

    def settles_on(*versions):
        start = len(seen)
        wait_for(lambda: len(seen) > start + 400 and set(seen[-400:]) == set(versions))

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(load) for _ in range(2)]
        try:
            publish("--shadow")
            wait_for(lambda: server.metric("sartor_shadow_images_total", version="2"))
            assert set(seen) == {1}
            sartor("rollback", folder)
            start = len(seen)
            publish("--traffic", "5%")
            settles_on(1, 3)
            assert np.convolve(np.equal(seen[start:], 3), np.ones(40)).max() <= 8
            sartor("promote", folder)
            settles_on(3)
            sartor("rollback", folder)
            settles_on(1)
        finally:
            stop.set()
        for caller in callers:
            caller.result()
    assert {it["status"] for it in server.request_lines()} <= {"OK"}
    assert serve(folder).roles() == {1: "live", 2: "rolled back", 3: "rolled back"}
    assert len(list(folder.glob("shop/*/model.onnx"))) == 3


def test_a_costly_shadow_does_not_shrink_the_live_versions_batches(serve, folder, models, fashion):
    sartor("publish", models / "cnn.onnx", folder, "--name", "shop", "--shadow", "--allow-worse")
    with serve(folder).client() as client:
        parts = client.stream([fashion.images[:2000]], timeout=0.5)
        assert [len(answers) for answers in parts] == [2000]


def test_a_shadow_answers_nobody_and_its_agreement_is_counted(
    serve, folder, publish, fashion, labels
):
    publish("--shadow")
    server, agreed = serve(folder), labels[1] == labels[2]
    with server.client() as client:
        for stop, batch in [
            (500, fashion.images[:500]),
            (530, list(map(png, fashion.images[500:530]))),
        ]:
            assert client.classify_batch(batch).model.version == 1
            wait_for(lambda stop=stop: client.statistics()["shop", 2].shadow_images == stop)
            assert client.statistics()["shop", 2].shadow_agreed == agreed[:stop].sum()
        assert client.statistics()["shop", 2].requests == 0
    assert f"{agreed[:530].mean():.1%} of 530" in sartor("models", "--target", server.target).stdout
    sartor("promote", folder, "--traffic", 25)
    wait_for(lambda: server.roles() == {1: "live", 2: "canary"})
    listed = sartor_json("models", "--target", server.target)["models"]
    assert [it["traffic"] for it in listed] == [75, 25]
    assert server.stop() == 0


def test_a_clearly_worse_card_is_refused(folder, models, here):
    def attempt(file, status):
        return sartor("publish", file, folder, "--name", "shop", status=status).stderr

    sartor("train", "--recipe", "textbook", "--out", "textbook.onnx")  # a point worse
    sartor("train", "--seed", 1, "--out", "same.onnx")
    assert "To publish it anyway, give --allow-worse" in attempt("textbook.onnx", 1)
    assert not (folder / "shop/2").exists()
    assert attempt("same.onnx", 0) == ""
    assert "too few test images" in attempt(models / "cnn.onnx", 1)


def test_cards_are_matched_by_their_test_images_or_else_by_their_training_data(models):
    card, other = card_of(models / "softmax.onnx"), card_of(models / "cnn.onnx")
    assert compared(card, replace(card, data=other.data))
    assert compared(card, replace(card, test_fingerprint=""))
    assert not compared(card, other)
    assert not compared(*[replace(card, test_fingerprint="", data=None)] * 2)


def test_steps_that_make_no_sense_say_why_and_change_nothing(folder, models, publish):
    def refusal(*words):
        return sartor(*words, status=2).stderr

    file = models / "softmax.onnx"
    assert "no canary or shadow" in refusal("promote", folder)
    assert "no earlier version" in refusal("rollback", folder)
    assert "cannot read" in refusal("rollback", folder / "absent")
    assert "needs a live version" in refusal("publish", file, folder, "--traffic", 5)
    assert "not both" in refusal("publish", file, folder, "--traffic", 5, "--shadow")
    for share in (0, 101, "nan", "five"):
        assert "not a percentage" in refusal("publish", file, folder, "--traffic", share)
    changed = [models / "glyphs.onnx", folder, "--name", "shop", "--allow-changes", "--shadow"]
    assert "image size" in refusal("publish", *changed)
    assert sorted(it.name for it in folder.rglob("*")) == ["1", "model.onnx", "shop"]

    publish("--traffic", 5)
    assert "is on trial" in publish(status=2).stderr
    shutil.copy(file, folder / "other.onnx")
    assert "give --name" in refusal("promote", folder)
    (folder / "shop/2/model.onnx").write_bytes(b"damaged")
    assert "damaged" in refusal("promote", folder, "--name", "shop")
    assert sartor_json("rollback", folder, "--name", "shop") == {
        "model": "shop",
        "version": 1,
        "rolled_back": 2,
    }


def test_a_files_end_says_what_the_whole_does(models):
    for file in models.glob("*.onnx"):
        assert model_file.peek(file) == model_file.unseal(file.read_bytes())


def test_of_two_publishers_at_once_only_one_starts_a_trial(folder, models):
    command = [*SARTOR, "publish", models / "softmax.onnx", folder, "--name=shop", "--traffic=5"]
    publishers = [subprocess.Popen(command) for _ in range(4)]
    assert sorted(it.wait() for it in publishers) == [0, 2, 2, 2]
    assert len(list(folder.glob("shop/*/model.onnx"))) == 2


def test_another_file_under_the_same_number_starts_from_zero(serve, folder, models, fashion):
    with serve(folder).client() as client:
        client.feedback(first := client.classify(fashion.images[0]), "Bag")
        assert client.statistics()["shop", 1].live_accuracy == 0
        shutil.copy(models / "template.onnx", folder / "shop/1/model.onnx")
        wait_for(lambda: client.models().find().ref.digest != first.model.digest)
        client.feedback(answer := client.classify(fashion.images[0]), answer.label)
        counted = client.statistics()["shop", 1]
    assert (counted.requests, counted.feedback, counted.live_accuracy) == (1, 1, 1)


def test_models_names_a_replica_that_differs_or_is_gone(serve, folder, publish, tmp_path):
    behind = serve(shutil.copytree(folder, tmp_path / "copy"))
    publish()
    both = ["models", "--target", f"{serve(folder).target},{behind.target}"]
    assert f"disagree: {behind.target} has shop version 1 (live" in sartor(*both).stderr
    behind.stop()
    assert sartor(*both).stderr == f"{behind.target} did not answer, so its counts are missing.\n"
