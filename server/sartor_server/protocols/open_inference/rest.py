"""The Open Inference Protocol over REST, with its binary tensor extension."""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import orjson

from sartor_core import wire
from sartor_core.errors import BadInput, Unavailable
from sartor_core.runtime import OUTPUT
from sartor_server.engine.admission import SMALL
from sartor_server.engine.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.models.loading import Model
from sartor_server.protocols.http import Endpoint, Headers, Request, Response, json_response
from sartor_server.protocols.open_inference import json_tensors, rules

_JSON_LENGTH = b"inference-header-content-length"
_MAX_REMEMBERED_JSON = 512  # bytes
_JSON_COPIES = 5  # of its text, at the peak of parsing it
_NO_INPUT: dict[str, Any] = {"name": "", "datatype": "", "shape": []}
_MALFORMED = 'expected JSON such as {"inputs": [{"name", "datatype", "shape", "data"}]}'


class _Inference(NamedTuple):
    id: str | None
    tensor: rules.Tensor
    data: bytes | list[wire.Buffer] | None  # None where the tensor follows the JSON
    binary_size: int
    binary_output: bool


async def infer(engine: Engine, call: Call, request: Request) -> Response:
    """Get the probabilities for a tensor of pixels or files."""
    model, body = _model(engine, call, request), request.body
    length = call.metadata.get(_JSON_LENGTH)
    text = body if length is None else body[: _json_length(length)]
    if len(text) <= _MAX_REMEMBERED_JSON:
        asked = _parse_remembered(bytes(text), model.card.size)
    elif len(text) <= SMALL:
        asked = _parse(text, model.card.size)
    else:
        parse = partial(_parse, text, model.card.size)
        asked = await engine.decoder.run(parse, _JSON_COPIES * len(text))
        call.hold(call.held + len(text) // 2)  # about what its data now takes
    binary = body[len(text) :]
    if len(binary) != asked.binary_size:
        raise BadInput(f"{len(binary)} bytes follow the JSON, which is not binary_data_size")

    data = binary if asked.data is None else asked.data
    probabilities = (await rules.infer(engine, call, asked.tensor, data)).probabilities

    about = model.name, model.version, asked.id, probabilities.shape
    if not asked.binary_output:
        return json_response(_answer(*about, {"data": probabilities.ravel()}))
    headers, head = (_binary_head if asked.id is None else _binary_head.__wrapped__)(*about)
    return Response(headers, head + probabilities.tobytes())


@lru_cache(maxsize=64)
def _json_length(header: bytes) -> int:
    if not (header.isdigit() and len(header) < 10):
        raise BadInput("Inference-Header-Content-Length must be the number of bytes of JSON")
    return int(header)


def _answer(
    name: str, version: int, id: str | None, shape: tuple[int, ...], content: dict[str, Any]
) -> dict[str, Any]:
    output = {"name": OUTPUT, "datatype": "FP32", "shape": shape} | content
    answer = {"model_name": name, "model_version": str(version), "outputs": [output]}
    return answer if id is None else answer | {"id": id}


@lru_cache(maxsize=256)
def _binary_head(
    name: str, version: int, id: str | None, shape: tuple[int, ...]
) -> tuple[Headers, bytes]:
    size = {"parameters": {"binary_data_size": 4 * math.prod(shape)}}
    text = orjson.dumps(_answer(name, version, id, shape, size))
    return [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(text))], text


def _parse(text: wire.Buffer, size: tuple[int, int]) -> _Inference:
    try:
        content, arrays = json_tensors.loads(bytes(text))
        inputs = content["inputs"]
        entry = inputs[0] if inputs else _NO_INPUT
        tensor = rules.Tensor(entry["name"], entry["datatype"], entry["shape"])
        if not all(type(length) is int for length in tensor.shape):
            raise BadInput("a shape must be a list of whole numbers")
        if problem := rules.input_problem(len(inputs), tensor):
            raise rules.wrong_input(problem, size)
        binary_output = _parameters(content).get("binary_data_output", False)
        for wanted in content.get("outputs") or ():
            rules.check_output(wanted["name"], _parameters(wanted))
            binary_output = _parameters(wanted).get("binary_data", binary_output)
        data: bytes | list[wire.Buffer] | None
        if (binary_size := _parameters(entry).get("binary_data_size")) is not None:
            data = None
        elif tensor.datatype == "BYTES":
            data = json_tensors.files(entry["data"])
        else:
            data = json_tensors.pixels(arrays.get(str(entry["data"])), tensor.shape)
        request_id = None if content.get("id") is None else str(content["id"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{_MALFORMED}: {type(error).__name__}, {error}") from None
    return _Inference(request_id, tensor, data, binary_size or 0, bool(binary_output))


# Before a binary tensor, a client sends the same few lines of JSON every time.
_parse_remembered = lru_cache(maxsize=256)(_parse)


def _parameters(entry: dict[str, Any]) -> dict[str, Any]:
    return entry.get("parameters") or {}


async def server_metadata(_engine: Engine, _call: Call, _request: Request) -> Response:
    """Describe the server."""
    return json_response(rules.server_metadata())


async def model_metadata(engine: Engine, call: Call, request: Request) -> Response:
    """Describe a model's versions and tensors."""
    return json_response(rules.model_metadata(engine.listing, _model(engine, call, request)))


async def model_config(engine: Engine, call: Call, request: Request) -> Response:
    """Describe a model as Triton would."""
    return json_response(rules.model_config(_model(engine, call, request)))


async def model_ready(engine: Engine, call: Call, request: Request) -> Response:
    """Ask whether a model is being served."""
    name = _model(engine, call, request).name
    if not engine.is_ready:
        raise Unavailable("the server is stopping")
    return json_response({"name": name, "ready": True})


def _model(engine: Engine, call: Call, request: Request) -> Model:
    arguments = request.arguments
    version = rules.version_number(arguments["version"]) if "version" in arguments else 0
    return engine.choose(call, arguments["name"], version)


ENDPOINTS = [Endpoint(Route("v2"), "GET", "/v2", server_metadata)] + [
    Endpoint(Route(name), method, model + ending, handle, takes_body=method == "POST")
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
    for name, method, ending, handle in (
        ("v2/infer", "POST", "/infer", infer),
        ("v2/metadata", "GET", "", model_metadata),
        ("v2/config", "GET", "/config", model_config),
        ("v2/ready", "GET", "/ready", model_ready),
    )
]
