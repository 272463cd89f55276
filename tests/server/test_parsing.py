"""The quick ways of reading requests, against the plain ones."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.parser import text_string_to_metric_families

from sartor.v1 import classifier_pb2 as pb
from sartor_core.errors import BadInput, TooLarge
from sartor_server import metrics
from sartor_server.protocols.envelopes import Parser
from sartor_server.protocols.open_inference import json_tensors

# Few and short values, so that different messages often have the same length.
requests = st.builds(
    pb.ClassifyRequest,
    id=st.text("ab", max_size=2),
    model=st.text("ab", max_size=2),
    pixels=st.binary(max_size=3),
    count=st.integers(0, 2),
)


@given(st.lists(st.lists(requests, min_size=1, max_size=2), max_size=30))
def test_a_remembered_envelope_never_stands_for_another(messages):
    parser = Parser(pb.ClassifyRequest.PIXELS_FIELD_NUMBER, bytes)
    for parts in messages:
        message = b"".join(part.SerializeToString() for part in parts)
        rest, pixels = parser.read(message)
        request = pb.ClassifyRequest.FromString(rest)
        request.pixels = request.pixels or pixels or b""
        assert request == pb.ClassifyRequest.FromString(message)


def pixels_in(text, shape):
    content, cut_out = json_tensors.loads(text.encode())
    return json_tensors.pixels(cut_out.get(str(content["data"])), shape)


@given(
    arrays(np.uint8, array_shapes(min_dims=3, max_dims=3)),
    st.integers(0, 2),
    st.sampled_from([None, 0, 2]),
    st.sampled_from(['"data": [1]', "]", "\\", "{"]),
)
def test_json_data_is_read_flat_or_nested(pixels, depth, indent, decoy):
    data = pixels.reshape(*pixels.shape[:depth], -1).tolist()
    content = {"id": decoy, "other": {"data": [7]}, "data": data, "shape": pixels.shape}
    assert pixels_in(json.dumps(content, indent=indent), pixels.shape) == pixels.tobytes()


def test_long_json_data_is_read_in_slices():
    pixels = np.random.default_rng(0).integers(0, 256, (300, 28, 28), np.uint8)
    for data in (pixels.tolist(), pixels.ravel().tolist()):
        assert pixels_in(json.dumps({"data": data}), pixels.shape) == pixels.tobytes()


@pytest.mark.parametrize(
    "data",
    ["[1,,2]", "[1 2]", "[256]", "[-1]", "[0.5]", '["1"]', "[[1,2],[3]]", "[[1],2]", "1", "null"],
)
def test_json_data_that_could_be_misread_is_refused(data):
    with pytest.raises(BadInput):
        pixels_in(f'{{"data": {data}}}', [2, 1, 2])


def test_json_of_countless_other_values_is_refused_unparsed():
    with pytest.raises(TooLarge):
        json_tensors.loads(json.dumps({"inputs": [[]] * 100_000}).encode())


def test_a_histogram_is_shown_as_prometheus_own_would_be():
    values, registry = [0, 1, 1.5, 4, 4, 1e6], CollectorRegistry()
    theirs = Histogram(
        "sartor_batch_size", "", buckets=metrics.BATCH_SIZE.buckets, registry=registry
    )
    for value in values:
        theirs.observe(value)
    metrics.BATCH_SIZE.observe(values[:2])
    metrics.BATCH_SIZE.observe(values[2:])
    families = text_string_to_metric_families(metrics.exposition().decode())
    [ours] = (family for family in families if family.name == "sartor_batch_size")
    assert ours.samples == [it for it in theirs.collect()[0].samples if "created" not in it.name]


def test_compact_nested_json_of_blank_images_is_read():
    text = json.dumps(np.zeros((64, 28, 28), int).tolist(), separators=(",", ":")).encode()
    assert json_tensors.pixels(text, (64, 28, 28)) == bytes(64 * 784)
    with pytest.raises(BadInput):
        json_tensors.pixels(b"[true,false]", (1, 1, 2))
