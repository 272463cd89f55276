from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from sartor_core import datasets
from sartor_core.errors import BadModel
from sartor_core.model import model_file
from sartor_server.models.discovery import Slot
from sartor_server.models.served_model import ServedModel

FORMAT_1 = Path(__file__).with_name("format-1.onnx").read_bytes()


def test_a_format_1_file_opens_whole():
    """The file is kept as it was first written. Never write it again."""
    model = ServedModel(Slot("glyphs", 1), FORMAT_1)
    glyphs = datasets.load("glyphs", "test")
    assert (model.card.format_version, model.card.labels) == (1, glyphs.classes)
    assert model.card.data.fingerprint == glyphs.fingerprint()
    assert model.runner.session.run(glyphs.images).argmax(axis=1).tolist() == list(range(10))


@given(st.integers(0, len(FORMAT_1) - 1), st.integers(0, 7))
def test_any_flipped_bit_or_truncation_is_caught(at, bit):
    flipped = bytearray(FORMAT_1)
    flipped[at] ^= 1 << bit
    for content in (bytes(flipped), FORMAT_1[:at]):
        with pytest.raises(BadModel):
            model_file.unseal(content)


def test_it_is_ordinary_onnx_and_survives_a_round_trip():
    model = onnx.load_from_string(FORMAT_1)
    onnx.checker.check_model(model, full_check=True)
    digest = model_file.unseal(model.SerializeToString())[1]
    assert {entry.key: entry.value for entry in model.metadata_props}["sartor.sha256"] == digest


def resealed(change=lambda graph: None, **card_changes):
    model = onnx.load_from_string(FORMAT_1)
    del model.metadata_props[:]
    change(model.graph)
    card = replace(model_file.unseal(FORMAT_1)[0], **card_changes)
    return model_file.seal(model.SerializeToString(), card)


def external():
    tensor = onnx.TensorProto(name="outside", data_type=1, dims=[1], data_location=1)
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


def nested():
    return helper.make_graph([], "inner", [], [], [external()])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (resealed(lambda it: it.initializer.append(external())), "another file"),
        (
            resealed(
                lambda it: it.node.append(helper.make_node("Constant", [], ["c"], value=external()))
            ),
            "another file",
        ),
        (
            resealed(
                lambda it: it.node.append(helper.make_node("If", [], [], then_branch=nested()))
            ),
            "another file",
        ),
        (
            resealed(
                lambda it: it.node.append(helper.make_node("X", [], [], domain="com.microsoft"))
            ),
            "outside the ONNX standard",
        ),
        (resealed(format_version=99), "upgrade Sartor"),
        (resealed(height=7), "its card calls for"),
        (
            resealed(lambda it: setattr(it.node[-2], "op_type", "Hardmax")),
            "does not give the answers",
        ),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_sealed_file_is_still_checked(content, reason):
    with pytest.raises(BadModel, match=reason):
        ServedModel(Slot("glyphs", 1), content)
