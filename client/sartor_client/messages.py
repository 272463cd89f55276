"""Batches to request bytes, and response bytes to predictions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sartor.v1 import classifier_pb2 as pb
from sartor_client.inputs import Batch, Files
from sartor_client.results import Listing, ModelInfo, ModelRef, Predictions, Refusal
from sartor_core import wire
from sartor_core.card import Card
from sartor_core.errors import BadInput, BlankImage, ServerFault
from sartor_core.statuses import error_for

_Response = pb.ClassifyResponse
_PACKED = {
    _Response.LABEL_IDS_FIELD_NUMBER: ("label_ids", "<i4"),
    _Response.CONFIDENCES_FIELD_NUMBER: ("confidences", "<f4"),
    _Response.PROBABILITIES_FIELD_NUMBER: ("probabilities", "<f4"),
}


class Ask(NamedTuple):
    """Everything about a request but its images."""

    model: str
    version: int
    digest: str
    pictures: bool
    timeout: float


class Request(NamedTuple):
    payload: bytes
    images: int
    unreadable: dict[int, BadInput]


def encode(batch: Batch, ask: Ask) -> Request:
    request = pb.ClassifyRequest(
        model=ask.model,
        version=ask.version,
        digest=ask.digest,
        return_probabilities=True,
        return_pictures=ask.pictures,
        omit_labels=True,
    )
    if isinstance(batch, Files):
        request.files.extend(batch.contents)
        return Request(request.SerializeToString(), len(batch.contents), batch.unreadable)
    request.count, request.height, request.width = batch.shape
    pixels = wire.field(pb.ClassifyRequest.PIXELS_FIELD_NUMBER, wire.raw(batch))
    return Request(b"".join([request.SerializeToString(), *pixels]), len(batch), {})


def decode(message: bytes, request: Request, seconds: float) -> Predictions:
    rest, large = wire.detach(message, _PACKED, unless_under=0)
    response = _Response.FromString(rest)
    if response.HasField("error"):
        raise error_for(response.error.code, response.error.message)

    def array(number: int) -> NDArray[Any]:
        name, dtype = _PACKED[number]
        if leftover := getattr(response, name):  # a proxy may have encoded the field another way
            return np.append(
                np.frombuffer(large.get(number, b""), dtype), np.array(leftover, dtype)
            )
        return np.frombuffer(large.get(number, b""), dtype)

    label_ids, confidences, probabilities = map(array, _PACKED)
    model, classes, count = response.model, list(response.classes), request.images
    if not (len(label_ids) == count and len(probabilities) == count * len(classes) > 0):
        raise ServerFault(f"the server gave {len(label_ids)} answers for {count} images")
    errors = {
        failure.index: (BlankImage if failure.blank else BadInput)(failure.message)
        for failure in response.failures
    }
    pictures = None
    if response.pictures:
        pictures = np.frombuffer(response.pictures, np.uint8).reshape(-1, model.height, model.width)
    return Predictions(
        _reference(model),
        classes,
        label_ids,
        confidences,
        probabilities.reshape(count, -1),
        pictures,
        errors | request.unreadable,
        seconds,
    )


def decode_listing(message: bytes) -> Listing:
    response = pb.ListModelsResponse.FromString(message)
    return Listing(
        [ModelInfo(_reference(it.model), Card.from_json(it.card)) for it in response.models],
        response.default_model,
        [Refusal(it.name, it.version, it.reason) for it in response.refused],
    )


def _reference(model: pb.ModelRef) -> ModelRef:
    return ModelRef(model.name, model.version, model.digest)
