"""Counts, logs and traces the calls that have ended."""

from collections import defaultdict

from sartor_server import metrics
from sartor_server.calls.call import Call
from sartor_server.calls.failures import Failure
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Settings
from sartor_server.telemetry.request_log import RequestLog
from sartor_server.telemetry.traces import configured_tracer


class Reporter:
    def __init__(self, settings: Settings) -> None:
        self._log, self._tracer = RequestLog(settings), configured_tracer()
        self.watches = settings.access_log or bool(self._tracer)
        self._times_all = settings.access_log and self._log.has_fields
        # A call that went well and took no longer than this gets no line.
        self._least_seconds = -1 if settings.access_log else settings.slow_seconds
        # By route, status and model. Counting many at once costs a fraction of doing so singly.
        self._seconds = defaultdict[tuple[str, str, ServedModel | None], list[float]](list)

    def watch(self, call: Call) -> None:
        """Call this as a call begins, if it `watches`."""
        if self._tracer and self._tracer.may_sample(call.metadata):
            call.is_traced = call.is_timed = True
        elif self._times_all:
            call.is_timed = True

    def report(self, call: Call, status: str, failure: Failure | None, seconds: float) -> None:
        if not (route := call.route.name):
            return
        if not call.is_stream:
            self._seconds[route, status, getattr(call, "model", None)].append(seconds)
        elif status not in ("OK", "CANCELLED"):  # else its messages have been counted
            self._seconds[route, status, None].append(0)
        if status != "OK" or seconds > self._least_seconds or call.is_traced:
            call.status, call.failure, call.seconds = status, failure, seconds
            self._log.write(call)
            if call.is_traced and self._tracer:
                self._tracer.write(call)

    def flush(self) -> None:
        while self._seconds:
            (route, status, model), seconds = self._seconds.popitem()
            metrics.REQUESTS.add(len(seconds), route, status, of=model.slot if model else None)
            metrics.LATENCY.observe(seconds, route, of=model.slot if model else None)
        self._log.end_period()

    def close(self) -> None:
        self._log.flush()
        if self._tracer:
            self._tracer.close()
