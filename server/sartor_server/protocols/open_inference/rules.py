"""The Open Inference Protocol's rules, which its gRPC and REST forms share."""

import math
from collections.abc import Awaitable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sartor_core.errors import BadInput, ModelNotFound, TooLarge
from sartor_core.imaging.preprocessing import Shape
from sartor_core.inference.answers import FLAGS, PROBABILITIES, Answers
from sartor_core.inference.session import INPUT
from sartor_core.limits import MAX_FILES_PER_REQUEST, MAX_IMAGES_PER_REQUEST, MAX_RANKED_CLASSES
from sartor_core.model.card import Card
from sartor_core.protocol.wire import Buffer
from sartor_core.text import quoted
from sartor_server.calls.call import Call
from sartor_server.engine.engine import Engine
from sartor_server.models.routing import Listing
from sartor_server.models.served_model import ServedModel

_PLATFORM = "onnxruntime_onnx"
CLASSIFICATION = "classification"  # Triton's extension, and the parameter that asks for it
_DATATYPES = {"f": "FP32", "b": "BOOL", "i": "INT32", "O": "BYTES"}
_DECISIONS = {"label": "BYTES", "label_id": "INT32"}  # outputs


class Tensor(NamedTuple):
    name: str
    datatype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """Of an output, in bytes."""
        return math.prod(self.shape) * (4 if self.datatype == "FP32" else 1)


def server_metadata() -> dict[str, Any]:
    from importlib.metadata import version

    extensions = ["binary_tensor_data", CLASSIFICATION, "model_configuration"]
    return {"name": "sartor", "version": version("sartor"), "extensions": extensions}


def model_metadata(listing: Listing, model: ServedModel) -> dict[str, Any]:
    return {
        "name": model.name,
        "versions": list(map(str, listing.versions(model.name))),
        "platform": _PLATFORM,
        "inputs": [{"name": INPUT, "datatype": "UINT8", "shape": [-1, *model.card.shape]}],
        "outputs": [tensor._asdict() for tensor in _offered(model.card)],
    }


def model_config(model: ServedModel) -> dict[str, Any]:
    layout = "FORMAT_NHWC" if model.card.channels > 1 else "FORMAT_NONE"
    return {
        "name": model.name,
        "platform": _PLATFORM,
        "max_batch_size": MAX_IMAGES_PER_REQUEST,
        "input": [
            {
                "name": INPUT,
                "data_type": "TYPE_UINT8",
                "format": layout,
                "dims": list(model.card.shape),
            }
        ],
        "output": [
            {
                "name": name,
                "data_type": f"TYPE_{datatype}".replace("BYTES", "STRING"),
                "dims": list(shape[1:]),
            }
            for name, datatype, shape in _offered(model.card)
        ],
    }


def _offered(card: Card) -> list[Tensor]:
    names = [PROBABILITIES, *card.flags, *(_DECISIONS if card.rule else ())]
    return described(names, (-1, len(card.labels)))


def described(names: Iterable[str], shape: tuple[int, ...]) -> list[Tensor]:
    """Those outputs, for probabilities of this shape."""
    return [
        Tensor(name, "FP32", shape)
        if name == PROBABILITIES
        else Tensor(name, _DECISIONS.get(name, "BOOL"), shape[:1])
        for name in names
    ]


def outputs(
    answers: Answers, card: Card, wanted: Collection[str], class_count: int
) -> tuple[dict[str, NDArray[Any]], bool]:
    """Those that were named, in that order, or else all. Also whether their sizes are fixed, so
    that the rest of the answer can come from a cache."""
    offered: dict[str, NDArray[Any]] = {PROBABILITIES: answers.probabilities}
    if answers.extras:
        offered |= answers.flags
    if class_count:
        offered[PROBABILITIES] = _classified(answers, card.labels, class_count)
    if has_labels := card.rule or not _DECISIONS.keys().isdisjoint(wanted):
        offered["label"] = np.array(card.labels, object)[answers.label_ids]
        offered["label_id"] = answers.label_ids
    try:
        chosen = {name: offered[name] for name in wanted} if wanted else offered
    except KeyError as name:
        raise BadInput(f"this model does not have the output {name}") from None
    return chosen, not (class_count or has_labels)


def _classified(answers: Answers, labels: list[str], count: int) -> NDArray[np.object_]:
    """[N, count]: the likeliest classes as Triton writes them, such as "0.912345:9:Ankle boot"."""
    if len(answers) * min(count, len(labels)) > MAX_RANKED_CLASSES:
        raise TooLarge(
            f"an answer lists at most {MAX_RANKED_CLASSES:,} classes; send fewer images, or ask "
            "for fewer classes"
        )
    best = answers.ranked(count)
    scores = np.take_along_axis(answers.probabilities, best, 1)
    pairs = zip(scores.ravel().tolist(), best.ravel().tolist(), strict=True)
    texts = [f"{score:f}:{at}:{labels[at]}" for score, at in pairs]
    return np.array(texts, object).reshape(best.shape)


def tensor_of(name: str, values: NDArray[Any]) -> Tensor:
    return Tensor(name, _DATATYPES[values.dtype.kind], values.shape)


def raw(values: NDArray[Any]) -> bytes:
    if values.dtype != object:
        return values.tobytes()
    texts = map(str.encode, values.flat)
    return b"".join(len(text).to_bytes(4, "little") + text for text in texts)


def version_number(text: str) -> int:
    if text and not (text.isdecimal() and len(text) < 20 and int(text)):
        raise ModelNotFound(f"there is no version {quoted(text)}; versions count from 1")
    return int(text or 0)


def input_problem(count: int, tensor: Tensor) -> str | None:
    if count != 1:
        return f"the request has {count} inputs"
    name, datatype, shape = tensor
    are_pixels = datatype == "UINT8" and len(shape) in (3, 4)
    are_files = datatype == "BYTES" and len(shape) > 0 and list(shape[1:]) in ([], [1])
    if name != INPUT or not (are_pixels or are_files):
        return f"the input is {quoted(name)}, {quoted(datatype)} {quoted(list(shape))}"
    return None


def wrong_input(problem: str, shape: Shape) -> BadInput:
    return BadInput(
        f"{problem}; send one input '{INPUT}', as UINT8 [N, {', '.join(map(str, shape))}] with "
        "values 0–255, or as BYTES [N] of image files"
    )


def check_output(name: str, parameters: Collection[str], class_count: object) -> None:
    if name not in (PROBABILITIES, *FLAGS, *_DECISIONS):
        raise BadInput(f"there is no output {quoted(name)}; ask for '{PROBABILITIES}'")
    if "shared_memory_region" in parameters:
        raise BadInput(f"shared memory is not supported; ask for plain '{PROBABILITIES}'")
    is_count = type(class_count) is int and class_count > 0
    if CLASSIFICATION in parameters and not (is_count and name == PROBABILITIES):
        raise BadInput(f"{CLASSIFICATION} is a number of classes, from 1, for '{PROBABILITIES}'")


def _split_elements(raw: Buffer) -> list[Buffer]:
    """In a raw BYTES tensor, each element follows its length in four little-endian bytes."""
    rest, elements = memoryview(raw), list[Buffer]()
    while rest:
        end = 4 + int.from_bytes(rest[:4], "little")
        if end > len(rest):
            raise BadInput("a BYTES element runs past the end; put a 4-byte length before each")
        if len(elements) == MAX_FILES_PER_REQUEST:
            raise TooLarge(f"the batch has more than {MAX_FILES_PER_REQUEST} files; split it")
        elements.append(rest[4:end])
        rest = rest[end:]
    return elements


def infer(
    engine: Engine, call: Call, tensor: Tensor, data: Buffer | list[Buffer]
) -> Awaitable[Answers]:
    """`data` is raw, or a list of files."""
    if isinstance(data, list):
        return _infer_files(engine, call, tensor, data)
    if tensor.datatype == "BYTES":
        return _infer_files(engine, call, tensor, _split_elements(data))
    return engine.classify_pixels(call, data, tensor.shape)


async def _infer_files(engine: Engine, call: Call, tensor: Tensor, files: list[Buffer]) -> Answers:
    """A tensor has no room for one file's error, so that fails them all."""
    if len(files) != tensor.shape[0]:
        raise BadInput(f"the shape says {tensor.shape[0]} files, but {len(files)} came")
    answers = await engine.classify_files(call, files)
    for index, error in answers.failures.items():
        raise type(error)(f"file {index}: {error}")
    return answers
