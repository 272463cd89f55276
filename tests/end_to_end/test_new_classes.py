"""A class is added without moving an id or failing a call."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sartor_core.statistics.record import recorded_keys
from tests.core.forms import write_npz
from tests.harness import card_of, sartor, sartor_json, wait_for

pytestmark = pytest.mark.usefixtures("here")

OLD, NEW = ["Bag", "Sandal", "Trouser"], "Dress"  # which would come second by name


@pytest.fixture
def grow(fashion):
    """Writes the data and trains the first model. Calling it adds the new class to the data."""
    names = np.array(fashion.classes)[fashion.labels]

    def write(classes):
        chosen = np.isin(names, classes)
        write_npz("shop.npz", fashion[chosen], y=names[chosen])

    write(OLD)
    settings = ["--model", "logistic", "--features", "projections", "--seed", 3]
    sartor("train", "--data", "shop.npz", *settings, "--recall", "Bag=0.95", "--out", "old.onnx")
    return lambda: write([*OLD, NEW])


def test_from_keeps_the_ids_settings_rule_and_test_images(grow):
    grow()
    sartor("train", "--data", "shop.npz", "--from", "old.onnx", "--out", "new.onnx")
    old, new = card_of("old.onnx"), card_of("new.onnx")
    assert (new.labels, new.model, new.promises) == ([*OLD, NEW], "logistic", old.promises)
    assert (new.recipe["features"], new.recipe["seed"]) == ("projections", 3)
    assert set(recorded_keys(old)) < set(recorded_keys(new))

    result = sartor_json("compare", "old.onnx", "new.onnx", "--data", "shop.npz")
    assert result["total"] == old.metrics["test_images"]
    assert [(it["label"], it["recall"] > 0.7) for it in result["added"]] == [(NEW, True)]

    told = sartor("train", "--data", "shop.npz", "--out", "old.onnx").stderr
    assert card_of("old.onnx").labels == [*OLD, NEW]
    assert "had --recall Bag=0.95" in told


def test_named_numbers_keep_their_names(small_npz, fashion):
    flags = ["train", "--data", small_npz, "--epochs", 1]
    sartor(
        *flags, "--labels", ",".join(fashion.classes), "--classes", "Bag,Coat", "--out", "a.onnx"
    )
    sartor(*flags, "--from", "a.onnx", "--out", "b.onnx")
    assert card_of("b.onnx").labels == ["Bag", "Coat"]


def test_a_name_stays_with_its_number_when_numbers_come_and_go(fashion):
    def train(numbers, *flags, **options):
        data = write_npz("data.npz", fashion[np.isin(fashion.labels, numbers)])
        return sartor("train", "--data", data, "--epochs", 1, *flags, **options).stderr

    train([0, 1, 2], "--labels", "top,trouser,pullover", "--out", "a.onnx")
    again = ["--from", "a.onnx", "--out", "b.onnx"]
    assert "no name for the labels [3]" in train([0, 2, 3], *again, status=2)
    assert "trouser (0); pullover (1,000)" in train([0, 2], *again)


def test_a_class_is_added_through_a_canary_under_load(grow, serve, fashion):
    place = ["served", "--name", "shop", "--allow-worse"]
    sartor("publish", "old.onnx", *place)
    server, stop, dress = serve("served"), threading.Event(), fashion.images[fashion.labels == 3][0]
    grow()
    sartor("train", "--data", "shop.npz", "--out", "moved.onnx")
    refusal = sartor("publish", "moved.onnx", *place, "--allow-changes", status=2).stderr
    assert "adds Dress; moves Sandal (1 to 2), Trouser (2 to 3)" in refusal
    assert "--from" in refusal
    sartor("train", "--data", "shop.npz", "--from", "old.onnx", "--out", "new.onnx")
    assert "--allow-changes" in sartor("publish", "new.onnx", *place, status=2).stderr

    def call():
        while not stop.is_set():
            answer = client.classify(fashion.images[2])
            seen.add((answer.model.version, answer.label, answer.label_id))

    seen = set()
    with server.client() as client, ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(2)]
        try:
            told = sartor("publish", "new.onnx", *place, "--allow-changes", "--traffic", 50).stderr
            assert "It adds Dress." in told
            wait_for(lambda: len(seen) == 2)
            client.feedback(client.classify(dress, version=1), NEW)
            for step, roles in (
                ("promote", {1: "stored", 2: "live"}),
                ("rollback", {1: "live", 2: "rolled back"}),
            ):
                sartor(step, "served")
                wait_for(lambda roles=roles: server.roles() == roles)
                assert serve("served").roles() == roles  # as after a restart
        finally:
            stop.set()
        assert [caller.result() for caller in callers] == [None, None]
    assert (seen, server.refusals()) == ({(1, "Trouser", 2), (2, "Trouser", 2)}, [])
