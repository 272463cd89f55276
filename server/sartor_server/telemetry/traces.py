"""An OpenTelemetry span for each call, if the standard variables ask for that."""

import logging
import os
import threading
import time
from importlib import import_module
from typing import Any

from sartor_server.calls.call import Call
from sartor_server.telemetry.request_log import SERVERS_FAULTS

log = logging.getLogger(__name__)

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_POLLED = ("metrics", "v2/health")  # routes whose spans would only be noise
_LAST_EXPORT = 1.5  # seconds


class Tracer:
    def __init__(self, exporter: str) -> None:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider, export

        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "sartor"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(export.BatchSpanProcessor(_exporter(exporter)))
        self._tracer = self._provider.get_tracer("sartor")

    def write(self, call: Call) -> None:
        """The span is made after the call, so the call's own path knows nothing of it."""
        from opentelemetry import propagate, trace

        if call.route.name in _POLLED:
            return
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in call.metadata.items()
        }
        ended = time.time_ns()
        span = self._tracer.start_span(
            call.route.name,
            propagate.extract(headers),
            trace.SpanKind.SERVER,
            start_time=ended - int(call.seconds * 1e9),
        )
        if span.is_recording():
            span.set_attributes({f"sartor.{name}": value for name, value in call.facts().items()})
            if call.status in SERVERS_FAULTS:
                span.set_status(trace.StatusCode.ERROR, call.reason)
        span.end(ended)

    def close(self) -> None:
        """A collector that is down must not hold up the stop."""
        sending = threading.Thread(target=self._provider.shutdown, daemon=True)
        sending.start()
        sending.join(_LAST_EXPORT)


def _exporter(kind: str) -> Any:
    if kind == "console":
        return import_module("opentelemetry.sdk.trace.export").ConsoleSpanExporter()
    protocol = next(filter(None, map(os.getenv, _PROTOCOLS)), "http/protobuf")
    family = "grpc" if protocol == "grpc" else "http"
    module = import_module(f"opentelemetry.exporter.otlp.proto.{family}.trace_exporter")
    return module.OTLPSpanExporter()


def configured_tracer() -> Tracer | None:
    default = "otlp" if any(map(os.getenv, _ENDPOINTS)) else "none"
    exporter = os.getenv("OTEL_TRACES_EXPORTER") or default
    if exporter == "none" or os.getenv("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    # Clusters set these variables for every pod, so neither of these faults stops the server.
    if exporter not in ("otlp", "console"):
        log.warning("No traces: OTEL_TRACES_EXPORTER must be otlp, console or none")
        return None
    try:
        return Tracer(exporter)
    except ImportError:
        log.warning("No traces: install Sartor with its `otel` extra")
        return None
