"""Assembles the gRPC server: its tuning, its services and reflection."""

from collections.abc import Callable

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from sartor.inference import inference_pb2
from sartor.v1 import classifier_pb2
from sartor_core.limits import MAX_MESSAGE_BYTES, MIB
from sartor_server import grpc_classifier, grpc_inference
from sartor_server.engine import Engine
from sartor_server.grpc_calls import Calls
from sartor_server.security import TokenInterceptor
from sartor_server.settings import Settings
from sartor_server.streams import Streams

SERVICES = [grpc_classifier.SERVICE, grpc_inference.SERVICE]
Health = health_pb2_grpc.HealthServicer


def main_server(
    settings: Settings,
    engine: Engine,
    streams: Streams,
    health: Health,
    is_ready: Callable[[], bool],
) -> grpc.aio.Server:
    server = grpc.aio.server(
        options=_options(settings),
        interceptors=[TokenInterceptor(settings.token)] if settings.token else None,
    )
    calls = Calls(engine, streams)
    for service, methods in {
        grpc_classifier.SERVICE: grpc_classifier.handlers(engine, calls),
        grpc_inference.SERVICE: grpc_inference.handlers(engine, calls, is_ready),
    }.items():
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    health_pb2_grpc.add_HealthServicer_to_server(health, server)
    listed = [*SERVICES, "grpc.health.v1.Health", reflection.SERVICE_NAME]
    reflection.enable_server_reflection(listed, server, _descriptors())
    return server


def probe_server(settings: Settings, health: Health) -> grpc.aio.Server:
    server = grpc.aio.server(options=[("grpc.so_reuseport", settings.workers > 1)])
    health_pb2_grpc.add_HealthServicer_to_server(health, server)
    return server


def _options(settings: Settings) -> list[tuple[str, int]]:
    return [
        # By default a second server would silently share the port.
        ("grpc.so_reuseport", settings.workers > 1),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        # With probing, each call's window grows until unread messages fill the memory.
        ("grpc.http2.bdp_probe", False),
        ("grpc.http2.lookahead_bytes", MIB // 2),
        ("grpc.http2.max_frame_size", 4 * MIB),
        ("grpc.max_connection_age_ms", int(settings.connection_age * 1000)),
        # Clients ping, to notice a frozen server.
        ("grpc.http2.min_ping_interval_without_data_ms", 1000),
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.enable_channelz", False),
    ]


def _descriptors() -> descriptor_pool.DescriptorPool:
    """A pool for reflection alone, in which the inference protocol has its standard package."""
    pool = descriptor_pool.DescriptorPool()
    for module in (classifier_pb2, inference_pb2, health_pb2, reflection_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        if module is inference_pb2:
            standard = str(file).replace("sartor.inference", "inference")
            file = text_format.Parse(standard, descriptor_pb2.FileDescriptorProto())
        pool.Add(file)
    return pool
