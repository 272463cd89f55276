"""Plain HTTP for curl and the web page: image files in, labels out."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any

from sartor_core.errors import BadInput, BlankImage
from sartor_core.wire import Buffer
from sartor_server.engine.call import Call, Route
from sartor_server.engine.engine import Engine, FileAnswers
from sartor_server.models.loading import Model
from sartor_server.protocols import forms
from sartor_server.protocols.http import Endpoint, Request, Response, json_response
from sartor_server.protocols.open_inference.rules import version_number

_OPTIONS = ("model", "version", "digest", "pictures")


async def classify(engine: Engine, call: Call, request: Request) -> Response:
    """Label one image file, or each file of a form."""
    name, version, digest, _ = (request.arguments.get(it, "") for it in _OPTIONS)
    wants_pictures = request.is_on("pictures")
    model = await engine.choose(call, name, version_number(version), digest)
    files = await _files(engine, call.metadata.get(b"content-type", b""), request.body)

    answer = await engine.classify_files(call, files, wants_pictures)
    if len(files) == 1 and answer.failures:
        raise answer.failures.pop(0)
    predictions = [_prediction(model, answer, at) for at in range(len(files))]
    identity = {"model": model.name, "version": model.version, "digest": model.digest}
    return json_response(identity | {"predictions": predictions})


async def _files(engine: Engine, content_type: bytes, body: Buffer) -> Sequence[Buffer]:
    if content_type.lower().startswith(b"multipart/form-data"):
        split = partial(forms.files, content_type, body, _OPTIONS)
        return await engine.decoder.run(split, len(body))
    if not body or bytes(body[:64]).lstrip().startswith((b"{", b"[")):
        raise BadInput(
            f"the body is {'JSON' if body else 'empty'}; send an image file as the body, or files "
            "in a multipart form, as `curl -F image=@shirt.jpg` does. "
            "JSON goes to /v2/models/NAME/infer"
        )
    return [body]


def _prediction(model: Model, answer: FileAnswers, at: int) -> dict[str, Any]:
    if error := answer.failures.get(at):
        return {"error": str(error), "blank": isinstance(error, BlankImage)}
    label_ids, confidences = answer.scores.best()
    prediction = {
        "label": model.card.labels[label_ids[at]],
        "label_id": label_ids[at],
        "confidence": confidences[at],
        "probabilities": dict(zip(model.card.labels, answer.scores.probabilities[at], strict=True)),
    }
    if (unfamiliar := answer.scores.unfamiliar) is not None:
        prediction["unfamiliar"] = bool(unfamiliar[at])
    if answer.pictures is not None:
        prediction["picture"] = base64.b64encode(answer.pictures[at].data).decode()
    return prediction


ENDPOINTS = [
    Endpoint(Route("v1/classify"), "POST", "/v1/classify", classify, _OPTIONS, takes_body=True),
]
