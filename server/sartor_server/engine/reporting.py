"""Tells the log and the tracer about calls that have ended."""

from sartor_server.engine.call import Call
from sartor_server.settings import Settings
from sartor_server.telemetry.request_log import RequestLog
from sartor_server.telemetry.traces import configured_tracer


class Reporter:
    def __init__(self, settings: Settings) -> None:
        self.log, self._tracer = RequestLog(settings), configured_tracer()
        self.wants_all = settings.access_log or bool(self._tracer)
        # A call that went well and took no longer than this is of no interest.
        self.least_seconds = -1 if self.wants_all else settings.slow_seconds

    def report(self, call: Call, status: str, reason: str, seconds: float) -> None:
        if call.route.name:
            self.log.write(record := call.record(status, reason, seconds))
            if self._tracer:
                self._tracer.write(record)

    def close(self) -> None:
        if self._tracer:
            self._tracer.close()
