"""Plain HTTP for curl and the web page: image files in, labels out."""

import base64
from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import repeat
from typing import Any

from sartor_core.arrays import Integers
from sartor_core.errors import BadInput, BlankImage
from sartor_core.inference.answers import PICTURES, Answers
from sartor_core.protocol.wire import Buffer
from sartor_core.text import quoted
from sartor_server.calls.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.models.served_model import ServedModel
from sartor_server.protocols import forms
from sartor_server.protocols.http import Endpoint, Request, Response, json_response
from sartor_server.protocols.open_inference.rules import version_number

_OPTIONS = ("model", "version", "digest", "pictures", "top")


async def classify(engine: Engine, call: Call, request: Request) -> Response:
    """Label one image file, or each file of a form."""
    name, version, digest, _, top = (request.arguments.get(option, "") for option in _OPTIONS)
    if top and not (top.isdecimal() and len(top) < 10 and int(top)):
        raise BadInput(f"`top` is {quoted(top)}; it must be a number of classes, from 1")
    wants_pictures = request.is_on("pictures")
    model = await engine.choose(call, name, version_number(version), digest)
    files = await _files(engine, call, request.body)

    answers = await engine.classify_files(call, files, wants_pictures)
    if len(files) == 1 and answers.failures:
        raise copy(answers.failures[0])  # or it and this frame would keep each other alive
    shown = answers.ranked(int(top)) if top else repeat(None, len(files))
    predictions = [_prediction(model, answers, at, classes) for at, classes in enumerate(shown)]
    identity = {"model": model.name, "version": model.version, "digest": model.digest}
    return json_response(identity | {"predictions": predictions})


async def _files(engine: Engine, call: Call, body: Buffer) -> Sequence[Buffer]:
    content_type = call.metadata.get(b"content-type", b"")
    if content_type.lower().startswith(b"multipart/form-data"):
        split = partial(forms.files, content_type, _OPTIONS)
        return await engine.parse(call, split, body, peak=1, kept=0)
    if not body or bytes(body[:64]).lstrip().startswith((b"{", b"[")):
        raise BadInput(
            f"the body is {'JSON' if body else 'empty'}; send an image file as the body, or files "
            "in a multipart form, as `curl -F image=@shirt.jpg` does. "
            "JSON goes to /v2/models/NAME/infer"
        )
    return [body]


def _prediction(
    model: ServedModel, answers: Answers, at: int, classes: Integers | None
) -> dict[str, Any]:
    if error := answers.failures.get(at):
        return {"error": str(error), "blank": isinstance(error, BlankImage)}
    labels, probabilities = model.card.labels, answers.probabilities[at]
    by_name = (
        zip(labels, probabilities, strict=True)
        if classes is None
        else ((labels[each], probabilities[each]) for each in classes)
    )
    prediction = {
        "label": labels[answers.label_ids[at]],
        "label_id": answers.label_ids[at],
        "confidence": answers.confidences[at],
        "probabilities": dict(by_name),
    } | {name: bool(flag[at]) for name, flag in answers.flags.items()}
    if PICTURES in answers.extras:
        prediction["picture"] = base64.b64encode(answers.extras[PICTURES][at].data).decode()
    return prediction


ENDPOINTS = [
    Endpoint(Route("v1/classify"), "POST", "/v1/classify", classify, _OPTIONS, takes_body=True),
]
