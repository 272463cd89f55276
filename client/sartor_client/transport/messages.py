"""Batches to request bytes, and response bytes to predictions."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sartor.v1 import classifier_pb2 as pb
from sartor_client.inputs import Batch, Files
from sartor_client.results import Listing, ModelInfo, ModelRef, Predictions, Refusal, RolloutStatus
from sartor_core.errors import BadInput, BadModel, ServerFault
from sartor_core.imaging.preprocessing import shape_of
from sartor_core.inference.answers import FLAGS, PICTURES, Answers
from sartor_core.limits import MAX_MESSAGE_BYTES
from sartor_core.model.card import Card
from sartor_core.protocol import wire
from sartor_core.protocol.statuses import error_for, file_error

_Response = pb.ClassifyResponse
_PACKED = {
    _Response.LABEL_IDS_FIELD_NUMBER: ("label_ids", "<i4"),
    _Response.CONFIDENCES_FIELD_NUMBER: ("confidences", "<f4"),
    _Response.PROBABILITIES_FIELD_NUMBER: ("probabilities", "<f4"),
}


class CallOptions(NamedTuple):
    """Everything about a request but its images."""

    model: str
    version: int
    digest: str
    pictures: bool
    timeout: float


class Request(NamedTuple):
    payloads: list[bytes]  # several for a batch that is too large to send quickly in one
    shape: tuple[int, ...]  # [N, H, W] or [N, H, W, 3] for pixels, and [N] for files
    options: CallOptions
    unreadable: dict[int, BadInput]

    @property
    def size(self) -> int:
        return sum(map(len, self.payloads))


def encode(batch: Batch, options: CallOptions, most_bytes: int = MAX_MESSAGE_BYTES) -> Request:
    """This copies the images, so the caller may reuse their memory."""
    if isinstance(batch, Files):
        request = _without_images(options)
        request.files.extend(batch.contents)
        return Request(
            [request.SerializeToString()], (len(batch.contents),), options, batch.unreadable
        )
    step = math.ceil(len(batch) / math.ceil(batch.size / most_bytes))
    pieces = {at: batch[at : at + step] for at in range(0, len(batch), step)}
    payloads = [
        _head(options, piece.shape, continues=at > 0) + piece.data for at, piece in pieces.items()
    ]
    return Request(payloads, batch.shape, options, {})


def can_merge(first: Request, second: Request) -> bool:
    are_alike = (first.shape[1:], first.options) == (second.shape[1:], second.options)
    return are_alike and len(first.shape) > 1


def merge(requests: Sequence[Request]) -> Request:
    """One request for the pixels of several small ones."""
    if len(requests) == 1:
        return requests[0]
    options, count = requests[0].options, sum(request.shape[0] for request in requests)
    shape = (count, *requests[0].shape[1:])
    pixels = [memoryview(request.payloads[0])[-math.prod(request.shape) :] for request in requests]
    return Request([b"".join([_head(options, shape), *pixels])], shape, options, {})


@lru_cache(maxsize=64)
def _head(options: CallOptions, shape: tuple[int, ...], continues: bool = False) -> bytes:
    """A request, up to where its pixels begin."""
    request = _without_images(options)
    request.count, request.height, request.width = shape[:3]
    request.continues = continues
    return request.SerializeToString() + wire.prefix(request.PIXELS_FIELD_NUMBER, math.prod(shape))


def _without_images(options: CallOptions) -> pb.ClassifyRequest:
    return pb.ClassifyRequest(
        model=options.model,
        version=options.version,
        digest=options.digest,
        return_probabilities=True,
        return_pictures=options.pictures,
        omit_labels=True,
    )


def decode(replies: Sequence[bytes], request: Request, seconds: float) -> Predictions:
    answers = Predictions.join([_decode(reply, seconds) for reply in replies])
    if len(answers) != request.shape[0]:
        raise ServerFault(f"the server gave {len(answers)} answers for {request.shape[0]} images")
    return answers.with_errors(request.unreadable)


def _decode(reply: bytes, seconds: float) -> Predictions:
    rest, large = wire.detach(reply, _PACKED)
    response = _Response.FromString(rest)
    if response.HasField("error"):
        raise error_for(response.error.code, response.error.message)

    def array(number: int) -> NDArray[Any]:
        name, dtype = _PACKED[number]
        packed = np.frombuffer(wire.joined(large.get(number, [])), dtype)
        if leftover := getattr(response, name):  # a proxy may have encoded the field another way
            return np.append(packed, np.array(leftover, dtype))
        return packed

    label_ids, confidences, probabilities = map(array, _PACKED)
    model, classes, count = response.model, list(response.classes), len(label_ids)
    if not len(probabilities) == count * len(classes) > 0:
        raise ServerFault(f"the server gave {len(probabilities)} probabilities for {count} images")
    failures = {failure.index: file_error(failure) for failure in response.failures}
    extras = {name: np.array(flag, bool) for name in FLAGS if (flag := getattr(response, name))}
    if response.pictures:
        shape = shape_of(model.height, model.width, model.channels)
        extras[PICTURES] = np.frombuffer(response.pictures, np.uint8).reshape(-1, *shape)
    probabilities = probabilities.reshape(count, -1)
    answers = Answers(probabilities, extras, failures, seconds, (label_ids, confidences))
    return Predictions(_reference(model), classes, answers, seconds)


def decode_listing(message: bytes) -> Listing:
    response = pb.ListModelsResponse.FromString(message)
    listing = Listing([], response.default_model, [], [], {})
    listing.refused.extend(
        Refusal(refusal.name, refusal.version, refusal.reason) for refusal in response.refused
    )
    for entry in response.models:
        model = _reference(entry.model)
        listing.statuses[model] = RolloutStatus(entry.role, entry.traffic)
        try:
            listing.models.append(ModelInfo(model, Card.from_json(entry.card)))
        except BadModel as error:
            listing.unreadable.append(Refusal(model.name, model.version, str(error)))
    return listing


def _reference(model: pb.ModelRef) -> ModelRef:
    return ModelRef(model.name, model.version, model.digest)
