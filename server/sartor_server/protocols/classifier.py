"""Classify and ClassifyStream, of sartor.v1.ClassifierService."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple
from weakref import WeakKeyDictionary

from google.protobuf.message import DecodeError

from sartor.v1 import classifier_pb2 as pb
from sartor_core.errors import BadInput
from sartor_core.inference.answers import FLAGS, PICTURES, Answers
from sartor_core.protocol import wire
from sartor_core.protocol.statuses import file_failure, number_of
from sartor_core.protocol.wire import Buffer
from sartor_server.calls.call import Call, Route
from sartor_server.calls.failures import Failure
from sartor_server.engine.engine import Engine
from sartor_server.models.inventory import Entry
from sartor_server.models.served_model import ServedModel
from sartor_server.protocols import envelopes, rpc

SERVICE = "sartor.v1.ClassifierService"
_Response = pb.ClassifyResponse
_LABEL_IDS, _CONFIDENCES = _Response.LABEL_IDS_FIELD_NUMBER, _Response.CONFIDENCES_FIELD_NUMBER
_FLAGS = {name: _Response.DESCRIPTOR.fields_by_name[name].number for name in FLAGS}
_PROBABILITIES = _Response.PROBABILITIES_FIELD_NUMBER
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
    continues: bool


class _Encoded(NamedTuple):
    """The fields that are the same in all of a model's answers."""

    model: bytes
    classes: bytes
    labels: list[bytes]  # by label id; the last is for -1


_encoded: WeakKeyDictionary[ServedModel, _Encoded] = WeakKeyDictionary()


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
        request.continues,
    )


_read = envelopes.Parser(pb.ClassifyRequest.PIXELS_FIELD_NUMBER, _parse).read


async def classify(engine: Engine, call: Call, message: Buffer) -> bytes:
    request, pixels = _read(message)
    pixels = request.pixels or pixels or b""
    model = await engine.choose(call, *request.model, request.continues)
    if not request.files:
        answers = await engine.classify_pixels(call, pixels, request.shape + model.card.shape[2:])
    elif pixels:
        raise BadInput("the request has both `files` and `pixels`; send one or the other")
    else:
        answers = await engine.classify_files(call, request.files, request.return_pictures)
    return _response(request, _encoded.get(model) or _encode(model), answers, pixels)


def _response(request: _Request, encoded: _Encoded, answers: Answers, pixels: Buffer) -> bytes:
    (label_ids, confidences), extras, failures = answers.labels, answers.extras, answers.failures
    pieces = [
        encoded.model,
        *wire.array_field(_LABEL_IDS, label_ids),
        *wire.array_field(_CONFIDENCES, confidences),
    ]
    if not request.omit_labels:
        pieces += map(encoded.labels.__getitem__, label_ids.tolist())
    if extras:
        for name, flag in answers.flags.items():
            pieces += wire.array_field(_FLAGS[name], flag)
    if failures:
        pieces.append(
            _Response(failures=starmap(file_failure, failures.items())).SerializeToString()
        )
    if request.id:
        pieces += wire.field(_Response.ID_FIELD_NUMBER, request.id.encode())
    if request.omit_labels or request.return_probabilities:
        pieces.append(encoded.classes)
    if request.return_probabilities:
        pieces += wire.array_field(_PROBABILITIES, answers.probabilities)
    if request.return_pictures:
        pictures = extras[PICTURES].reshape(-1).data if request.files else pixels
        pieces += wire.field(_Response.PICTURES_FIELD_NUMBER, pictures)
    return b"".join(pieces)


def _encode(model: ServedModel) -> _Encoded:
    _encoded[model] = _Encoded(
        _Response(model=reference(model)).SerializeToString(),
        _Response(classes=model.card.labels).SerializeToString(),
        [_Response(labels=[label]).SerializeToString() for label in [*model.card.labels, ""]],
    )
    return _encoded[model]


def _refuse(message: Buffer, failure: Failure) -> bytes:
    error = pb.Error(code=number_of(failure.status.grpc), message=failure.message)
    response = _Response(error=error)
    with suppress(DecodeError, BadInput):
        response.id = _read(message)[0].id
    return response.SerializeToString()


def reference(model: ServedModel | Entry) -> pb.ModelRef:
    card = model.card
    size = {"height": card.height, "width": card.width, "channels": card.channels}
    return pb.ModelRef(name=model.name, version=model.version, digest=model.digest, **size)


METHODS = rpc.service(
    SERVICE,
    Classify=rpc.Unary(Route("Classify"), classify),
    ClassifyStream=rpc.BidiStream(Route("ClassifyStream"), classify, _refuse),
)
