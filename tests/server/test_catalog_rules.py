"""The catalog on its own: each `refresh` is one look at the folder."""

import shutil
from types import SimpleNamespace

import pytest

from sartor_core.errors import ModelChanged, ModelNotFound, Unavailable
from sartor_server.models.catalog import Catalog
from sartor_server.models.discovery import Slot
from sartor_server.models.handover import Handover
from sartor_server.models.policy import Listing, still_wanted
from tests.core.forms import write_npz
from tests.harness import sartor, wait_for

A1, A2, B1 = Slot("a", 1), Slot("a", 2), Slot("b", 1)


def listing(*slots, default=""):
    served = {it: SimpleNamespace(name=it.name, digest=f"{it.name}{it.version}") for it in slots}
    return Listing.of(default, served, {})


def test_a_request_gets_the_highest_version_unless_it_pins_one():
    find = listing(A2, A1).find
    assert [it.digest for it in (find(), find("a"), find("a", 1), find(digest="a1"))] == [
        *("a2", "a2", "a1", "a1")
    ]
    for asked, error in [
        (("b",), ModelNotFound),
        (("a", 3), ModelNotFound),
        (("a", 1, "a2"), ModelChanged),
    ]:
        with pytest.raises(error):
            find(*asked)
    with pytest.raises(Unavailable):
        listing().find()


def test_only_a_lone_model_becomes_the_default():
    assert listing(A1, B1, default="b").find().name == "b"
    with pytest.raises(ModelNotFound, match="names no model"):
        listing(A1, B1).find()


@pytest.mark.parametrize(
    ("served", "on_disk", "wanted"),
    [
        ({A1, A2}, {A1}, {A1}),
        ({A1, B1}, {B1}, {B1}),
        ({A1, A2}, {Slot("a", 3)}, {A2}),
        ({A1}, set(), set()),
    ],
)
def test_a_model_stays_while_its_file_does_or_its_name_has_only_bad_ones(served, on_disk, wanted):
    assert still_wanted(served, on_disk) == wanted


@pytest.fixture
def catalog(folder):
    settings = SimpleNamespace(
        path=folder, default_model=None, gate=None, allow_changes=False, cpus_per_worker=1
    )
    (started := Catalog(settings, Handover())).start()
    return started


def test_a_file_has_to_be_missed_twice(catalog, folder):
    model = catalog.listing.find()
    (folder / "shop/1/model.onnx").unlink()
    catalog.refresh()
    assert (catalog.listing.find(), model.withdrawn_at) == (model, None)
    catalog.refresh()
    assert (catalog.listing.models, bool(model.withdrawn_at)) == ({}, True)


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
    assert not catalog.listing.models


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
    sartor("publish", models / "template.onnx", folder, "--name", "shop")
    assert "does not exist" in wait_for(server.refusals)[0]
    (here / "away").rename(data)
    wait_for(lambda: ("shop", 2) in server.versions(), 20)
    assert server.refusals() == []
    assert sum("Refused" in line for line in server.log) == 1
