import numpy as np
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from sartor.v1 import classifier_pb2 as pb
from sartor_core.protocol import wire

PIXELS = pb.ClassifyRequest.PIXELS_FIELD_NUMBER
requests = st.builds(
    pb.ClassifyRequest,
    id=st.text(),
    version=st.integers(0, 2**64 - 1),
    files=st.lists(st.binary(max_size=4), max_size=80),
    pixels=st.binary(max_size=300),
)


def parsed_in_parts(message):
    rest, large = wire.detach(message, [PIXELS])
    request = pb.ClassifyRequest.FromString(rest)
    request.pixels = request.pixels or bytes(large.get(PIXELS, [b""])[-1])
    return request


@given(st.lists(requests, min_size=1, max_size=3))
def test_detaching_agrees_with_protobuf_also_on_merged_messages(parts):
    message = b"".join(part.SerializeToString() for part in parts)
    assert parsed_in_parts(message) == pb.ClassifyRequest.FromString(message)


@given(st.binary(max_size=40))
def test_any_bytes_parse_as_protobuf_does_or_raise_its_error(message):
    try:
        request = parsed_in_parts(message)
    except DecodeError:
        return
    assert request == pb.ClassifyRequest.FromString(message)


def test_an_array_is_a_packed_field():
    values = np.linspace(0, 1, 500, dtype=np.float32)
    field = wire.array_field(pb.ClassifyResponse.CONFIDENCES_FIELD_NUMBER, values)
    assert list(pb.ClassifyResponse.FromString(b"".join(field)).confidences) == values.tolist()
