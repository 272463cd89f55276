"""Batches to request bytes, and response bytes to predictions."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sartor.v1 import classifier_pb2 as pb
from sartor_client.inputs import Batch, Files
from sartor_client.results import Listing, ModelInfo, ModelRef, Predictions, Refusal, Standing
from sartor_core import wire
from sartor_core.card import Card
from sartor_core.errors import BadInput, BadModel, BlankImage, SartorError, ServerFault
from sartor_core.form import shape_of
from sartor_core.limits import MAX_MESSAGE_BYTES
from sartor_core.statuses import error_for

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
    call_options: CallOptions
    unreadable: dict[int, BadInput]
    parts: tuple[int, ...] = ()  # where callers' requests were merged, each one's count of images

    @property
    def size(self) -> int:
        return sum(map(len, self.payloads))


class Share(NamedTuple):
    """One model's answers for some parts of a merged request."""

    positions: Sequence[int]
    outcome: Predictions | SartorError


def encode(batch: Batch, call_options: CallOptions, most_bytes: int = MAX_MESSAGE_BYTES) -> Request:
    """This copies the images, so the caller may reuse their memory."""
    if isinstance(batch, Files):
        request = _without_images(call_options)
        request.files.extend(batch.contents)
        return Request(
            [request.SerializeToString()], (len(batch.contents),), call_options, batch.unreadable
        )
    step = math.ceil(len(batch) / math.ceil(batch.size / most_bytes))
    pieces = {at: batch[at : at + step] for at in range(0, len(batch), step)}
    payloads = [
        _head(call_options, it.shape, continues=at > 0) + it.data for at, it in pieces.items()
    ]
    return Request(payloads, batch.shape, call_options, {})


def encode_singles(batch: Batch, call_options: CallOptions) -> Request:
    """For images that each come from a call of their own."""
    request = encode(batch, call_options)
    if (count := request.shape[0]) == 1:
        return request
    parts = (1,) * count
    return request._replace(payloads=[request.payloads[0] + _parts_field(parts)], parts=parts)


def can_merge(first: Request, second: Request) -> bool:
    return len(first.shape) > 1 and (first.shape[1:], first.call_options) == (
        second.shape[1:],
        second.call_options,
    )


def merge(requests: Sequence[Request]) -> Request:
    """One request for the pixels of several small ones."""
    if len(requests) == 1:
        return requests[0]
    call_options, parts = requests[0].call_options, tuple(it.shape[0] for it in requests)
    shape = (sum(parts), *requests[0].shape[1:])
    pixels = [memoryview(it.payloads[0])[-math.prod(it.shape) :] for it in requests]
    payload = b"".join([_head(call_options, shape), *pixels, _parts_field(parts)])
    return Request([payload], shape, call_options, {}, parts)


@lru_cache(maxsize=64)
def _parts_field(parts: tuple[int, ...]) -> bytes:
    return pb.ClassifyRequest(parts=parts).SerializeToString()


@lru_cache(maxsize=64)
def _head(call_options: CallOptions, shape: tuple[int, ...], continues: bool = False) -> bytes:
    """A request, up to where its pixels begin."""
    request = _without_images(call_options)
    request.count, request.height, request.width = shape[:3]
    request.continues = continues
    return request.SerializeToString() + wire.prefix(request.PIXELS_FIELD_NUMBER, math.prod(shape))


def _without_images(call_options: CallOptions) -> pb.ClassifyRequest:
    return pb.ClassifyRequest(
        model=call_options.model,
        version=call_options.version,
        digest=call_options.digest,
        return_probabilities=True,
        return_pictures=call_options.pictures,
        omit_labels=True,
    )


def decode(replies: Sequence[bytes], request: Request, seconds: float) -> Predictions:
    answers = Predictions.join([_decode(*_parsed(reply), seconds) for reply in replies])
    _check_count(answers, request.shape[0])
    answers.errors.update(request.unreadable)
    return answers


def decode_merged(reply: bytes, request: Request, seconds: float) -> list[Share]:
    """One share, or two if a canary got some of the parts."""
    (response, large), parts = _parsed(reply), request.parts or request.shape[:1]
    answers = _decode(response, large, seconds)
    if not (on_canary := list(response.canary_parts)):
        _check_count(answers, request.shape[0])
        return [Share(range(len(parts)), answers)]
    others = sorted(set(range(len(parts))).difference(on_canary))
    _check_count(answers, sum(parts[at] for at in others))
    try:
        theirs = _decode(*_parsed(response.canary.SerializeToString()), seconds)
        _check_count(theirs, request.shape[0] - len(answers))
    except SartorError as error:
        return [Share(others, answers), Share(on_canary, error)]
    return [Share(others, answers), Share(on_canary, theirs)]


def _check_count(answers: Predictions, images: int) -> None:
    if len(answers) != images:
        raise ServerFault(f"the server gave {len(answers)} answers for {images} images")


def _parsed(message: bytes) -> tuple[pb.ClassifyResponse, dict[int, list[memoryview]]]:
    rest, large = wire.detach(message, _PACKED)
    return _Response.FromString(rest), large


def _decode(
    response: pb.ClassifyResponse, large: dict[int, list[memoryview]], seconds: float
) -> Predictions:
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
    errors = {
        failure.index: (BlankImage if failure.blank else BadInput)(failure.message)
        for failure in response.failures
    }
    pictures = None
    if response.pictures:
        shape = shape_of(model.height, model.width, model.channels)
        pictures = np.frombuffer(response.pictures, np.uint8).reshape(-1, *shape)
    return Predictions(
        _reference(model),
        classes,
        label_ids,
        confidences,
        probabilities.reshape(count, -1),
        np.array(response.unfamiliar, bool) if response.unfamiliar else np.zeros(count, bool),
        pictures,
        errors,
        seconds,
    )


def decode_listing(message: bytes) -> Listing:
    response = pb.ListModelsResponse.FromString(message)
    listing = Listing([], response.default_model, [], [], {})
    listing.refused.extend(Refusal(it.name, it.version, it.reason) for it in response.refused)
    for entry in response.models:
        model = _reference(entry.model)
        listing.standings[model] = Standing(entry.role, entry.traffic)
        try:
            listing.models.append(ModelInfo(model, Card.from_json(entry.card)))
        except BadModel as error:
            listing.unreadable.append(Refusal(model.name, model.version, str(error)))
    return listing


def _reference(model: pb.ModelRef) -> ModelRef:
    return ModelRef(model.name, model.version, model.digest)
