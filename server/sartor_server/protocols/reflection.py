"""gRPC reflection, by which tools such as grpcurl learn the services. v1 is v1alpha renamed."""

from functools import cache
from types import ModuleType

from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from sartor.inference import inference_pb2
from sartor.v1 import classifier_pb2
from sartor_core.protocol.statuses import number_of
from sartor_core.protocol.wire import Buffer
from sartor_server.calls.call import Call, Route
from sartor_server.calls.failures import Failure
from sartor_server.engine.engine import Engine
from sartor_server.protocols import rpc

_LIST_MESSAGES = """
message_type { name: "HealthListRequest" }
message_type {
  name: "HealthListResponse"
  field { name: "statuses" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE
          type_name: ".grpc.health.v1.HealthListResponse.StatusesEntry" }
  nested_type {
    name: "StatusesEntry"
    field { name: "key" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
    field { name: "value" number: 2 label: LABEL_OPTIONAL type: TYPE_MESSAGE
            type_name: ".grpc.health.v1.HealthCheckResponse" }
    options { map_entry: true }
  }
}
"""


async def describe(_engine: Engine, _call: Call, message: Buffer) -> bytes:
    request = reflection_pb2.ServerReflectionRequest.FromString(bytes(message))
    [response] = _servicer().ServerReflectionInfo([request], None)  # type: ignore[arg-type]
    return bytes(response.SerializeToString())


def _refuse(_message: Buffer, failure: Failure) -> bytes:
    error = reflection_pb2.ErrorResponse(
        error_code=number_of(failure.status.grpc), error_message=failure.message
    )
    return reflection_pb2.ServerReflectionResponse(error_response=error).SerializeToString()


@cache
def _servicer() -> reflection.ReflectionServicer:
    """It has a pool of its own, in which the inference protocol can have its standard package."""
    files = [
        _file(classifier_pb2),
        _file(inference_pb2, "sartor.inference", "inference"),
        _with_list(_file(health_pb2)),
        _file(reflection_pb2),
        _file(reflection_pb2, "v1alpha", "v1"),
    ]
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    services = [f"{file.package}.{service.name}" for file in files for service in file.service]
    return reflection.ReflectionServicer(services, pool)


def _file(module: ModuleType, old: str = "", new: str = "") -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return text_format.Parse(str(file).replace(old, new), descriptor_pb2.FileDescriptorProto())


def _with_list(health: descriptor_pb2.FileDescriptorProto) -> descriptor_pb2.FileDescriptorProto:
    if all(method.name != "List" for method in health.service[0].method):
        text_format.Merge(_LIST_MESSAGES, health)
        health.service[0].method.add(
            name="List",
            input_type=".grpc.health.v1.HealthListRequest",
            output_type=".grpc.health.v1.HealthListResponse",
        )
    return health


METHODS: dict[str, rpc.Method] = {
    f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo": rpc.BidiStream(
        Route("Reflection"), describe, _refuse
    )
    for version in ("v1", "v1alpha")
}
