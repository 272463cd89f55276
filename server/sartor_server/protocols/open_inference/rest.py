"""The Open Inference Protocol over REST, with its binary tensor extension."""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import orjson

from sartor_core import wire
from sartor_core.errors import BadInput, Unavailable
from sartor_core.form import Shape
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
    wanted: dict[str, bool]  # the outputs that were named, and whether each is to be binary
    all_binary: bool  # for those that were not
    is_usual: bool  # it has no id, and wants nothing but binary probabilities


async def infer(engine: Engine, call: Call, request: Request) -> Response:
    """Get the probabilities for a tensor of pixels or files."""
    model, body = await engine.choose(call, *_asked_for(request)), request.body
    length = call.metadata.get(_JSON_LENGTH)
    text = body if length is None else body[: _json_length(length)]
    if len(text) <= _MAX_REMEMBERED_JSON:
        asked = _parse_remembered(bytes(text), model.card.shape)
    elif len(text) <= SMALL:
        asked = _parse(text, model.card.shape)
    else:
        parse = partial(_parse, text, model.card.shape)
        asked = await engine.decoder.run(parse, _JSON_COPIES * len(text))
        call.hold(call.held + len(text) // 2)  # about what its data now takes
    binary = body[len(text) :]
    if len(binary) != asked.binary_size:
        raise BadInput(f"{len(binary)} bytes follow the JSON, which is not binary_data_size")

    data = binary if asked.data is None else asked.data
    scores = await rules.infer(engine, call, asked.tensor, data)

    if asked.is_usual and scores.distances is None:
        headers, text = _usual_head(model.name, model.version, scores.probabilities.shape)
        return Response(headers, text + scores.probabilities.data)
    return _answer(model, asked, rules.outputs(scores, tuple(asked.wanted)))


@lru_cache(maxsize=256)
def _usual_head(name: str, version: int, shape: tuple[int, ...]) -> tuple[Headers, bytes]:
    """An answer of binary probabilities alone, up to where they begin."""
    tensor: dict[str, Any] = {"name": OUTPUT, "datatype": "FP32", "shape": shape}
    tensor["parameters"] = {"binary_data_size": 4 * math.prod(shape)}
    return _binary_head({"model_name": name, "model_version": str(version), "outputs": [tensor]})


def _binary_head(answer: dict[str, Any]) -> tuple[Headers, bytes]:
    text = orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
    return [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(text))], text


def _answer(model: Model, asked: _Inference, outputs: list[rules.Output]) -> Response:
    tensors, binary = [], []
    for name, datatype, values in outputs:
        tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": values.shape}
        if asked.wanted.get(name, asked.all_binary):
            tensor["parameters"] = {"binary_data_size": values.nbytes}
            binary.append(values.data)
        else:
            tensor["data"] = values.ravel()
        tensors.append(tensor)
    answer = {"model_name": model.name, "model_version": str(model.version), "outputs": tensors}
    if asked.id is not None:
        answer["id"] = asked.id
    if not binary:
        return json_response(answer)
    headers, text = _binary_head(answer)
    return Response(headers, b"".join([text, *binary]))


@lru_cache(maxsize=64)
def _json_length(header: bytes) -> int:
    if not (header.isdigit() and len(header) < 10):
        raise BadInput("Inference-Header-Content-Length must be the number of bytes of JSON")
    return int(header)


def _parse(text: wire.Buffer, shape: Shape) -> _Inference:
    try:
        content, arrays = json_tensors.loads(bytes(text))
        inputs = content["inputs"]
        entry = inputs[0] if inputs else _NO_INPUT
        tensor = rules.Tensor(entry["name"], entry["datatype"], tuple(entry["shape"]))
        if not all(type(length) is int for length in tensor.shape):
            raise BadInput("a shape must be a list of whole numbers")
        if problem := rules.input_problem(len(inputs), tensor):
            raise rules.wrong_input(problem, shape)
        all_binary, wanted = bool(_parameters(content).get("binary_data_output")), {}
        for output in content.get("outputs") or ():
            rules.check_output(output["name"], _parameters(output))
            wanted[output["name"]] = bool(_parameters(output).get("binary_data", all_binary))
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
    is_usual = request_id is None and (wanted == {OUTPUT: True} if wanted else all_binary)
    return _Inference(request_id, tensor, data, binary_size or 0, wanted, all_binary, is_usual)


# Before a binary tensor, a client sends the same few lines of JSON every time.
_parse_remembered = lru_cache(maxsize=256)(_parse)


def _parameters(entry: dict[str, Any]) -> dict[str, Any]:
    return entry.get("parameters") or {}


async def server_metadata(_engine: Engine, _call: Call, _request: Request) -> Response:
    """Describe the server."""
    return json_response(rules.server_metadata())


async def model_metadata(engine: Engine, _call: Call, request: Request) -> Response:
    """Describe a model's versions and tensors."""
    return json_response(rules.model_metadata(engine.listing, await _model(engine, request)))


async def model_config(engine: Engine, _call: Call, request: Request) -> Response:
    """Describe a model as Triton would."""
    return json_response(rules.model_config(await _model(engine, request)))


async def model_ready(engine: Engine, _call: Call, request: Request) -> Response:
    """Ask whether a model is being served."""
    name = (await _model(engine, request)).name
    if not engine.is_ready:
        raise Unavailable("the server is stopping")
    return json_response({"name": name, "ready": True})


async def _model(engine: Engine, request: Request) -> Model:
    return await engine.find(*_asked_for(request))


def _asked_for(request: Request) -> tuple[str, int]:
    arguments = request.arguments
    version = rules.version_number(arguments["version"]) if "version" in arguments else 0
    return arguments["name"], version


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
