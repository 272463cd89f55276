"""inference.GRPCInferenceService."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from sartor.inference import inference_pb2 as pb
from sartor_core.errors import BadInput, ModelNotFound
from sartor_core.protocol import wire
from sartor_core.protocol.wire import Buffer
from sartor_server.calls.call import Call, Route
from sartor_server.calls.failures import Failure
from sartor_server.engine.engine import Engine
from sartor_server.models.discovery import Slot
from sartor_server.models.served_model import ServedModel
from sartor_server.protocols import envelopes, rpc
from sartor_server.protocols.open_inference import rules

SERVICE = "inference.GRPCInferenceService"
_Tensor, _Response = pb.ModelInferRequest.InferInputTensor, pb.ModelInferResponse
_INPUTS, _CONTENTS = pb.ModelInferRequest.INPUTS_FIELD_NUMBER, _Tensor.CONTENTS_FIELD_NUMBER
_RAW_INPUT = pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER
_Contents = pb.ModelInferResponse.InferOutputTensor.Contents
_RAW_OUTPUT = _Response.RAW_OUTPUT_CONTENTS_FIELD_NUMBER
_TYPED = {
    "FP32": _Contents.FP32_CONTENTS_FIELD_NUMBER,
    "BOOL": _Contents.BOOL_CONTENTS_FIELD_NUMBER,
}
_UINTS = pb.InferTensorContents.UINT_CONTENTS_FIELD_NUMBER
_FILES = pb.InferTensorContents.BYTES_CONTENTS_FIELD_NUMBER


class _Request(NamedTuple):
    id: str
    model_name: str
    version: int
    tensor: rules.Tensor
    problem: str | None  # with the tensor
    contents: Buffer  # its typed data, where that is not sent raw
    wanted: tuple[str, ...]  # outputs
    class_count: int  # to list in place of the probabilities


def _parse(message: Buffer) -> _Request:
    rest, bulk = envelopes.unpack(message, [_INPUTS])
    request, inputs = pb.ModelInferRequest.FromString(rest), bulk.get(_INPUTS, [])
    rest, bulk = envelopes.unpack(inputs[0] if inputs else b"", [_CONTENTS])
    described = _Tensor.FromString(rest)
    tensor = rules.Tensor(described.name, described.datatype, tuple(described.shape[:9]))
    further = max(len(request.inputs), len(request.raw_input_contents))
    class_count = 0
    if not (problem := rules.input_problem(len(inputs) + further, tensor)):
        for output in request.outputs:
            count = output.parameters.get(rules.CLASSIFICATION, pb.InferParameter()).int64_param
            rules.check_output(output.name, output.parameters, count)
            class_count = class_count or count
    wanted = tuple(dict.fromkeys(output.name for output in request.outputs))
    version = rules.version_number(request.model_version)
    contents = wire.joined(bulk.get(_CONTENTS, []))
    return _Request(
        request.id, request.model_name, version, tensor, problem, contents, wanted, class_count
    )


_read = envelopes.Parser(_RAW_INPUT, _parse).read


async def infer(engine: Engine, call: Call, message: Buffer) -> bytes:
    (request_id, name, version, tensor, problem, contents, wanted, count), raw = _read(message)
    model = await engine.choose(call, name, version)
    if problem:
        raise rules.wrong_input(problem, model.card.shape)
    data = raw if raw is not None else await _typed_data(engine, call, tensor, contents)

    answers = await rules.infer(engine, call, tensor, data)

    outputs, are_fixed = rules.outputs(answers, model.card, wanted, count)
    # Of the clients that send typed data, some read typed data and some raw.
    if raw is None or not are_fixed:
        return _built(model.slot, request_id, outputs, also_typed=raw is None)
    head, prefixes = _head(model.slot, answers.probabilities.shape, *outputs)
    if request_id:
        head += b"".join(wire.field(_Response.ID_FIELD_NUMBER, request_id.encode()))
    pieces: list[Any] = [head]
    for name, prefix in prefixes:
        pieces += prefix, outputs[name]
    return b"".join(pieces)


@envelopes.cached
def _head(slot: Slot, shape: tuple[int, ...], *names: str) -> tuple[bytes, list[tuple[str, bytes]]]:
    """An answer without its values, and what comes before those of each output."""
    response, prefixes = _Response(model_name=slot.name, model_version=str(slot.version)), []
    for tensor in rules.described(names, shape):
        response.outputs.add(**tensor._asdict())
        prefixes.append((tensor.name, wire.prefix(_RAW_OUTPUT, tensor.size)))
    return response.SerializeToString(), prefixes


def _built(
    slot: Slot, request_id: str, outputs: dict[str, NDArray[Any]], also_typed: bool
) -> bytes:
    response = _Response(model_name=slot.name, model_version=str(slot.version), id=request_id)
    for name, values in outputs.items():
        tensor = response.outputs.add(**rules.tensor_of(name, values)._asdict())
        response.raw_output_contents.append(rules.raw(values))
        if also_typed and tensor.datatype == "BYTES":
            tensor.contents.bytes_contents.extend(map(str.encode, values.flat))
        elif also_typed and tensor.datatype == "INT32":
            tensor.contents.int_contents.extend(values.tolist())
        elif also_typed:
            field = wire.array_field(_TYPED[tensor.datatype], values)
            tensor.contents.MergeFromString(b"".join(field))
    return response.SerializeToString()


async def _typed_data(
    engine: Engine, call: Call, tensor: rules.Tensor, typed: Buffer
) -> Buffer | list[Buffer]:
    rest, bulk = envelopes.unpack(typed, [_UINTS, _FILES])
    contents = pb.InferTensorContents.FromString(rest)
    if tensor.datatype == "BYTES":
        return [*bulk.get(_FILES, ()), *contents.bytes_contents]
    if contents.uint_contents:  # a field for each value, which protobuf also allows
        whole = pb.InferTensorContents.FromString(bytes(typed)).uint_contents
        return _bytes_of(whole)
    return await engine.parse(call, _unpacked, wire.joined(bulk.get(_UINTS, [])), peak=3, kept=1)


def _bytes_of(values: Sequence[int]) -> bytes:
    try:
        return bytes(iter(values))
    except ValueError:
        raise _out_of_range() from None


def _unpacked(varints: Buffer) -> Buffer:
    """As a varint, 0–127 is one byte, and 128–255 is that same byte followed by a 1."""
    digits = np.frombuffer(varints, np.uint8)
    is_second = np.concatenate([[False], digits > 127])
    if is_second[-1] or (digits[is_second[:-1]] != 1).any():
        raise _out_of_range()
    return memoryview(digits[~is_second[:-1]])


def _out_of_range() -> BadInput:
    return BadInput("UINT8 values must lie within 0–255")


async def infer_on_stream(engine: Engine, call: Call, message: Buffer) -> bytes:
    response = await infer(engine, call, message)
    return b"".join(wire.field(pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER, response))


def _refuse(message: Buffer, failure: Failure) -> bytes:
    response = pb.ModelStreamInferResponse(error_message=failure.message)
    with suppress(DecodeError, BadInput):
        rest, _ = envelopes.unpack(message, [_INPUTS, _RAW_INPUT])
        response.infer_response.id = pb.ModelInferRequest.FromString(rest).id
    return response.SerializeToString()


async def server_live(_engine: Engine, _call: Call, _message: Buffer) -> bytes:
    return pb.ServerLiveResponse(live=True).SerializeToString()


async def server_ready(engine: Engine, _call: Call, _message: Buffer) -> bytes:
    return pb.ServerReadyResponse(ready=engine.is_ready).SerializeToString()


async def server_metadata(_engine: Engine, _call: Call, _message: Buffer) -> bytes:
    return pb.ServerMetadataResponse(**rules.server_metadata()).SerializeToString()


async def model_ready(engine: Engine, _call: Call, message: Buffer) -> bytes:
    ready = False
    with suppress(ModelNotFound):
        ready = engine.is_ready and bool(await _model_in(engine, message))
    return pb.ModelReadyResponse(ready=ready).SerializeToString()


async def model_metadata(engine: Engine, _call: Call, message: Buffer) -> bytes:
    metadata = rules.model_metadata(engine.listing, await _model_in(engine, message))
    return pb.ModelMetadataResponse(**metadata).SerializeToString()


async def model_config(engine: Engine, _call: Call, message: Buffer) -> bytes:
    config = pb.ModelConfigResponse.Config(**rules.model_config(await _model_in(engine, message)))
    return pb.ModelConfigResponse(config=config).SerializeToString()


async def _model_in(engine: Engine, message: Buffer) -> ServedModel:
    request = pb.ModelReadyRequest.FromString(bytes(message))  # all three have the same fields
    return await engine.find(request.name, rules.version_number(request.version))


METHODS = rpc.service(
    SERVICE,
    ModelInfer=rpc.Unary(Route("ModelInfer"), infer),
    ModelStreamInfer=rpc.BidiStream(Route("ModelStreamInfer"), infer_on_stream, _refuse),
    ServerLive=rpc.Unary(rpc.PROBE, server_live),
    ServerReady=rpc.Unary(rpc.PROBE, server_ready),
    ServerMetadata=rpc.Unary(Route("ServerMetadata"), server_metadata),
    ModelReady=rpc.Unary(Route("ModelReady"), model_ready),
    ModelMetadata=rpc.Unary(Route("ModelMetadata"), model_metadata),
    ModelConfig=rpc.Unary(Route("ModelConfig"), model_config),
)
