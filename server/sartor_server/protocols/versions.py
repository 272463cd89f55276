"""Listing the versions and taking feedback on them, over gRPC and over HTTP."""

import asyncio
from functools import partial
from typing import Any

import orjson

from sartor.v1 import classifier_pb2 as pb
from sartor_core.errors import BadInput, ModelNotFound
from sartor_core.protocol.wire import Buffer
from sartor_core.text import quoted
from sartor_server import metrics
from sartor_server.calls.admission import SMALL
from sartor_server.calls.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.models import inventory
from sartor_server.models.routing import Listing
from sartor_server.protocols import classifier, rpc
from sartor_server.protocols.http import Endpoint, Request, Response, json_response
from sartor_server.protocols.open_inference.rules import version_number
from sartor_server.telemetry import statistics

_FEEDBACK_KEYS = ("model", "version", "predicted", "actual")


async def list_models(engine: Engine, _call: Call, message: Buffer) -> bytes:
    request = pb.ListModelsRequest.FromString(bytes(message))
    if request.with_statistics:
        engine.flush_metrics()
    return await asyncio.to_thread(_as_message, engine.listing, request, engine.server_id)


def _as_message(listing: Listing, request: pb.ListModelsRequest, server_id: str) -> bytes:
    entries, refused = inventory.entries(listing, request.loaded_only)
    counted = statistics.by_version() if request.with_statistics else {}
    response = pb.ListModelsResponse(
        default_model=listing.default_name, server_id=server_id, warnings=listing.warnings
    )
    for entry in entries:
        response.models.add(
            model=classifier.reference(entry),
            classes=entry.card.labels,
            card=entry.card.to_json(),
            role=entry.role,
            traffic=entry.traffic,
            seconds_per_image=entry.seconds_per_image,
            statistics=counted.get((entry.name, entry.version)),
        )
    for (name, version), reason in refused.items():
        response.refused.add(name=name, version=version, reason=reason)
    return response.SerializeToString()


async def list_over_http(engine: Engine, _call: Call, request: Request) -> Response:
    """List the models, and the files that were refused."""
    loaded_only = request.is_on("loaded_only")
    return json_response(await asyncio.to_thread(_as_json, engine.listing, loaded_only))


def _as_json(listing: Listing, loaded_only: bool) -> dict[str, Any]:
    entries, refused = inventory.entries(listing, loaded_only)
    return {
        "default_model": listing.default_name,
        "models": [
            {"model": entry.name, "version": entry.version, "digest": entry.digest}
            | {"role": entry.role, "traffic": entry.traffic, "card": entry.card.to_dict()}
            for entry in entries
        ],
        "refused": [
            {"model": name, "version": version, "reason": reason}
            for (name, version), reason in refused.items()
        ],
        "warnings": listing.warnings,
    }


async def feedback(engine: Engine, _call: Call, message: Buffer) -> bytes:
    request = pb.FeedbackRequest.FromString(bytes(message))
    await _count(engine.listing, request.model, request.version, request.predicted, request.actual)
    return b""


async def feedback_over_http(engine: Engine, _call: Call, request: Request) -> Response:
    """Tell the true label for an answer."""
    try:
        given = orjson.loads(request.body)
    except orjson.JSONDecodeError:
        given = None
    if not isinstance(given, dict):
        raise BadInput('send JSON such as {"model", "version", "predicted", "actual"}')
    for key, value in given.items():
        if key not in _FEEDBACK_KEYS:
            raise BadInput(f"there is no key {quoted(key)}; send {', '.join(_FEEDBACK_KEYS)}")
        if type(value) not in (str, int):
            raise BadInput(f"`{key}` is {quoted(value)}; it must be text or a whole number")
    name, version, predicted, actual = (str(given.get(key, "")) for key in _FEEDBACK_KEYS)
    await _count(engine.listing, name, version_number(version), predicted, actual)
    return json_response({})


async def _count(listing: Listing, name: str, version: int, predicted: str, actual: str) -> None:
    if not version:
        raise BadInput("feedback needs the `version` that gave the answer")
    slot = listing.slot(name, version)
    describe = partial(inventory.entry, listing, slot)
    model = describe() if slot in listing.loaded else await asyncio.to_thread(describe)
    if not model:
        raise ModelNotFound(f"version {version} cannot be read")
    # The true class may be one that only another version knows.
    others = [other.card.labels for other in listing.loaded.values() if other.name == slot.name]
    for field, label, also in ("predicted", predicted, []), ("actual", actual, others):
        if not any(label in labels for labels in [model.card.labels, *also]):
            labels = quoted(model.card.labels, 600)
            raise BadInput(f"`{field}` is {quoted(label)}, but {slot.name} has the labels {labels}")
    metrics.FEEDBACK.add(1, "right" if predicted == actual else "wrong", of=slot)


METHODS = rpc.service(
    classifier.SERVICE,
    ListModels=rpc.Unary(Route("ListModels", max_bytes=SMALL), list_models),
    Feedback=rpc.Unary(Route("Feedback", max_bytes=SMALL), feedback),
)
ENDPOINTS = [
    Endpoint(Route("v1/models"), "GET", "/v1/models", list_over_http, ("loaded_only",)),
    Endpoint(
        Route("v1/feedback", max_bytes=SMALL),
        "POST",
        "/v1/feedback",
        feedback_over_http,
        takes_body=True,
    ),
]
