"""Plain HTTP for curl and the web page: image files in, labels out."""

import asyncio
import base64
import re
from dataclasses import asdict
from functools import partial
from typing import Any

from sartor_core.errors import BadInput, BlankImage, TooLarge
from sartor_core.limits import MAX_FILES_PER_REQUEST
from sartor_server import inference
from sartor_server.engine import Answer, Engine
from sartor_server.http_calls import Call, Route, json_response
from sartor_server.http_connection import Response
from sartor_server.loading import Model

_OPTION_FIELD = re.compile(rb'; *name="(model|version|digest|pictures)"$')


def routes(engine: Engine) -> list[Route]:
    return [
        Route("v1/classify", "POST /v1/classify", partial(_classify, engine)),
        Route("v1/models", "GET /v1/models", partial(_models, engine)),
    ]


async def _classify(engine: Engine, call: Call) -> Response:
    query, content_type = call.arguments, call.headers.get(b"content-type", b"")
    version = inference.version_number(query.get("version", ""))
    model = engine.catalog.find(query.get("model", ""), version, query.get("digest", ""))
    if content_type.startswith(b"multipart/form-data"):
        files = await asyncio.to_thread(_form_files, content_type, call.body)
    else:
        files = [call.body] if call.body else []

    answer = await engine.classify_files(model, files)
    if len(files) == 1 and answer.failures:
        raise answer.failures.pop(0)
    wants_pictures = query.get("pictures") in ("1", "true")
    predictions = [_prediction(model, answer, at, wants_pictures) for at in range(len(files))]
    return json_response(_identity(model) | {"predictions": predictions})


def _form_files(content_type: bytes, body: bytes) -> list[bytes]:
    from python_multipart.multipart import MultipartParser, parse_options_header

    parts: list[list[bytes]] = []
    ended = []

    def begin_part() -> None:
        if len(parts) == MAX_FILES_PER_REQUEST:
            raise TooLarge(f"the form has more than {MAX_FILES_PER_REQUEST} files; split it")
        parts.append([])

    def check_header(data: bytes, start: int, end: int) -> None:
        if option := _OPTION_FIELD.search(data, start, end):
            raise BadInput(f"give `{option[1].decode()}` in the query string, not in the form")

    try:
        MultipartParser(
            parse_options_header(content_type)[1][b"boundary"],
            {
                "on_part_begin": begin_part,
                "on_header_value": check_header,
                "on_part_data": lambda data, start, end: parts[-1].append(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        ).write(body)
    except (ValueError, KeyError) as error:
        raise BadInput("the multipart form is malformed") from error
    if not ended:
        raise BadInput("the multipart form is cut short")
    return [b"".join(part) for part in parts]


def _prediction(model: Model, answer: Answer, at: int, with_picture: bool) -> dict[str, Any]:
    if error := answer.failures.get(at):
        return {"error": str(error), "blank": isinstance(error, BlankImage)}
    label_ids, confidences = answer.scores.best()
    prediction = {
        "label": model.card.labels[label_ids[at]],
        "label_id": label_ids[at],
        "confidence": confidences[at],
        "probabilities": dict(zip(model.card.labels, answer.scores.probabilities[at], strict=True)),
    }
    if with_picture:
        prediction["picture"] = base64.b64encode(answer.pictures[at].data).decode()
    return prediction


async def _models(engine: Engine, _: Call) -> Response:
    catalog = engine.catalog
    return json_response(
        {
            "default_model": catalog.default_name,
            "models": [_identity(model) | {"card": asdict(model.card)} for model in catalog],
            "refused": [
                {"model": name, "version": version, "reason": reason}
                for (name, version), reason in catalog.refused.items()
            ],
        }
    )


def _identity(model: Model) -> dict[str, Any]:
    return {"model": model.name, "version": model.version, "digest": model.digest}
