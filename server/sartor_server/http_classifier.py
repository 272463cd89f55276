"""Plain HTTP for curl and the web page: image files in, labels out."""

import base64
from dataclasses import asdict
from functools import partial
from typing import Any

from aiohttp import BodyPartReader, MultipartReader, StreamReader, web
from aiohttp.http import HttpProcessingError

from sartor_core.errors import BadInput, BlankImage, TooLarge
from sartor_core.limits import MAX_FILES_PER_REQUEST, MAX_MESSAGE_BYTES
from sartor_server import inference
from sartor_server.engine import Answer, Engine
from sartor_server.http_calls import Routes, json_response, read_body
from sartor_server.loading import Model


def routes(engine: Engine, guard: Routes) -> list[web.RouteDef]:
    return [
        web.post("/v1/classify", guard.guarded("v1/classify", partial(_classify, engine))),
        web.get("/v1/models", guard.guarded("v1/models", partial(_models, engine))),
    ]


async def _classify(engine: Engine, request: web.Request) -> web.Response:
    query = request.query
    version = inference.version_number(query.get("version", ""))
    model = engine.catalog.find(query.get("model", ""), version, query.get("digest", ""))
    body = await read_body(request, engine.admission)
    if request.content_type == "multipart/form-data":
        files = await _parts(request, body)
    else:
        files = [body] if body else []

    answer = await engine.classify_files(model, files)
    if len(files) == 1 and answer.failures:
        raise answer.failures[0]
    wants_pictures = query.get("pictures") in ("1", "true")
    predictions = [_prediction(model, answer, at, wants_pictures) for at in range(len(files))]
    return json_response(_identity(model) | {"predictions": predictions})


async def _parts(request: web.Request, body: bytes) -> list[bytes]:
    """Parse a form that has been read already, under the same limits as any other body."""
    content, files = StreamReader(request.protocol, MAX_MESSAGE_BYTES), list[bytes]()
    content.feed_data(body)
    content.feed_eof()
    try:
        async for part in MultipartReader(request.headers, content):
            if not isinstance(part, BodyPartReader) or not (part.filename or part.name == "image"):
                raise BadInput("send each file as -F image=@FILE, and options in the query string")
            if len(files) == MAX_FILES_PER_REQUEST:
                raise TooLarge(f"the form has more than {MAX_FILES_PER_REQUEST} files; split it")
            files.append(bytes(await part.read()))
    except (ValueError, AssertionError, RuntimeError, HttpProcessingError) as error:
        raise BadInput("the multipart form is malformed") from error
    return files


def _prediction(model: Model, answer: Answer, at: int, with_picture: bool) -> dict[str, Any]:
    if error := answer.failures.get(at):
        return {"error": str(error), "blank": isinstance(error, BlankImage)}
    probabilities, label_ids, confidences = answer.scores
    prediction = {
        "label": model.card.labels[label_ids[at]],
        "label_id": label_ids[at],
        "confidence": confidences[at],
        "probabilities": dict(zip(model.card.labels, probabilities[at], strict=True)),
    }
    if with_picture:
        prediction["picture"] = base64.b64encode(answer.pictures[at].data).decode()
    return prediction


async def _models(engine: Engine, _: web.Request) -> web.Response:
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
