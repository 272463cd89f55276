"""A log line for each request that failed or was slow, or for every one."""

import asyncio
import logging
import time

from sartor_server.calls.call import Call
from sartor_server.settings import Settings

log = logging.getLogger(__name__)

SERVERS_FAULTS = ("INTERNAL", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED")
MOST_LINES, PERIOD = 50, 10.0  # for each status, so that a flood of one hides no other
# A record costs more than a small request does, so lines that come within this time share one.
_GATHERING = 0.002  # seconds

Line = tuple[float, str, str, dict[str, object] | None]  # its time, level, text and fields


class RequestLog:
    def __init__(self, settings: Settings) -> None:
        self._logs_all, self._slow = settings.access_log, settings.slow_seconds
        self.has_fields = settings.log_format == "json"
        self._counts: dict[str, int] = {}
        self._period_ends = 0.0
        self._waiting: list[Line] = []

    def write(self, call: Call) -> None:
        status, seconds = call.status, call.seconds
        is_slow = seconds > self._slow and not call.is_stream
        if not self._logs_all:
            if status == "OK" and not is_slow:
                return
            self.end_period()
            self._counts[status] = count = self._counts.get(status, 0) + 1
            if count > MOST_LINES:
                return

        text = f"Request {call.id.decode()}: {call.route.name} {status} in {1000 * seconds:.1f} ms"
        if model := getattr(call, "model", None):
            text += f", {model.name} version {model.version}"
        if call.failure:
            text += f": {call.failure.message}"
        fields = None
        if self.has_fields:
            fields = {"route": call.route.name, "seconds": round(seconds, 6)} | call.facts()
        if not self._waiting:
            asyncio.get_running_loop().call_later(_GATHERING, self.flush)
        level = "WARNING" if is_slow or status in SERVERS_FAULTS else "INFO"
        self._waiting.append((time.time(), level, text, fields))

    def flush(self) -> None:
        if lines := self._waiting:
            self._waiting = []
            log.info("", extra={"lines": lines})

    def end_period(self) -> None:
        """When a period is over, say how many lines were left out of it."""
        if (now := time.monotonic()) < self._period_ends:
            return
        for status, count in self._counts.items():
            if count > MOST_LINES:
                kind = "were slow" if status == "OK" else f"ended with {status}"
                fields = {"status": status, "not_logged": count - MOST_LINES}
                log.info("%d more requests %s", count - MOST_LINES, kind, extra={"fields": fields})
        self._counts, self._period_ends = {}, now + PERIOD
