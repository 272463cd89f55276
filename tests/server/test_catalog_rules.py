"""The catalog on its own: each `refresh` is one look at the folder."""

import math
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from sartor_core.errors import ModelChanged, ModelNotFound, Unavailable
from sartor_server.models import inventory, rollout
from sartor_server.models.catalog import Catalog
from sartor_server.models.handover import Handover
from sartor_server.models.routing import Listing, percentiles
from tests.core.forms import write_npz
from tests.harness import sartor, wait_for


def started(folder, **changes):
    settings = {"default_model": None, "gate": None, "allow_changes": False, "cpus_per_worker": 1}
    (catalog := Catalog(SimpleNamespace(path=folder, **settings | changes), Handover())).start()
    return catalog


@pytest.fixture
def catalog(folder):
    return started(folder)


def put(source, folder, version, role=None):
    (place := folder / f"shop/{version}").mkdir(exist_ok=True)
    if role:
        rollout.write(place, rollout.Rollout(role, 5))
    shutil.copy(source, place / "model.onnx")


def loaded(catalog):
    return sorted(slot.version for slot in catalog.listing.loaded)


def test_a_request_gets_the_highest_version_unless_it_pins_one(folder, models):
    put(models / "template.onnx", folder, 2)
    catalog = started(folder)
    newest, get = catalog.listing.find(), catalog.load_pinned
    assert (newest.version, loaded(catalog), catalog.listing.find("shop", 1)) == (2, [2], None)
    oldest = started(folder).load_pinned("", 1, "")
    assert [get("", 0, it.digest).version for it in (oldest, newest)] == [1, 2]
    for asked, error in [
        (("other", 0, ""), ModelNotFound),
        (("shop", 3, ""), ModelNotFound),
        (("shop", 1, newest.digest), ModelChanged),
        (("shop", 3, newest.digest), ModelChanged),
        (("shop", 0, "0" * 64), ModelChanged),
    ]:
        with pytest.raises(error):
            get(*asked)
    with pytest.raises(Unavailable):
        Listing().find()


def test_only_a_lone_model_becomes_the_default(folder, models):
    shutil.copy(models / "template.onnx", folder / "b.onnx")
    assert started(folder, default_model="b").listing.find().name == "b"
    with pytest.raises(ModelNotFound, match="names no model"):
        started(folder).listing.find()


def test_of_300_versions_only_those_in_use_are_loaded(folder, models, monkeypatch):
    for version in range(2, 301):
        put(models / "softmax.onnx", folder, version)
    catalog = started(folder)
    assert loaded(catalog) == [300]
    assert len(inventory.entries(catalog.listing, loaded_only=False)[0]) == 300
    for version in range(1, 11):
        assert catalog.load_pinned("shop", version, "").version == version
    assert loaded(catalog) == [7, 8, 9, 10, 300]
    monkeypatch.setattr("sartor_server.models.catalog.PINNED_FOR", 0)
    catalog.refresh()
    assert loaded(catalog) == [300]


def test_a_stored_version_is_checked_when_it_is_first_pinned(folder, models):
    put(models / "softmax.onnx", folder, 2)
    content = (folder / "shop/1/model.onnx").read_bytes()
    (folder / "shop/1/model.onnx").write_bytes(content[:999] + b"damage" + content[1005:])
    catalog = started(folder)
    with pytest.raises(ModelNotFound, match=r"cannot be served.*digest"):
        catalog.load_pinned("shop", 1, "")
    assert list(catalog.listing.refused) == [("shop", 1)]


def test_a_canary_that_is_being_deleted_is_never_live(catalog, folder, models):
    put(models / "template.onnx", folder, 2, "canary")
    catalog.refresh()
    assert catalog.listing.release("shop").traffic == 5
    for file in ("rollout.json", "model.onnx"):
        (folder / "shop/2" / file).unlink()
        catalog.refresh()
        assert catalog.listing.find().version == 1
    assert loaded(catalog) == [1]


@pytest.mark.parametrize("text", ["", "[]", '{"role": "canry"}', '{"role":"canary","traffic":500}'])
def test_a_malformed_rollout_file_gives_its_version_no_traffic(catalog, folder, models, text):
    put(models / "template.onnx", folder, 2, "canary")
    catalog.refresh()
    (folder / "shop/2/rollout.json").write_text(text)
    catalog.refresh()
    assert [model.version for model in catalog.listing.release("shop")] == [1]
    assert "rollout.json is malformed" in catalog.listing.refused["shop", 2]


def test_a_version_copied_in_by_hand_goes_live_over_a_trial(catalog, folder, models):
    put(models / "template.onnx", folder, 2, "shadow")
    put(models / "softmax.onnx", folder, 3)
    catalog.refresh()
    assert [model.version for model in catalog.listing.release("shop")] == [3]


def test_a_trial_must_match_the_live_version_even_if_changes_are_allowed(folder, models):
    put(models / "glyphs.onnx", folder, 2, "canary")
    listing = started(folder, allow_changes=True).listing
    assert (listing.release("shop").canary, list(listing.refused)) == (None, [("shop", 2)])


@pytest.mark.parametrize("callers", [1, 2, 20])
def test_each_caller_in_a_rhythm_meets_the_canary_as_often(callers):
    drawn = np.fromiter(islice(percentiles(), 20_000), float).reshape(-1, callers) < 5
    np.testing.assert_allclose(drawn.mean(axis=0), 0.05, atol=0.01)


def test_a_file_has_to_be_missed_twice(catalog, folder):
    model = catalog.listing.find()
    (folder / "shop/1/model.onnx").unlink()
    catalog.refresh()
    assert (catalog.listing.find(), model.withdrawn_at) == (model, math.inf)
    catalog.refresh()
    assert (catalog.listing.releases, model.withdrawn_at < math.inf) == ({}, True)


def test_a_bad_file_is_refused_until_it_changes_and_the_same_bytes_swap_nothing(
    catalog, folder, models
):
    file, model = folder / "shop/1/model.onnx", catalog.listing.find()
    file.write_bytes(b"damaged")
    for _ in range(2):
        catalog.refresh()
        assert (catalog.listing.find(), list(catalog.listing.refused)) == (model, [("shop", 1)])
    shutil.copy(models / "softmax.onnx", file)
    catalog.refresh()
    assert (catalog.listing.find(), catalog.listing.refused) == (model, {})
    shutil.copy(models / "template.onnx", file)
    catalog.refresh()
    assert catalog.listing.find().card.model == "template"


def test_a_missing_folder_unloads_nothing(catalog, folder):
    folder.rename(away := folder.with_name("away"))
    for _ in range(5):
        catalog.refresh()
    assert catalog.listing.find().name == "shop"
    shutil.rmtree(away / "shop")
    away.rename(folder)
    for _ in range(2):
        catalog.refresh()
    assert not catalog.listing.releases


def test_a_folder_that_cannot_be_read_keeps_its_models(catalog, folder):
    shutil.rmtree(folder / "shop")
    (folder / "shop").symlink_to("shop")  # even root cannot read this
    for _ in range(5):
        catalog.refresh()
    assert catalog.listing.find().name == "shop"


def test_a_model_refused_for_want_of_gate_data_is_tried_again(serve, folder, models, fashion, here):
    data = write_npz(here / "gate.npz", fashion[:200])
    server = serve(folder, "--gate-data", data, "--min-accuracy", 0.5)
    data.rename("away")
    sartor("publish", models / "template.onnx", folder, "--name", "shop", "--allow-worse")
    assert "does not exist" in wait_for(server.refusals)[0]
    (here / "away").rename(data)
    wait_for(lambda: ("shop", 2) in server.versions(), 20)
    assert server.refusals() == []
    assert sum("Refused" in line for line in server.log) == 1


@pytest.fixture
def slow_gate(monkeypatch):
    """Closed, it holds up every test on gate data."""
    (is_open := threading.Event()).set()
    monkeypatch.setattr("sartor_server.models.policy._check_gate", lambda *_: is_open.wait(60))
    yield is_open
    is_open.set()


def test_a_rollback_waits_for_no_gate_that_was_passed_and_for_no_pin(folder, models, slow_gate):
    put(models / "template.onnx", folder, 2)
    catalog = started(folder, gate=True)
    put(models / "cnn.onnx", folder, 3)
    catalog.refresh()
    slow_gate.clear()
    with ThreadPoolExecutor() as pool:
        pinned = pool.submit(catalog.load_pinned, "shop", 1, "")
        sartor("rollback", folder)
        wait_for(lambda: catalog.refresh(0.1) or catalog.listing.find().version == 2, 30)
        assert not pinned.done()
        slow_gate.set()
        assert pinned.result().version == 1


def test_a_rollback_that_has_to_wait_says_so(folder, models, slow_gate):
    put(models / "template.onnx", folder, 2)
    catalog = started(folder, gate=True)
    slow_gate.clear()
    assert "is live" not in sartor("rollback", folder).output
    catalog.refresh(0.1)
    assert catalog.listing.warnings == [
        "shop version 2 was rolled back but still serves, "
        "since version 1 is being loaded and tested"
    ]
    slow_gate.set()
    wait_for(lambda: catalog.refresh(0.1) or catalog.listing.find().version == 1)
    assert not catalog.listing.warnings


def test_a_rollback_to_a_version_that_misses_the_gate(folder, models, serve):
    put(models / "softmax.onnx", folder, 2)
    put(models / "template.onnx", folder, 1)
    sartor("rollback", folder)
    server = serve(folder, "--gate-data", "fashion-mnist", "--min-accuracy", 0.8)
    assert server.roles() == {2: "live"}
    told = sartor("models", "--target", server.target).stderr
    assert "still serves, since version 1 was refused: on the gate data, its accuracy" in told


def test_what_a_killed_publish_left_is_cleared_away(folder, models):
    (folder / "shop/2").mkdir()
    (folder / "shop/2/.0123456789ab.onnx").write_bytes(b"half")
    sartor("publish", models / "softmax.onnx", folder, "--name", "shop")
    assert sorted(str(it.relative_to(folder)) for it in folder.rglob("*.onnx")) == [
        "shop/1/model.onnx",
        "shop/2/model.onnx",
    ]
