"""Logs on standard error, for people or as JSON lines."""

import json
import logging
import os
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache

from sartor_core.text import printable

# h2corn reports these as failures, but they only mean that a caller left before its answer.
_CALLER_LEFT = (b"connection writer was closed", b"stream channel was closed")


_ATOMIC = 4096  # bytes; a pipe may mix longer writes with another worker's


class _Handler(logging.Handler):
    """A record may bring many `lines`, each with its time, level, text and fields."""

    def __init__(self, is_json: bool) -> None:
        super().__init__()
        self._is_json = is_json
        self._descriptor = os.dup(2)  # which `native_lines_filtered` leaves alone

    def emit(self, record: logging.LogRecord) -> None:
        block = b""
        for seconds, level, text, fields in getattr(record, "lines", None) or [_line_of(record)]:
            time = _time(int(1000 * seconds))
            if self._is_json:
                line = json.dumps({"time": time, "level": level, "message": text, **fields})
            else:
                line = f"{time} {level:<7} {printable(text)}"
                line += f"\n{fields['traceback']}" if fields and "traceback" in fields else ""
            if len(block) + len(line) >= _ATOMIC:
                self._write(block)
                block = b""
            block += f"{line}\n".encode(errors="backslashreplace")
        self._write(block)

    def _write(self, block: bytes) -> None:
        with suppress(OSError):  # a log that cannot be written must not stop the server
            while block:
                block = block[os.write(self._descriptor, block) :]


def _line_of(record: logging.LogRecord) -> tuple[float, str, str, dict[str, object]]:
    fields = getattr(record, "fields", {})
    if record.exc_info:
        fields = {
            "traceback": "".join(traceback.format_exception(*record.exc_info)).rstrip(),
            **fields,
        }
    return record.created, record.levelname, record.getMessage(), fields


def configure(log_format: str) -> None:
    handler = _Handler(is_json=log_format == "json")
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


@lru_cache(maxsize=1)
def _time(milliseconds: int) -> str:
    moment = datetime.fromtimestamp(milliseconds // 1000, UTC)
    return moment.replace(microsecond=milliseconds % 1000 * 1000).isoformat("T", "milliseconds")
