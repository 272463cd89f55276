"""sartor.v1.ClassifierService."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from google.protobuf.message import DecodeError

from sartor.v1 import classifier_pb2 as pb
from sartor_core import wire
from sartor_core.errors import BadInput, BlankImage
from sartor_core.scores import Scores
from sartor_core.statuses import number_of
from sartor_core.wire import Buffer
from sartor_server.engine.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.engine.failures import Failure
from sartor_server.models.loading import Model
from sartor_server.protocols import envelopes, rpc

SERVICE = "sartor.v1.ClassifierService"
_Response = pb.ClassifyResponse
_LABEL_IDS, _CONFIDENCES = _Response.LABEL_IDS_FIELD_NUMBER, _Response.CONFIDENCES_FIELD_NUMBER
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


class _Encoded(NamedTuple):
    """The fields that are the same in all of a model's answers."""

    model: bytes
    classes: bytes
    labels: list[bytes]  # by label id; the last is for -1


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
    )


_read = envelopes.Parser(pb.ClassifyRequest.PIXELS_FIELD_NUMBER, _parse).read


async def classify(engine: Engine, call: Call, message: Buffer) -> bytes:
    request, pixels = _read(message)
    pixels = request.pixels or pixels or b""
    model = engine.choose(call, *request.model)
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


def _response(request: _Request, encoded: _Encoded, scores: Scores, pictures: Buffer) -> bytes:
    label_ids, confidences = scores.best()
    pieces: list[Buffer] = [
        encoded.model,
        *wire.array_field(_LABEL_IDS, label_ids),
        *wire.array_field(_CONFIDENCES, confidences),
    ]
    if (unfamiliar := scores.unfamiliar) is not None:
        pieces += wire.array_field(_Response.UNFAMILIAR_FIELD_NUMBER, unfamiliar)
    if request.id:
        pieces += wire.field(_Response.ID_FIELD_NUMBER, request.id.encode())
    if not request.omit_labels:
        pieces += map(encoded.labels.__getitem__, label_ids.tolist())
    if request.omit_labels or request.return_probabilities:
        pieces.append(encoded.classes)
    if request.return_probabilities:
        pieces += wire.array_field(_Response.PROBABILITIES_FIELD_NUMBER, scores.probabilities)
    if request.return_pictures:
        pieces += wire.field(_Response.PICTURES_FIELD_NUMBER, pictures)
    return b"".join(pieces)


def _encode(model: Model) -> _Encoded:
    _encoded[model] = _Encoded(
        _Response(model=_reference(model)).SerializeToString(),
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


async def list_models(engine: Engine, _call: Call, _message: Buffer) -> bytes:
    listing = engine.listing
    response = pb.ListModelsResponse(default_model=listing.default_name)
    for model in listing:
        card = model.card
        response.models.add(model=_reference(model), classes=card.labels, card=card.to_json())
    for (name, version), reason in listing.refused.items():
        response.refused.add(name=name, version=version, reason=reason)
    return response.SerializeToString()


def _reference(model: Model) -> pb.ModelRef:
    card = model.card
    size = {"height": card.height, "width": card.width, "channels": card.channels}
    return pb.ModelRef(name=model.name, version=model.version, digest=model.digest, **size)


METHODS = rpc.service(
    SERVICE,
    Classify=rpc.Unary(Route("Classify"), classify),
    ClassifyStream=rpc.Conversation(Route("ClassifyStream"), classify, _refuse),
    ListModels=rpc.Unary(Route("ListModels"), list_models),
)
