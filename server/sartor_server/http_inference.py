"""The Open Inference Protocol over REST, with its binary tensor extension."""

import base64
import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import orjson
from aiohttp import web

from sartor_core import wire
from sartor_core.errors import BadInput, TooLarge, Unavailable
from sartor_core.limits import MIB
from sartor_core.runtime import OUTPUT
from sartor_server import inference
from sartor_server.engine import Engine
from sartor_server.http_calls import Routes, json_response, read_body
from sartor_server.loading import Model

_JSON_LENGTH = "Inference-Header-Content-Length"
_MAX_JSON_BYTES = 32 * MIB  # parsed, it takes several times as much
_MALFORMED = 'expected JSON such as {"inputs": [{"name", "datatype", "shape", "data"}]}'


class _Request(NamedTuple):
    id: str | None
    datatype: str
    shape: list[int]
    data: list[Any] | None  # None where the tensor follows the JSON
    binary_size: int | None
    binary_output: bool


def routes(engine: Engine, guard: Routes, is_ready: Callable[[], bool]) -> list[web.RouteDef]:
    async def server(_: web.Request) -> web.Response:
        return json_response(inference.server_metadata())

    async def metadata(request: web.Request) -> web.Response:
        return json_response(inference.model_metadata(engine.catalog, _model(engine, request)))

    async def config(request: web.Request) -> web.Response:
        return json_response(inference.model_config(_model(engine, request)))

    async def ready(request: web.Request) -> web.Response:
        name = _model(engine, request).name
        if not is_ready():
            raise Unavailable("the server is stopping")
        return json_response({"name": name, "ready": True})

    found = [web.get("/v2", guard.guarded("v2", server))]
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        found += [
            web.post(f"{model}/infer", guard.guarded("v2/infer", partial(_infer, engine))),
            web.get(model, guard.guarded("v2/metadata", metadata)),
            web.get(f"{model}/config", guard.guarded("v2/config", config)),
            web.get(f"{model}/ready", guard.guarded("v2/ready", ready)),
        ]
    return found


def _model(engine: Engine, request: web.Request) -> Model:
    path = request.match_info
    return engine.catalog.find(path["name"], inference.version_number(path.get("version", "")))


async def _infer(engine: Engine, http: web.Request) -> web.Response:
    model = _model(engine, http)
    body = await read_body(http, engine.admission)
    length = http.headers.get(_JSON_LENGTH)
    if length is not None and not (length.isdecimal() and len(length) < 10):
        raise BadInput(f"{_JSON_LENGTH} must be the number of bytes of JSON")
    split = len(body) if length is None else int(length)
    request = _parse(model, body[:split])
    data = _data(request, memoryview(body)[split:])
    shape, request = request.shape, request._replace(data=None)  # a list is 8 bytes a pixel

    probabilities = await inference.infer(engine, model, shape, data)

    output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP32", "shape": probabilities.shape}
    answer = {"model_name": model.name, "model_version": str(model.version), "outputs": [output]}
    if request.id is not None:
        answer["id"] = request.id
    if not request.binary_output:
        output["data"] = probabilities.ravel()
        return json_response(answer)
    output["parameters"] = {"binary_data_size": probabilities.nbytes}
    header = orjson.dumps(answer)
    return web.Response(
        body=b"".join([header, wire.raw(probabilities)]),
        headers={_JSON_LENGTH: str(len(header)), "Content-Type": "application/octet-stream"},
    )


def _parse(model: Model, text: bytes) -> _Request:
    if len(text) > _MAX_JSON_BYTES:
        raise TooLarge(f"the JSON is over {_MAX_JSON_BYTES // MIB} MiB; split it or send binary")
    try:
        content = orjson.loads(text)
        inference.check_input_count(model, len(content["inputs"]))
        tensor = content["inputs"][0]
        if not all(type(length) is int for length in tensor["shape"]):
            raise BadInput("a shape must be a list of whole numbers")
        inference.check_input(model, tensor["name"], tensor["datatype"], tensor["shape"])
        binary_output = _parameters(content).get("binary_data_output", False)
        for wanted in content.get("outputs") or ():
            inference.check_output(wanted["name"], _parameters(wanted))
            binary_output = _parameters(wanted).get("binary_data", binary_output)
        binary_size = _parameters(tensor).get("binary_data_size")
        data = list(tensor["data"]) if binary_size is None else None
        request_id = None if content.get("id") is None else str(content["id"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{_MALFORMED}: {type(error).__name__}, {error}") from None
    return _Request(
        request_id, tensor["datatype"], tensor["shape"], data, binary_size, bool(binary_output)
    )


def _parameters(entry: dict[str, Any]) -> dict[str, Any]:
    return entry.get("parameters") or {}


def _data(request: _Request, binary: memoryview) -> wire.Buffer | list[wire.Buffer]:
    if len(binary) != (request.binary_size or 0):
        raise BadInput(f"{len(binary)} bytes follow the JSON, which is not binary_data_size")
    if request.data is None:
        return inference.split_elements(binary) if request.datatype == "BYTES" else binary
    try:
        values = request.data
        for axis in range(1, len(request.shape)):
            if values and isinstance(values[0], list):
                nested, flat = request.shape[axis], math.prod(request.shape[axis:])
                if set(map(len, values)) not in ({nested}, {flat}):
                    raise BadInput(f"the nested data does not have the shape {request.shape}")
                values = list(chain.from_iterable(values))
        if request.datatype == "BYTES":
            return [base64.b64decode(value, validate=True) for value in values]
        return bytes(values)
    except (ValueError, TypeError):
        raise BadInput(
            "UINT8 data must be whole numbers within 0–255, and BYTES data base64 text"
        ) from None
