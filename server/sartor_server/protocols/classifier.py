"""Classify and ClassifyStream, of sartor.v1.ClassifierService."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from operator import attrgetter
from struct import Struct
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from google.protobuf.message import DecodeError

from sartor.v1 import classifier_pb2 as pb
from sartor_core import wire
from sartor_core.arrays import Flags
from sartor_core.errors import BadInput, BlankImage, Overloaded
from sartor_core.scores import Scores
from sartor_core.statuses import STATUSES, number_of
from sartor_core.wire import Buffer
from sartor_server.engine.call import Call, Part, Route
from sartor_server.engine.engine import Engine
from sartor_server.engine.failures import Failure
from sartor_server.models.inventory import Entry
from sartor_server.models.loading import Model
from sartor_server.protocols import envelopes, rpc

SERVICE = "sartor.v1.ClassifierService"
_Response = pb.ClassifyResponse
_LABEL_IDS, _CONFIDENCES = _Response.LABEL_IDS_FIELD_NUMBER, _Response.CONFIDENCES_FIELD_NUMBER
_pack_float = Struct("<f").pack
_FILES = pb.ClassifyRequest.FILES_FIELD_NUMBER


class _Request(NamedTuple):
    id: str
    model: tuple[str, int, str]  # name, version and digest
    files: Sequence[Buffer]
    pixels: bytes  # only where the field came twice, or too late to be lifted out
    shape: tuple[int, int, int]
    return_probabilities: bool
    return_pictures: bool
    omit_labels: bool
    parts: tuple[int, ...]
    continues: bool


class _Encoded(NamedTuple):
    """The fields that are the same in all of a model's answers."""

    model: bytes
    classes: bytes
    labels: list[bytes]  # by label id; the last is for -1
    single: list[bytes]  # by label id: the answer for one image, up to its confidence


_encoded: WeakKeyDictionary[Model, _Encoded] = WeakKeyDictionary()


def _parse(message: Buffer) -> _Request:
    rest, bulk = envelopes.unpack(message, [_FILES])
    request = pb.ClassifyRequest.FromString(rest)
    return _Request(
        request.id,
        (request.model, request.version, request.digest),
        [*bulk.get(_FILES, ()), *request.files],
        request.pixels,
        (request.count, request.height, request.width),
        request.return_probabilities,
        request.return_pictures,
        request.omit_labels,
        tuple(request.parts),
        request.continues,
    )


_read = envelopes.Parser(pb.ClassifyRequest.PIXELS_FIELD_NUMBER, _parse).read


async def classify(engine: Engine, call: Call, message: Buffer) -> bytes:
    request, pixels = _read(message)
    pixels = request.pixels or pixels or b""
    name, version, digest = request.model
    if request.parts and not (version or digest):
        _check_parts(request, pixels)
        if models := engine.choose_for_each(name, len(request.parts)):
            return await _answer_parts(engine, call, request, pixels, models)
    await engine.choose(call, name, version, digest, request.continues)
    return await _answer(engine, call, (request, pixels))


async def _answer(engine: Engine, call: Call, given: tuple[_Request, Buffer]) -> bytes:
    (request, pixels), model = given, call.model
    encoded = _encoded.get(model) or _encode(model)
    if not request.files:
        scores = await engine.classify_pixels(call, pixels, request.shape + model.card.shape[2:])
        return _response(request, encoded, scores, pixels)
    if pixels:
        raise BadInput("the request has both `files` and `pixels`; send one or the other")
    scores, pictures, errors = await engine.classify_files(
        call, request.files, request.return_pictures
    )
    failures = _Response()
    for index, error in errors.items():
        failures.failures.add(index=index, message=str(error), blank=type(error) is BlankImage)
    seen = b"" if pictures is None else pictures.reshape(-1).data
    return _response(request, encoded, scores, seen) + failures.SerializeToString()


def _check_parts(request: _Request, pixels: Buffer) -> None:
    count = len(request.files) or request.shape[0]
    if sum(request.parts) != count or 0 in request.parts:
        raise BadInput(f"`parts` must be positive, and add up to the {count} images")
    if not request.files and (len(pixels) % count or not pixels):
        raise BadInput(f"{len(pixels)} bytes of pixels are not {count} images of one size")


async def _answer_parts(
    engine: Engine, call: Call, request: _Request, pixels: Buffer, models: list[Model]
) -> bytes:
    """A canary's failure is told within the answer, so that it fails its own parts alone."""
    call.model, canary = (pick(models, key=attrgetter("version")) for pick in (min, max))
    if canary is call.model:
        return await _answer(engine, call, (request, pixels))
    on_canary = np.array([model is canary for model in models])
    chosen = np.repeat(on_canary, request.parts)
    usual = await _answer(engine, call, _only(request, pixels, ~chosen))
    part = Part(call)
    part.model = canary
    reply = await engine.serve(part, _answer, _only(request, pixels, chosen))
    if isinstance(reply, Failure):
        if reply.status == STATUSES[Overloaded]:  # callers know to send the whole again
            raise Overloaded(reply.message)
        reply = _refuse(b"", reply)
    positions = _Response(canary_parts=np.flatnonzero(on_canary).tolist()).SerializeToString()
    return b"".join([usual, positions, *wire.field(_Response.CANARY_FIELD_NUMBER, reply)])


def _only(request: _Request, pixels: Buffer, chosen: Flags) -> tuple[_Request, Buffer]:
    if request.files:
        return request._replace(files=list(compress(request.files, chosen))), pixels
    rows = np.frombuffer(pixels, np.uint8).reshape(len(chosen), -1)[chosen]
    return request._replace(shape=(len(rows), *request.shape[1:])), rows.reshape(-1).data


def _response(request: _Request, encoded: _Encoded, scores: Scores, pictures: Buffer) -> bytes:
    pieces: list[Buffer]
    if len(scores.probabilities) == 1 and not request.files:  # arrays would be slow for one
        label_id, confidence = scores.best_of_one()
        pieces = [encoded.single[label_id], _pack_float(confidence)]
        if not request.omit_labels:
            pieces.append(encoded.labels[label_id])
    else:
        label_ids, confidences = scores.best()
        pieces = [
            encoded.model,
            *wire.array_field(_LABEL_IDS, label_ids),
            *wire.array_field(_CONFIDENCES, confidences),
        ]
        if not request.omit_labels:
            pieces += map(encoded.labels.__getitem__, label_ids.tolist())
    if (unfamiliar := scores.unfamiliar) is not None:
        pieces += wire.array_field(_Response.UNFAMILIAR_FIELD_NUMBER, unfamiliar)
    if request.id:
        pieces += wire.field(_Response.ID_FIELD_NUMBER, request.id.encode())
    if request.omit_labels or request.return_probabilities:
        pieces.append(encoded.classes)
    if request.return_probabilities:
        pieces += wire.array_field(_Response.PROBABILITIES_FIELD_NUMBER, scores.probabilities)
    if request.return_pictures:
        pieces += wire.field(_Response.PICTURES_FIELD_NUMBER, pictures)
    return b"".join(pieces)


def _encode(model: Model) -> _Encoded:
    head = _Response(model=reference(model)).SerializeToString()
    _encoded[model] = _Encoded(
        head,
        _Response(classes=model.card.labels).SerializeToString(),
        [_Response(labels=[label]).SerializeToString() for label in [*model.card.labels, ""]],
        [
            head + _Response(label_ids=[at]).SerializeToString() + wire.prefix(_CONFIDENCES, 4)
            for at in range(len(model.card.labels))
        ],
    )
    return _encoded[model]


def _refuse(message: Buffer, failure: Failure) -> bytes:
    error = pb.Error(code=number_of(failure.status.grpc), message=failure.message)
    response = _Response(error=error)
    with suppress(DecodeError, BadInput):
        response.id = _read(message)[0].id
    return response.SerializeToString()


def reference(model: Model | Entry) -> pb.ModelRef:
    card = model.card
    size = {"height": card.height, "width": card.width, "channels": card.channels}
    return pb.ModelRef(name=model.name, version=model.version, digest=model.digest, **size)


METHODS = rpc.service(
    SERVICE,
    Classify=rpc.Unary(Route("Classify"), classify),
    ClassifyStream=rpc.Conversation(Route("ClassifyStream"), classify, _refuse),
)
