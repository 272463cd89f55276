"""Keeps `labels.csv` whole on disk: it is replaced at once, or not at all."""

import csv
import io
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sartor_core import files
from sartor_core.datasets.finding import confirmed
from sartor_core.datasets.finding.columns import class_key, several_labels
from sartor_core.datasets.finding.resolving import Resolver
from sartor_core.datasets.finding.survey import Survey
from sartor_core.datasets.given import reading
from sartor_core.errors import BadInput
from sartor_core.text import cell, listed

SET_ASIDE = ""
Changes = Mapping[int, str | None]  # None takes a photo's row away


class Outdated(BadInput):
    """Someone else has changed the labels since they were shown."""


class LabelFile:
    def __init__(self, path: Path, found: Survey, photos: list[Path], spellings: list[str]) -> None:
        self.path, self._resolver = path, cache(lambda: Resolver(found))
        self._positions = {file: at for at, file in enumerate(photos)}
        self._names = [Path(os.path.relpath(file, path.parent)).as_posix() for file in photos]
        self._spellings = {class_key(name): name for name in reversed(spellings)} | {"": SET_ASIDE}
        self.labels: dict[int, str] = {}
        self._other_rows: list[list[str]] = []  # whose photos are not here now
        self._stamp: object = None
        self.refresh()

    def refresh(self) -> bool:
        """Reads the file if another program has changed it, and returns whether one had."""
        if (stamp := self._stamp_now()) == self._stamp:
            return False
        with reading(str(self.path)):
            self.labels, self._other_rows = self._read() if stamp else ({}, [])
        self._stamp = stamp
        return True

    def save(self, changes: Changes) -> None:
        labels = {
            at: label for at, label in {**self.labels, **changes}.items() if label is not None
        }
        rows = [*self._other_rows, *([self._names[at], label] for at, label in labels.items())]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [confirmed.HEADER, *(map(cell, row) for row in rows)]
        )
        with files.locked(self.path.parent):
            if self._stamp_now() != self._stamp:
                raise Outdated(f"another program has just changed {self.path}")
            files.write(self.path, text.getvalue().encode())
            self.labels, self._stamp = labels, self._stamp_now()

    def _stamp_now(self) -> object:
        status = self.path.stat() if self.path.exists() else None
        return status and status.st_size and (status.st_ino, status.st_size, status.st_mtime_ns)

    def _read(self) -> tuple[dict[int, str], list[list[str]]]:
        if not (table := confirmed.table_at(self.path)):
            raise BadInput(
                f"{self.path} has columns besides path,label; remove them or choose another --out"
            )
        labels, other_rows = dict[int, str](), []
        by_name = {name: at for at, name in enumerate(self._names)}
        for name, written in table.rows:
            label = self._spellings.setdefault(class_key(written), written)
            if (at := by_name[name] if name in by_name else self._photo_for(name)) is None:
                other_rows.append([name, written])
            elif labels.setdefault(at, label) != label:
                raise several_labels(table, name, listed([labels[at], label], 200))
        return labels, other_rows

    def _photo_for(self, name: str) -> int | None:
        """As `train` finds a name that someone wrote another way."""
        file: Path | None = Path(os.path.normpath(self.path.parent / name))
        if not (file and os.path.exists(file)):  # noqa: PTH110 (it never raises)
            file = self._resolver().find(name, self.path, None, [])
        return self._positions.get(file) if file else None
