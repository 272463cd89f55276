"""Logs on standard error, for people or as JSON lines."""

import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from sartor_core.text import printable

# h2corn reports these as failures, but they only mean that a caller left before its answer.
_CALLER_LEFT = (b"connection writer was closed", b"stream channel was closed")


class _Readable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{_time(record)} {record.levelname:<7} {printable(record.message)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": _time(record), "level": record.levelname, "message": record.getMessage()}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "fields", {}))


def configure(log_format: str) -> None:
    # On a descriptor of its own, which `native_lines_filtered` leaves alone.
    handler = logging.StreamHandler(os.fdopen(os.dup(2), "w", 1, "utf-8", "backslashreplace"))
    handler.setFormatter(_Json() if log_format == "json" else _Readable())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sartor_server").setLevel(logging.INFO)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # its faults are callers'


@contextmanager
def native_lines_filtered() -> Iterator[None]:
    """h2corn writes to the descriptor itself, so that becomes a pipe, which a thread passes on."""
    real, (reading, writing) = os.dup(2), os.pipe()
    os.dup2(writing, 2)
    os.close(writing)

    def pass_on() -> None:
        for line in os.fdopen(reading, "rb"):
            if not any(remark in line for remark in _CALLER_LEFT):
                with suppress(OSError):
                    os.write(real, line)

    (passing := threading.Thread(target=pass_on, daemon=True)).start()
    try:
        yield
    finally:
        os.dup2(real, 2)
        passing.join(1)


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
