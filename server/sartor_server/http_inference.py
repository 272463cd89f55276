"""The Open Inference Protocol over REST, with its binary tensor extension."""

import base64
import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import orjson

from sartor_core import wire
from sartor_core.errors import BadInput, TooLarge, Unavailable
from sartor_core.limits import MIB
from sartor_core.runtime import OUTPUT
from sartor_server import inference
from sartor_server.engine import Engine
from sartor_server.http_calls import Call, Route, json_response
from sartor_server.http_connection import Response
from sartor_server.loading import Model

_MODEL = "/v2/models/(?P<name>[^/]+)(?:/versions/(?P<version>[^/]+))?"
_BINARY = b"Content-Type: application/octet-stream\r\nInference-Header-Content-Length: %d\r\n"
_MAX_JSON_BYTES = 32 * MIB  # parsed, it takes several times as much
_MAX_REMEMBERED_JSON = 512  # bytes
_MALFORMED = 'expected JSON such as {"inputs": [{"name", "datatype", "shape", "data"}]}'


class _Request(NamedTuple):
    id: str | None
    shape: list[int]
    holds_files: bool
    data: wire.Buffer | list[wire.Buffer] | None  # None where the tensor follows the JSON
    binary_size: int
    binary_output: bool


def routes(engine: Engine, is_ready: Callable[[], bool]) -> list[Route]:
    async def server(_: Call) -> Response:
        return json_response(inference.server_metadata())

    async def metadata(call: Call) -> Response:
        return json_response(inference.model_metadata(engine.catalog, _model(engine, call)))

    async def config(call: Call) -> Response:
        return json_response(inference.model_config(_model(engine, call)))

    async def ready(call: Call) -> Response:
        name = _model(engine, call).name
        if not is_ready():
            raise Unavailable("the server is stopping")
        return json_response({"name": name, "ready": True})

    return [
        Route("v2/infer", f"POST {_MODEL}/infer", partial(_infer, engine)),
        Route("v2", "GET /v2/?", server),
        Route("v2/metadata", f"GET {_MODEL}", metadata),
        Route("v2/config", f"GET {_MODEL}/config", config),
        Route("v2/ready", f"GET {_MODEL}/ready", ready),
    ]


def _model(engine: Engine, call: Call) -> Model:
    version = call.arguments["version"]
    return engine.catalog.find(call.arguments["name"], inference.version_number(version))


async def _infer(engine: Engine, call: Call) -> Response:
    model, body = _model(engine, call), call.body
    length = call.headers.get(b"inference-header-content-length")
    if length is not None and not (length.isdigit() and len(length) < 10):
        raise BadInput("Inference-Header-Content-Length must be the number of bytes of JSON")
    split = len(body) if length is None else int(length)
    parse = _parse_remembered if split <= _MAX_REMEMBERED_JSON else _parse
    request, binary = parse(body[:split], model.card.size), memoryview(body)[split:]
    if len(binary) != request.binary_size:
        raise BadInput(f"{len(binary)} bytes follow the JSON, which is not binary_data_size")
    if (data := request.data) is None:
        data = inference.split_elements(binary) if request.holds_files else binary

    probabilities = await inference.infer(engine, model, request.shape, data)

    about = model.name, model.version, request.id, probabilities.shape
    if not request.binary_output:
        return json_response(_answer(*about, {"data": probabilities.ravel()}))
    headers, text = (_binary_head if request.id is None else _binary_head.__wrapped__)(*about)
    return Response(headers, text + wire.raw(probabilities))


def _answer(
    name: str, version: int, id: str | None, shape: tuple[int, ...], content: dict[str, Any]
) -> dict[str, Any]:
    output = {"name": OUTPUT, "datatype": "FP32", "shape": shape} | content
    answer = {"model_name": name, "model_version": str(version), "outputs": [output]}
    return answer if id is None else answer | {"id": id}


@lru_cache(maxsize=256)
def _binary_head(
    name: str, version: int, id: str | None, shape: tuple[int, ...]
) -> tuple[bytes, bytes]:
    size = {"parameters": {"binary_data_size": 4 * math.prod(shape)}}
    text = orjson.dumps(_answer(name, version, id, shape, size))
    return _BINARY % len(text), text


def _parse(text: bytes, size: tuple[int, int]) -> _Request:
    if len(text) > _MAX_JSON_BYTES:
        raise TooLarge(f"the JSON is over {_MAX_JSON_BYTES // MIB} MiB; split it or send binary")
    try:
        content = orjson.loads(text)
        inference.check_input_count(size, len(content["inputs"]))
        tensor = content["inputs"][0]
        shape, holds_files = tensor["shape"], tensor["datatype"] == "BYTES"
        if not all(type(length) is int for length in shape):
            raise BadInput("a shape must be a list of whole numbers")
        inference.check_input(size, tensor["name"], tensor["datatype"], shape)
        binary_output = _parameters(content).get("binary_data_output", False)
        for wanted in content.get("outputs") or ():
            inference.check_output(wanted["name"], _parameters(wanted))
            binary_output = _parameters(wanted).get("binary_data", binary_output)
        binary_size = _parameters(tensor).get("binary_data_size")
        data = _values(list(tensor["data"]), shape, holds_files) if binary_size is None else None
        request_id = None if content.get("id") is None else str(content["id"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{_MALFORMED}: {type(error).__name__}, {error}") from None
    return _Request(request_id, shape, holds_files, data, binary_size or 0, bool(binary_output))


# Before a binary tensor, a client sends the same few lines of JSON every time.
_parse_remembered = lru_cache(maxsize=256)(_parse)


def _parameters(entry: dict[str, Any]) -> dict[str, Any]:
    return entry.get("parameters") or {}


def _values(values: list[Any], shape: list[int], holds_files: bool) -> bytes | list[wire.Buffer]:
    try:
        for axis in range(1, len(shape)):
            if values and isinstance(values[0], list):
                if set(map(len, values)) not in ({shape[axis]}, {math.prod(shape[axis:])}):
                    raise BadInput(f"the nested data does not have the shape {shape}")
                values = list(chain.from_iterable(values))
        if holds_files:
            return [base64.b64decode(value, validate=True) for value in values]
        return bytes(values)
    except (ValueError, TypeError):
        raise BadInput(
            "UINT8 data must be whole numbers within 0–255, and BYTES data base64 text"
        ) from None
