"""An OpenTelemetry span for each call, if the standard variables ask for that."""

import logging
import os
import random
import re
import threading
import time
from collections.abc import Collection, Mapping
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from grpc import StatusCode

from sartor_core.protocol.statuses import number_of
from sartor_server.calls.call import Call
from sartor_server.telemetry.request_log import SERVERS_FAULTS

log = logging.getLogger(__name__)

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_FAMILIES = {"grpc": "grpc", "http/protobuf": "http"}
_POLLED = ("metrics", "v2/health")  # routes whose spans would only be noise
_RATIO = re.compile(r"(?:ParentBased\{root:)?TraceIdRatioBased\{([^}]+)")
_LAST_EXPORT = 1.5  # seconds


class Tracer:
    def __init__(self, exporters: list[str]) -> None:
        from opentelemetry import propagate
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider, export, id_generator, sampling

        class SampledIds(id_generator.RandomIdGenerator):
            """The ratio sampler goes by an id's low bits, and `may_sample` has drawn already."""

            def generate_trace_id(_) -> int:
                bound = sampling.TraceIdRatioBased.get_bound_for_rate(self._rate)
                return random.getrandbits(64) << 64 | random.randrange(max(1, bound))

        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "sartor"}))
        self._provider = TracerProvider(
            resource=resource, shutdown_on_exit=False, id_generator=SampledIds()
        )
        sampler = self._provider.sampler.get_description()
        ratio = _RATIO.match(sampler)
        self._rate = float(ratio[1]) if ratio else 1.0
        self._follows_parent = sampler.startswith("ParentBased")
        fields = propagate.get_global_textmap().fields - {"traceparent", "tracestate", "baggage"}
        self._other_parents = [name.lower().encode() for name in fields]
        for kind in exporters:
            self._provider.add_span_processor(export.BatchSpanProcessor(_exporter(kind)))
        self._tracer = self._provider.get_tracer("sartor")
        self._has_failed = False

    def may_sample(self, headers: Mapping[bytes, bytes]) -> bool:
        """Asking the SDK costs as much as a small call, so the plain cases are settled here."""
        if self._other_parents and any(name in headers for name in self._other_parents):
            return True
        if parent := headers.get(b"traceparent"):
            return not (self._follows_parent and parent.endswith(b"-00"))
        return random.random() < self._rate

    def write(self, call: Call) -> None:
        """The span is made after the call, so the call's own path knows nothing of it."""
        if call.route.name in _POLLED:
            return
        try:
            self._write(call)
        except Exception as error:  # propagators and samplers are other people's plug-ins
            if not self._has_failed:
                log.warning("A call could not be traced: %r", error)
            self._has_failed = True

    def _write(self, call: Call) -> None:
        from opentelemetry import propagate, trace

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
            span.set_attributes(_standard_attributes(call))
            if call.status in SERVERS_FAULTS:
                span.set_status(trace.StatusCode.ERROR, call.failure and call.failure.message)
        span.end(ended)

    def close(self) -> None:
        """A collector that is down must not hold up the stop."""
        sending = threading.Thread(target=self._provider.shutdown, daemon=True)
        sending.start()
        sending.join(_LAST_EXPORT)


def _standard_attributes(call: Call) -> dict[str, Any]:
    """By OpenTelemetry's semantic conventions."""
    route, failure = call.route, None if call.failure is call.hidden_failure else call.failure
    if route.http_method:
        status = failure.status.http.value if failure else 200
        attributes = {"http.request.method": route.http_method, "http.response.status_code": status}
        return attributes | ({"http.route": route.path} if route.path else {})
    service, _, method = route.path[1:].partition("/")
    code = failure.status.grpc if failure else StatusCode["OK" if call.failure else call.status]
    names = {"rpc.system": "grpc", "rpc.service": service, "rpc.method": method}
    return names | {"rpc.grpc.status_code": number_of(code)}


def _exporter(kind: str) -> Any:
    if kind == "console":
        return import_module("opentelemetry.sdk.trace.export").ConsoleSpanExporter()
    chosen = (protocol for name in _PROTOCOLS for protocol in _known(name, _FAMILIES))
    family = _FAMILIES[next(chosen, "http/protobuf")]
    module = import_module(f"opentelemetry.exporter.otlp.proto.{family}.trace_exporter")
    return module.OTLPSpanExporter()


def _known(variable: str, known: Collection[str]) -> list[str]:
    """As OpenTelemetry has it: a list in any case, whose unknown entries only get a warning."""
    names = [name.strip() for name in os.getenv(variable, "").lower().split(",") if name.strip()]
    if unknown := [name for name in names if name not in known]:
        log.warning(
            "Ignoring %s in %s; there are %s", *map(", ".join, (unknown, [variable], known))
        )
    return [name for name in dict.fromkeys(names) if name in known]


def configured_tracer() -> Tracer | None:
    """Clusters set these variables for every pod, so no fault in them stops the server."""
    exporters = _known("OTEL_TRACES_EXPORTER", ["otlp", "console", "none"])
    if not os.getenv("OTEL_TRACES_EXPORTER", "").strip() and any(map(os.getenv, _ENDPOINTS)):
        exporters = ["otlp"]
    exporters = [kind for kind in exporters if kind != "none"]
    if not exporters or os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    installed = ["none", *sorted(entry_points(group="opentelemetry_propagator").names)]
    propagators = _known("OTEL_PROPAGATORS", installed) or ["tracecontext", "baggage"]
    os.environ["OTEL_PROPAGATORS"] = ",".join(propagators)  # the library refuses unknown ones
    try:
        return Tracer(exporters)
    except ImportError:
        log.warning("No traces: install Sartor with its `otel` extra")
    except Exception as error:
        log.warning("No traces: an OTEL_ variable cannot be used: %r", error)
    return None
