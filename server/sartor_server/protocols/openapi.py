"""Describes the HTTP endpoints in OpenAPI 3.1."""

import re
from collections.abc import Iterable
from typing import Any

from sartor_core.inference.answers import FLAGS
from sartor_server.protocols.http import Endpoint
from sartor_server.protocols.open_inference.rules import server_metadata

Schema = dict[str, Any]


def _object(required: dict[str, Schema], **optional: Schema) -> Schema:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


_TEXT, _INTEGER, _NUMBER, _FLAG, _ANY_OBJECT = (
    {"type": kind} for kind in ("string", "integer", "number", "boolean", "object")
)
_FILE = {"type": "string", "format": "binary"}
_BINARY = {"application/octet-stream": {"schema": _FILE}}
_MODEL = {"model": _TEXT, "version": _INTEGER, "digest": _TEXT}
_TENSOR = {"name": _TEXT, "datatype": _TEXT, "shape": _array(_INTEGER)}
_DATA_TENSOR = _object(_TENSOR, data={"type": "array"}, parameters=_ANY_OBJECT)
_PREDICTION = _object(
    {
        "label": _TEXT,
        "label_id": _INTEGER,
        "confidence": _NUMBER,
        "probabilities": {"type": "object", "additionalProperties": _NUMBER},
    },
    **dict.fromkeys(FLAGS, _FLAG),
    picture={"type": "string", "contentEncoding": "base64"},
)
_FILE_FAILURE = _object({"error": _TEXT, "blank": _FLAG})
_ERROR = {"description": "Why it failed.", "content": _json(_object({"error": _TEXT}))}

_PARAMETERS = {
    "name": (_TEXT, "The model's name."),
    "model": (_TEXT, "The model's name; by default, the server's default model."),
    "version": ({"type": "integer", "minimum": 1}, "By default, the live one or its canary."),
    "digest": (_TEXT, "Only the model with this digest may answer."),
    "pictures": (_FLAG, "Also return the pixels that the model saw."),
    "top": ({"type": "integer", "minimum": 1}, "Give only this many classes, likeliest first."),
    "loaded_only": (_FLAG, "Leave out the versions that are only stored."),
}
_REQUESTS = {
    "v1/classify": {"multipart/form-data": {"schema": _object({"image": _array(_FILE)})}} | _BINARY,
    "v1/feedback": _json(
        _object({"version": _INTEGER, "predicted": _TEXT, "actual": _TEXT}, model=_TEXT)
    ),
    "v2/infer": _BINARY
    | _json(
        _object(
            {"inputs": _array(_DATA_TENSOR)},
            id=_TEXT,
            outputs=_array(_object({"name": _TEXT}, parameters=_ANY_OBJECT)),
            parameters=_ANY_OBJECT,
        )
    ),
}
_ANSWERS = {
    "v1/classify": _json(
        _object(_MODEL | {"predictions": _array({"oneOf": [_PREDICTION, _FILE_FAILURE]})})
    ),
    "v1/models": _json(
        _object(
            {
                "default_model": _TEXT,
                "models": _array(
                    _object(_MODEL | {"role": _TEXT, "traffic": _NUMBER, "card": _ANY_OBJECT})
                ),
                "refused": _array(_object({"model": _TEXT, "version": _INTEGER, "reason": _TEXT})),
            }
        )
    ),
    "v1/feedback": _json(_ANY_OBJECT),
    "v2": _json(_object({"name": _TEXT, "version": _TEXT, "extensions": _array(_TEXT)})),
    "v2/infer": _BINARY
    | _json(
        _object(
            {"model_name": _TEXT, "model_version": _TEXT, "outputs": _array(_DATA_TENSOR)}, id=_TEXT
        )
    ),
    "v2/metadata": _json(
        _object(
            {"name": _TEXT, "versions": _array(_TEXT), "platform": _TEXT}
            | {"inputs": _array(_object(_TENSOR)), "outputs": _array(_object(_TENSOR))}
        )
    ),
    "v2/config": _json(_object({"name": _TEXT, "platform": _TEXT, "max_batch_size": _INTEGER})),
    "v2/ready": _json(_object({"name": _TEXT, "ready": _FLAG})),
    "v2/health": _json(_object({}, live=_FLAG, ready=_FLAG)),
    "metrics": {"text/plain": {"schema": _TEXT}},
    "openapi": _json(_ANY_OBJECT),
}


def describe(endpoints: Iterable[Endpoint]) -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sartor", "version": server_metadata()["version"]},
        "servers": [{"url": "."}],  # relative, so that it holds under a proxy's prefix
        "paths": {
            endpoint.path: {endpoint.method.lower(): _operation(endpoint)} for endpoint in endpoints
        },
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(endpoint: Endpoint) -> Schema:
    route = endpoint.route
    places = dict.fromkeys(re.findall(r"{(\w+)}", endpoint.path), "path")
    places |= dict.fromkeys(endpoint.query or (), "query")
    failure = _ERROR if route.needs_token else {"description": "The server is not ready."}
    operation: Schema = {
        "summary": endpoint.handle.__doc__,
        "parameters": [_parameter(name, place) for name, place in places.items()],
        "security": [{"token": []}, {}] if route.needs_token else [],
        "responses": {
            "200": {"description": "The answer.", "content": _ANSWERS[route.name]},
            "default": failure,
        },
    }
    if endpoint.takes_body:
        operation["requestBody"] = {"required": True, "content": _REQUESTS[route.name]}
    return operation


def _parameter(name: str, place: str) -> Schema:
    schema, text = _PARAMETERS[name]
    required = place == "path"
    return {"name": name, "in": place, "required": required, "schema": schema, "description": text}
