"""A log line for each request that failed or was slow, or for every one."""

import logging
import time

from sartor_server.calls.call import Call
from sartor_server.settings import Settings

log = logging.getLogger(__name__)

SERVERS_FAULTS = ("INTERNAL", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED")
MOST_LINES, PERIOD = 50, 10.0  # for each status, so that a flood of one hides no other


class RequestLog:
    def __init__(self, settings: Settings) -> None:
        self._logs_all, self._slow = settings.access_log, settings.slow_seconds
        self._lines: dict[str, int] = {}
        self._period_ends = 0.0

    def write(self, call: Call) -> None:
        is_slow = call.seconds > self._slow and not call.is_stream
        if not self._logs_all:
            if call.status == "OK" and not is_slow:
                return
            self.flush()
            self._lines[call.status] = lines = self._lines.get(call.status, 0) + 1
            if lines > MOST_LINES:
                return
        fields = {"route": call.route.name, "seconds": round(call.seconds, 6)} | call.facts()
        text = "Request {request_id}: {route} {status}".format(**fields)
        text += f" in {1000 * call.seconds:,.1f} ms"
        if "model" in fields:
            text += ", {model} version {version}".format(**fields)
        if call.failure:
            text += f": {call.failure.message}"
        level = logging.WARNING if is_slow or call.status in SERVERS_FAULTS else logging.INFO
        log.log(level, "%s", text, extra={"fields": fields})

    def flush(self) -> None:
        """When a period is over, say how many lines were left out of it."""
        if (now := time.monotonic()) < self._period_ends:
            return
        for status, lines in self._lines.items():
            if lines > MOST_LINES:
                kind = "were slow" if status == "OK" else f"ended with {status}"
                fields = {"status": status, "not_logged": lines - MOST_LINES}
                log.info("%d more requests %s", lines - MOST_LINES, kind, extra={"fields": fields})
        self._lines, self._period_ends = {}, now + PERIOD
