"""A log line for each request that failed or was slow, or for every one."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

from sartor_server.settings import Settings
from sartor_server.telemetry.metrics import Model

log = logging.getLogger(__name__)

SERVERS_FAULTS = ("INTERNAL", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED")
MOST_LINES, PERIOD = 50, 10.0  # for each status, so that a flood of one hides no other


class Record(NamedTuple):
    """A request that has ended."""

    id: str
    route: str
    status: str
    reason: str
    seconds: float
    is_stream: bool
    model: Model | None
    images: int
    stages: dict[str, float]  # seconds of queue, decode and run
    metadata: Mapping[bytes, bytes]  # only for its trace context: the token is in there too


class RequestLog:
    def __init__(self, settings: Settings) -> None:
        self._logs_all, self._slow = settings.access_log, settings.slow_seconds
        self._lines: dict[str, int] = {}
        self._period_ends = 0.0

    def write(self, record: Record) -> None:
        is_slow = record.seconds > self._slow and not record.is_stream
        if not self._logs_all:
            if record.status == "OK" and not is_slow:
                return
            self.flush()
            self._lines[record.status] = lines = self._lines.get(record.status, 0) + 1
            if lines > MOST_LINES:
                return
        fields = {
            "request_id": record.id,
            "route": record.route,
            "status": record.status,
            "seconds": round(record.seconds, 6),
        } | {f"{stage}_seconds": round(it, 6) for stage, it in record.stages.items()}
        text = f"Request {record.id}: {record.route} {record.status}"
        text += f" in {1000 * record.seconds:,.1f} ms"
        if model := record.model:
            fields |= {"model": model.name, "version": model.version, "images": record.images}
            text += f", {model.name} version {model.version}"
        if record.reason:
            text += f": {record.reason}"
        level = logging.WARNING if is_slow or record.status in SERVERS_FAULTS else logging.INFO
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
