"""Standard gRPC health, the two HTTP probes, and the metrics page."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from sartor_core.errors import ModelNotFound, Unavailable
from sartor_core.protocol.wire import Buffer, field
from sartor_core.text import quoted
from sartor_server import metrics
from sartor_server.calls.call import Call, Route
from sartor_server.engine.engine import Engine
from sartor_server.protocols import classifier, rpc
from sartor_server.protocols.http import Endpoint, Request, Response, json_response
from sartor_server.protocols.open_inference import grpc as open_inference

SERVICE = "grpc.health.v1.Health"
_LIVENESS = "liveness"  # for Kubernetes; it serves even without a model
_KNOWN = ["", classifier.SERVICE, open_inference.SERVICE, _LIVENESS]
_WATCH_INTERVAL = 0.1  # seconds
_PROMETHEUS_TEXT = [(b"content-type", b"text/plain; version=0.0.4; charset=utf-8")]


async def check(engine: Engine, _call: Call, message: Buffer) -> bytes:
    name = HealthCheckRequest.FromString(bytes(message)).service
    if name not in _KNOWN:
        raise ModelNotFound(f"there is no service {quoted(name)}")
    return _status(engine, name)


async def watch(engine: Engine, message: Buffer) -> AsyncIterator[bytes]:
    name, told = HealthCheckRequest.FromString(bytes(message)).service, None
    while True:
        if (status := _status(engine, name)) != told:
            yield (told := status)
        if engine.is_stopping:
            raise Unavailable("the server is stopping")
        await asyncio.sleep(_WATCH_INTERVAL)


async def list_all(engine: Engine, _call: Call, _message: Buffer) -> bytes:
    """A map from names to statuses, for which grpcio's stubs have no message yet."""
    entries = ((*field(1, name.encode()), *field(2, _status(engine, name))) for name in _KNOWN)
    return b"".join(piece for entry in entries for piece in field(1, b"".join(entry)))


def _status(engine: Engine, name: str) -> bytes:
    known = "SERVING" if engine.is_ready or name == _LIVENESS else "NOT_SERVING"
    status = known if name in _KNOWN else "SERVICE_UNKNOWN"
    return HealthCheckResponse(status=status).SerializeToString()


async def live(_engine: Engine, _call: Call, _request: Request) -> Response:
    """Ask whether the server is running."""
    return json_response({"live": True})


async def ready(engine: Engine, _call: Call, _request: Request) -> Response:
    """Ask whether it has a model and is not stopping."""
    status = HTTPStatus.OK if engine.is_ready else HTTPStatus.SERVICE_UNAVAILABLE
    return json_response({"ready": engine.is_ready}, status)


async def scrape(engine: Engine, _call: Call, _request: Request) -> Response:
    """Read the metrics, in the text format of Prometheus."""
    engine.flush_metrics()
    return Response(_PROMETHEUS_TEXT, await asyncio.to_thread(metrics.exposition))


METHODS = rpc.service(
    SERVICE,
    Check=rpc.Unary(rpc.PROBE, check),
    List=rpc.Unary(rpc.PROBE, list_all),
    Watch=rpc.ServerStream(rpc.PROBE, watch),
)

_HTTP_PROBE = Route("v2/health", needs_token=False, can_be_refused=False)
ENDPOINTS = [
    Endpoint(_HTTP_PROBE, "GET", "/v2/health/live", live, query=None),
    Endpoint(_HTTP_PROBE, "GET", "/v2/health/ready", ready, query=None),
    Endpoint(Route("metrics", can_be_refused=False), "GET", "/metrics", scrape, query=None),
]
