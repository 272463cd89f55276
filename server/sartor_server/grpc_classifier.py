"""sartor.v1.ClassifierService, as an adapter over the engine."""

from contextlib import suppress
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError

from sartor.v1 import classifier_pb2 as pb
from sartor_core import wire
from sartor_core.errors import BadInput, BlankImage
from sartor_core.statuses import Status, number_of
from sartor_server.engine import Answer, Engine
from sartor_server.grpc_calls import Calls, Find
from sartor_server.loading import Model

SERVICE = "sartor.v1.ClassifierService"
_Request, _Response = pb.ClassifyRequest, pb.ClassifyResponse
_PIXELS = _Request.PIXELS_FIELD_NUMBER


def handlers(engine: Engine, calls: Calls) -> dict[str, Any]:
    return {
        "Classify": calls.unary("Classify", partial(_classify, engine)),
        "ClassifyStream": calls.stream("ClassifyStream", partial(_classify, engine), _refuse),
        "ListModels": calls.unary("ListModels", partial(_list_models, engine)),
    }


async def _classify(engine: Engine, message: bytes, find: Find, time_left: float | None) -> bytes:
    rest, large = wire.detach(message, [_PIXELS])
    request = _Request.FromString(rest)
    pixels = request.pixels or large.get(_PIXELS, b"")
    model = find(request.model, request.version, request.digest)
    if not request.files:
        shape = request.count, request.height, request.width
        answer = await engine.classify_pixels(model, pixels, shape, time_left)
    elif not pixels:
        answer = await engine.classify_files(model, request.files, time_left)
    else:
        raise BadInput("the request has both `files` and `pixels`; send one or the other")
    return _response(request, model, answer)


def _response(request: pb.ClassifyRequest, model: Model, answer: Answer) -> bytes:
    probabilities, (label_ids, confidences) = answer.scores.probabilities, answer.scores.best()
    response, classes = _Response(id=request.id, model=_reference(model)), model.card.labels
    if not request.omit_labels:
        response.labels.extend([classes[at] if at >= 0 else "" for at in label_ids.tolist()])
    if request.omit_labels or request.return_probabilities:
        response.classes.extend(classes)
    for index, error in answer.failures.items():
        response.failures.add(index=index, message=str(error), blank=isinstance(error, BlankImage))

    pieces = [
        *wire.field(_Response.LABEL_IDS_FIELD_NUMBER, wire.raw(label_ids.astype("<i4"))),
        *wire.field(_Response.CONFIDENCES_FIELD_NUMBER, wire.raw(confidences)),
    ]
    if request.return_probabilities:
        pieces += wire.field(_Response.PROBABILITIES_FIELD_NUMBER, wire.raw(probabilities))
    if request.return_pictures:
        pieces += wire.field(_Response.PICTURES_FIELD_NUMBER, wire.raw(answer.pictures))
    return b"".join([response.SerializeToString(), *pieces])


def _refuse(message: bytes, status: Status, text: str) -> bytes:
    response = _Response(error=pb.Error(code=number_of(status.grpc), message=text))
    with suppress(DecodeError):
        response.id = _Request.FromString(message).id
    return response.SerializeToString()


async def _list_models(engine: Engine, *_: object) -> bytes:
    catalog = engine.catalog
    response = pb.ListModelsResponse(default_model=catalog.default_name)
    for model in catalog:
        card = model.card
        response.models.add(model=_reference(model), classes=card.labels, card=card.to_json())
    for (name, version), reason in catalog.refused.items():
        response.refused.add(name=name, version=version, reason=reason)
    return response.SerializeToString()


def _reference(model: Model) -> pb.ModelRef:
    height, width = model.card.size
    return pb.ModelRef(
        name=model.name, version=model.version, digest=model.digest, height=height, width=width
    )
