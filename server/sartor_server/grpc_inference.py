"""The Open Inference Protocol over gRPC, as an adapter over the engine."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from google.protobuf.message import DecodeError, Message

from sartor.inference import inference_pb2 as pb
from sartor_core import wire
from sartor_core.errors import BadInput, ModelNotFound
from sartor_core.runtime import OUTPUT
from sartor_core.statuses import Status
from sartor_server import inference
from sartor_server.engine import Engine
from sartor_server.grpc_calls import Calls, Find
from sartor_server.loading import Model

SERVICE = "inference.GRPCInferenceService"
_RAW_INPUT = pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER
_RAW_OUTPUT = pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER


def handlers(engine: Engine, calls: Calls, is_ready: Callable[[], bool]) -> dict[str, Any]:
    def model_in(message: bytes) -> Model:
        request = pb.ModelReadyRequest.FromString(message)  # the other two have the same fields
        return engine.catalog.find(request.name, inference.version_number(request.version))

    def model_ready(message: bytes) -> Message:
        with suppress(ModelNotFound):
            return pb.ModelReadyResponse(ready=is_ready() and bool(model_in(message)))
        return pb.ModelReadyResponse(ready=False)

    questions: dict[str, Callable[[bytes], Message]] = {
        "ModelReady": model_ready,
        "ServerMetadata": lambda _: pb.ServerMetadataResponse(**inference.server_metadata()),
        "ModelMetadata": lambda message: pb.ModelMetadataResponse(
            **inference.model_metadata(engine.catalog, model_in(message))
        ),
        "ModelConfig": lambda message: pb.ModelConfigResponse(
            config=pb.ModelConfigResponse.Config(**inference.model_config(model_in(message)))
        ),
    }
    return {name: calls.unary(name, partial(_ask, it)) for name, it in questions.items()} | {
        "ServerLive": calls.probe(lambda: pb.ServerLiveResponse(live=True)),
        "ServerReady": calls.probe(lambda: pb.ServerReadyResponse(ready=is_ready())),
        "ModelInfer": calls.unary("ModelInfer", partial(_infer, engine)),
        "ModelStreamInfer": calls.stream("ModelStreamInfer", partial(_stream, engine), _refuse),
    }


async def _ask(question: Callable[[bytes], Message], message: bytes, *_: object) -> bytes:
    return question(message).SerializeToString()


async def _infer(engine: Engine, message: bytes, find: Find, time_left: float | None) -> bytes:
    rest, large = wire.detach(message, [_RAW_INPUT])
    request = pb.ModelInferRequest.FromString(rest)
    raws: list[wire.Buffer] = [*large.values(), *request.raw_input_contents[:2]]
    model = find(request.model_name, inference.version_number(request.model_version), "")
    size = model.card.size
    inference.check_input_count(size, len(raws) if len(raws) > 1 else len(request.inputs))
    tensor = request.inputs[0]
    shape = tensor.shape[:9]
    inference.check_input(size, tensor.name, tensor.datatype, shape)
    for wanted in request.outputs:
        inference.check_output(wanted.name, wanted.parameters)

    data = _data(tensor, raws[0] if raws else None)
    probabilities = await inference.infer(engine, model, shape, data, time_left)

    head = _response_head(model.name, model.version, probabilities.shape)
    if raws:  # a client reads the form that it writes
        echo = wire.field(pb.ModelInferResponse.ID_FIELD_NUMBER, request.id.encode())
        return b"".join([head, *echo, *wire.field(_RAW_OUTPUT, wire.raw(probabilities))])
    response = pb.ModelInferResponse.FromString(head)
    response.id = request.id
    response.outputs[0].contents.fp32_contents.extend(probabilities.ravel().tolist())
    return response.SerializeToString()


@lru_cache(maxsize=256)
def _response_head(name: str, version: int, shape: tuple[int, ...]) -> bytes:
    response = pb.ModelInferResponse(model_name=name, model_version=str(version))
    response.outputs.add(name=OUTPUT, datatype="FP32", shape=shape)
    return response.SerializeToString()


def _data(
    tensor: pb.ModelInferRequest.InferInputTensor, raw: wire.Buffer | None
) -> wire.Buffer | list[wire.Buffer]:
    if tensor.datatype == "BYTES":
        return (
            list(tensor.contents.bytes_contents) if raw is None else inference.split_elements(raw)
        )
    try:
        return bytes(iter(tensor.contents.uint_contents)) if raw is None else raw
    except ValueError:
        raise BadInput("UINT8 values must lie within 0–255") from None


async def _stream(engine: Engine, message: bytes, find: Find, time_left: float | None) -> bytes:
    response = await _infer(engine, message, find, time_left)
    return b"".join(wire.field(pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER, response))


def _refuse(message: bytes, _status: Status, text: str) -> bytes:
    response = pb.ModelStreamInferResponse(error_message=text)
    with suppress(DecodeError):
        response.infer_response.id = pb.ModelInferRequest.FromString(message).id
    return response.SerializeToString()
