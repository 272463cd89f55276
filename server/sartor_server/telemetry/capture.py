"""Keeps the files that a model was unsure of, as a data set to label and train on."""

import hashlib
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from sartor_core.errors import BadInput
from sartor_core.files import locked, write
from sartor_core.limits import MIB
from sartor_core.scores import Scores
from sartor_core.wire import Buffer
from sartor_server.telemetry import metrics
from sartor_server.telemetry.metrics import Model

log = logging.getLogger(__name__)

_MOST_WAITING_BYTES, _MOST_WAITING_FILES = 16 * MIB, 256
_QUIET = 600  # seconds between complaints
_REST = 20  # times as long as a round of writing took


class Capture:
    """`offer` only copies. A thread writes, and what it cannot keep up with is dropped."""

    def __init__(self, folder: Path, below: float, max_bytes: int) -> None:
        self._folder, self._below, self._max_bytes = folder, below, max_bytes
        self._waiting: deque[tuple[Path, str, bytes]] = deque()
        self._offered_bytes = self._done_bytes = 0  # each is written by one thread
        self._has_work = threading.Event()
        self._writing = threading.Lock()
        self._quiet_until = 0.0
        threading.Thread(target=self._work, name="capture", daemon=True).start()

    def offer(
        self, model: Model, is_default: bool, files: Sequence[Buffer], scores: Scores
    ) -> None:
        label_ids, confidences = scores.best()
        unfamiliar = np.zeros(len(files), bool) if scores.unfamiliar is None else scores.unfamiliar
        wanted = np.flatnonzero((label_ids >= 0) & ((confidences < self._below) | unfamiliar))
        # `train` skips hidden folders, so the classes of two models never mix.
        root = self._folder if is_default else self._folder / f".{_as_name(model.name)}"
        for at in wanted.tolist():
            if (
                self._offered_bytes - self._done_bytes > _MOST_WAITING_BYTES
                or len(self._waiting) >= _MOST_WAITING_FILES
            ):
                metrics.CAPTURED.labels("dropped").inc()
                continue
            place = root / _as_name(model.card.labels[label_ids[at]])
            self._waiting.append(
                (place, "unfamiliar" if unfamiliar[at] else "doubtful", bytes(files[at]))
            )
            self._offered_bytes += len(files[at])
            self._has_work.set()

    def close(self) -> None:
        last = threading.Thread(target=self._write_waiting, daemon=True)
        last.start()
        last.join(1)

    def _work(self) -> None:
        while self._has_work.wait():
            self._has_work.clear()
            started = time.thread_time()
            self._write_waiting()
            time.sleep(_REST * (time.thread_time() - started))

    def _write_waiting(self) -> None:
        with self._writing:
            batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
            kept = 0
            try:
                for _ in self._written(batch):
                    kept += 1
            except (OSError, BadInput) as error:
                self._complain(str(error))
            metrics.CAPTURED.labels("kept").inc(kept)
            metrics.CAPTURED.labels("dropped").inc(len(batch) - kept)
            self._done_bytes += sum(len(content) for *_, content in batch)

    def _written(self, batch: list[tuple[Path, str, bytes]]) -> Iterator[Path]:
        if not batch:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder):  # workers take turns, so that together they keep to the limit
            present = list(_sizes(str(self._folder)))
            names = {name for name, _ in present}  # also of files that were moved to another class
            room = self._max_bytes - sum(size for _, size in present)
            for place, reason, content in batch:
                name = f"{reason}-{hashlib.sha256(content).hexdigest()[:24]}.{_suffix(content)}"
                if name in names:
                    continue
                if len(content) > room:
                    self._complain("the folder has reached --capture-mb")
                    continue
                write(place / name, content)
                names.add(name)
                room -= len(content)
                yield place / name

    def _complain(self, problem: str) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET
            log.warning("Files are not being captured: %s", problem)


def _as_name(label: str) -> str:
    """A folder's name. Data sets match it to the label without regard to punctuation."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", label)[:60] or "_"


def _suffix(content: bytes) -> str:
    from sartor_core.imaging.formats import opened

    with opened(content) as image:
        return {"JPEG": "jpg", "MPO": "jpg"}.get(image.format or "", str(image.format).lower())


def _sizes(folder: str) -> Iterator[tuple[str, int]]:
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):  # someone is sorting them
            if entry.is_dir(follow_symlinks=False):
                yield from _sizes(entry.path)
            else:
                yield entry.name, entry.stat().st_size
