"""The Open Inference Protocol over REST, with its binary tensor extension."""

from functools import partial
from typing import Any, NamedTuple

from sartor_core.errors import BadInput, Unavailable
from sartor_core.imaging.preprocessing import Shape
from sartor_core.protocol import wire
from sartor_server.calls.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.models.discovery import Slot
from sartor_server.models.served_model import ServedModel
from sartor_server.protocols import envelopes
from sartor_server.protocols.http import JSON, Endpoint, Headers, Request, Response, json_response
from sartor_server.protocols.open_inference import json_tensors, rules

_JSON_LENGTH = b"inference-header-content-length"
_NO_INPUT: dict[str, Any] = {"name": "", "datatype": "", "shape": []}
_MALFORMED = 'expected JSON such as {"inputs": [{"name", "datatype", "shape", "data"}]}'


class _Inference(NamedTuple):
    id: str | None
    tensor: rules.Tensor
    data: bytes | list[wire.Buffer] | None  # None where the tensor follows the JSON
    binary_size: int
    wanted: dict[str, bool]  # the outputs that were named, and whether each is to be binary
    all_binary: bool  # for those that were not
    class_count: int  # to list in place of the probabilities
    is_binary: bool  # its answer's JSON has no id and no values, and so is always the same


async def infer(engine: Engine, call: Call, request: Request) -> Response:
    """Get the probabilities for a tensor of pixels or files."""
    model, body = await engine.choose(call, *_asked_for(request)), request.body
    length = call.metadata.get(_JSON_LENGTH)
    text = body if length is None else body[: _json_length(length)]
    if len(text) <= envelopes.MAX_CACHED:  # as before a binary tensor
        asked = _parse_cached(model.card.shape, bytes(text))
    else:
        asked = await engine.parse(call, partial(_parse, model.card.shape), text, peak=5, kept=0.5)
    binary = body[len(text) :]
    if len(binary) != asked.binary_size:
        raise BadInput(f"{len(binary)} bytes follow the JSON, which is not binary_data_size")

    data = binary if asked.data is None else asked.data
    answers = await rules.infer(engine, call, asked.tensor, data)

    outputs, are_fixed = rules.outputs(answers, model.card, asked.wanted, asked.class_count)
    if asked.is_binary and are_fixed:
        headers, head = _binary_head(model.slot, answers.probabilities.shape, *outputs)
        return Response(headers, b"".join([head, *outputs.values()]))  # type: ignore[list-item]
    tensors, in_binary = [], []
    for name, values in outputs.items():
        entry = rules.tensor_of(name, values)._asdict()
        if asked.wanted.get(name, asked.all_binary):
            in_binary.append(rules.raw(values))
            tensors.append(entry | {"parameters": {"binary_data_size": len(in_binary[-1])}})
        else:
            flat = values.ravel()
            tensors.append(entry | {"data": flat.tolist() if flat.dtype == object else flat})
    headers, head = _head(model.slot, tensors, asked.id)
    return Response(headers, b"".join([head, *in_binary]))


def _head(
    slot: Slot, entries: list[dict[str, Any]], request_id: str | None
) -> tuple[Headers, bytes]:
    """An answer's JSON. The values of any binary outputs follow it."""
    answer = {"model_name": slot.name, "model_version": str(slot.version), "outputs": entries}
    text = json_response(answer if request_id is None else answer | {"id": request_id}).body
    if all("data" in entry for entry in entries):
        return JSON, text
    return [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(text))], text


@envelopes.cached
def _binary_head(slot: Slot, shape: tuple[int, ...], *names: str) -> tuple[Headers, bytes]:
    entries = [
        tensor._asdict() | {"parameters": {"binary_data_size": tensor.size}}
        for tensor in rules.described(names, shape)
    ]
    return _head(slot, entries, None)


@envelopes.cached
def _json_length(header: bytes) -> int:
    if not (header.isdigit() and len(header) < 10):
        raise BadInput("Inference-Header-Content-Length must be the number of bytes of JSON")
    return int(header)


def _parse(shape: Shape, text: wire.Buffer) -> _Inference:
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
        class_count = 0
        for output in content.get("outputs") or ():
            count = _parameters(output).get(rules.CLASSIFICATION, 0)
            rules.check_output(output["name"], _parameters(output), count)
            class_count = class_count or count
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
    is_binary = request_id is None and (all(wanted.values()) if wanted else all_binary)
    return _Inference(
        request_id, tensor, data, binary_size or 0, wanted, all_binary, class_count, is_binary
    )


_parse_cached = envelopes.cached(_parse)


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


async def _model(engine: Engine, request: Request) -> ServedModel:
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
