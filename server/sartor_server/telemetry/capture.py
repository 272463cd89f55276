"""Keeps the files that a model was unsure of, as a data set to label and train on."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sartor_core.errors import BadInput
from sartor_core.files import locked, write
from sartor_core.inference.answers import Answers
from sartor_core.limits import MAX_FILES_PER_REQUEST, MAX_MESSAGE_BYTES
from sartor_core.protocol.wire import Buffer
from sartor_server import metrics
from sartor_server.models.served_model import ServedModel
from sartor_server.telemetry.backlog import Backlog

log = logging.getLogger(__name__)

_QUIET = 600  # seconds between complaints


class _Doubt(NamedTuple):
    folder: Path
    reason: str
    content: bytes


class Capture(Backlog[_Doubt]):
    """`offer` only copies. A thread writes, and what it cannot keep up with is dropped."""

    def __init__(self, folder: Path, below: float, max_bytes: int) -> None:
        super().__init__(self._write_all, MAX_FILES_PER_REQUEST, MAX_MESSAGE_BYTES, rest=4)
        self._folder, self._below, self._max_bytes = folder, below, max_bytes
        self._quiet_until = 0.0

    def offer(
        self, model: ServedModel, is_default: bool, files: Sequence[Buffer], answers: Answers
    ) -> None:
        reasons = answers.flags | {"doubtful": answers.confidences < self._below}
        wanted = np.any(list(reasons.values()), axis=0) & (answers.label_ids >= 0)
        # `train` skips hidden folders, so the classes of two models never mix.
        root = self._folder if is_default else self._folder / f".{_as_name(model.name)}"
        for at in np.flatnonzero(wanted).tolist():
            if self.has_room:
                folder = root / _as_name(model.card.labels[answers.label_ids[at]])
                reason = next(name for name, applies in reasons.items() if applies[at])
                self.add(_Doubt(folder, reason, bytes(files[at])), len(files[at]))
            else:
                metrics.CAPTURED.add(1, "dropped")

    def _write_all(self, doubts: Iterator[_Doubt]) -> None:
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with locked(self._folder):  # workers take turns, so together they keep to the limit
                present = list(_sizes(str(self._folder)))
                self._names = {name for name, _ in present}  # also if moved to another class
                self._room = self._max_bytes - sum(size for _, size in present)
                for doubt in doubts:
                    metrics.CAPTURED.add(1, "kept" if self._write(*doubt) else "dropped")
        except OSError as error:
            self._complain(str(error))
            metrics.CAPTURED.add(sum(1 for _ in doubts), "dropped")

    def _write(self, folder: Path, reason: str, content: bytes) -> bool:
        name = f"{reason}-{hashlib.sha256(content).hexdigest()[:24]}.{_suffix(content)}"
        if name in self._names:
            return False
        try:
            if len(content) > self._room:
                raise BadInput("the folder has reached --capture-mb")
            write(folder / name, content, private=True)
        except BadInput as error:
            self._complain(str(error))
            return False
        self._names.add(name)
        self._room -= len(content)
        return True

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
