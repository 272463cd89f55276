"""The Open Inference Protocol's rules, which its gRPC and REST forms share."""

from collections.abc import Iterable, Sequence
from typing import Any

from sartor_core.arrays import Floats
from sartor_core.errors import BadInput, ModelNotFound, TooLarge
from sartor_core.limits import MAX_FILES_PER_REQUEST, MAX_IMAGES_PER_REQUEST
from sartor_core.runtime import INPUT, OUTPUT
from sartor_core.text import quoted
from sartor_core.wire import Buffer
from sartor_server.catalog import Catalog
from sartor_server.engine import Engine
from sartor_server.loading import Model

_PLATFORM = "onnxruntime_onnx"
_UNSUPPORTED = {"classification", "shared_memory_region"}


def server_metadata() -> dict[str, Any]:
    from importlib.metadata import version

    extensions = ["binary_tensor_data", "model_configuration"]
    return {"name": "sartor", "version": version("sartor"), "extensions": extensions}


def model_metadata(catalog: Catalog, model: Model) -> dict[str, Any]:
    return {
        "name": model.name,
        "versions": [str(other.version) for other in catalog if other.name == model.name],
        "platform": _PLATFORM,
        "inputs": [{"name": INPUT, "datatype": "UINT8", "shape": [-1, *model.card.size]}],
        "outputs": [{"name": OUTPUT, "datatype": "FP32", "shape": [-1, len(model.card.labels)]}],
    }


def model_config(model: Model) -> dict[str, Any]:
    return {
        "name": model.name,
        "platform": _PLATFORM,
        "max_batch_size": MAX_IMAGES_PER_REQUEST,
        "input": [{"name": INPUT, "data_type": "TYPE_UINT8", "dims": list(model.card.size)}],
        "output": [{"name": OUTPUT, "data_type": "TYPE_FP32", "dims": [len(model.card.labels)]}],
    }


def version_number(text: str) -> int:
    if text and not (text.isdecimal() and len(text) < 20 and int(text)):
        raise ModelNotFound(f"there is no version {quoted(text)}; versions count from 1")
    return int(text or 0)


def check_input_count(size: tuple[int, int], count: int) -> None:
    if count != 1:
        raise BadInput(f"the request has {count} inputs; {_advice(*size)}")


def check_input(size: tuple[int, int], name: str, datatype: str, shape: Sequence[int]) -> None:
    pixels = datatype == "UINT8" and len(shape) == 3
    files = datatype == "BYTES" and len(shape) > 0 and list(shape[1:]) in ([], [1])
    if name != INPUT or not (pixels or files):
        raise BadInput(
            f"the input is {quoted(name)}, {quoted(datatype)} {quoted(list(shape))}; "
            f"{_advice(*size)}"
        )


def check_output(name: str, parameters: Iterable[str]) -> None:
    if name != OUTPUT:
        raise BadInput(f"there is no output {quoted(name)}; the only one is '{OUTPUT}'")
    if unsupported := _UNSUPPORTED.intersection(parameters):
        raise BadInput(f"{min(unsupported)} is not supported; ask for plain '{OUTPUT}'")


def split_elements(raw: Buffer) -> list[Buffer]:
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


async def infer(
    engine: Engine,
    model: Model,
    shape: Sequence[int],
    data: Buffer | list[Buffer],
    time_left: float | None = None,
) -> Floats:
    """`data` is pixels or a list of files. A tensor has no room for one file's error."""
    if not isinstance(data, list):
        return (await engine.classify_pixels(model, data, shape, time_left)).scores.probabilities
    if len(data) != shape[0]:
        raise BadInput(f"the shape says {shape[0]} files, but {len(data)} came")
    answer = await engine.classify_files(model, data, time_left)
    for index, error in answer.failures.items():
        raise type(error)(f"file {index}: {error}")
    return answer.scores.probabilities


def _advice(height: int, width: int) -> str:
    return (
        f"send one input '{INPUT}', as UINT8 [N, {height}, {width}] with values 0–255, "
        "or as BYTES [N] of image files"
    )
