"""The file behind `--out`, which a job can go on with after any interruption.

The rows themselves say what is done, so there is no second file to fall out of step with them.
"""

import csv
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sartor_client.commands.batch.rows import Csv, JsonLines, Row, RowOptions
from sartor_client.results import ModelRef
from sartor_core.errors import BadInput
from sartor_core.files import lock


class Output:
    def __init__(
        self, path: Path, file: BinaryIO, form: Csv | JsonLines, todo: sqlite3.Connection
    ) -> None:
        self._path, self._file, self._form, self._todo = path, file, form, todo
        self.done = self.failed = 0  # of the rows that were there already

    def plan(self, names: Iterable[str]) -> None:
        """A file that is named twice gets one row."""
        self._todo.execute("CREATE TABLE todo (name BLOB, place BLOB UNIQUE, shown BLOB)")
        entries = ((_bytes(name), _place(name), _place(self._form.shown(name))) for name in names)
        self._todo.executemany("INSERT OR IGNORE INTO todo VALUES (?, ?, ?)", entries)

    def resume(self, model: ModelRef, wanted: RowOptions) -> None:
        """Strike the files that have rows off the plan. Nothing is changed unless all is well."""
        self._todo.execute("CREATE INDEX by_shown ON todo (shown)")
        strike = "DELETE FROM todo WHERE rowid = (SELECT min(rowid) FROM todo WHERE shown = ?)"
        end, struck = 0, 0
        for row, end in self._earlier_rows():  # noqa: B007
            if row:
                self._check(row, model, wanted)
                struck += self._todo.execute(strike, [_place(row["path"])]).rowcount
                self.done, self.failed = self.done + 1, self.failed + ("error" in row)
        if self.done and not struck:
            raise self._refusal(
                "none of its rows is for these files; run the job as before, in the same folder"
            )
        self._file.truncate(end)
        self._file.seek(max(0, end - 1))
        if self._file.read(1) != b"\n":
            self.write("\n" if end else self._form.header)

    def count(self) -> int:
        return int(self._todo.execute("SELECT count(*) FROM todo").fetchone()[0])

    def names(self) -> Iterator[str]:
        for [name] in self._todo.execute("SELECT name FROM todo ORDER BY rowid"):
            yield name.decode(errors="surrogatepass")

    def write(self, text: str) -> None:
        try:
            self._file.write(text.encode())
            self._file.flush()
        except OSError as error:
            raise BadInput(f"cannot write {self._path}: {error.strerror}") from error

    def _earlier_rows(self) -> Iterator[tuple[Row | None, int]]:
        """Each line's row, and where it ends. A torn last line is left out."""
        self._file.seek(end := 0)
        header = self._form.header
        for number, raw in enumerate(self._file, 1):
            end, is_last = end + len(raw), not raw.endswith(b"\n")
            line = raw.decode("utf-8-sig", "replace").rstrip("\r\n")  # as an editor may leave it
            row, start = self._parsed(line), header or '{"path"'
            if number == 1 and header and line.replace('"', "") == header.rstrip():
                yield None, end
            elif number == 1 and header and not (is_last and header.startswith(line)):
                raise self._refusal(
                    f"it has other columns than {header.rstrip()}. Give the same --top as before"
                )
            elif is_last and not (row and self._form.is_whole(row)):
                if number == 1 and not (start.startswith(line) or line.startswith(start)):
                    raise self._refusal("it is not the output of `sartor classify`")
            elif row or not line:
                yield row, end
            else:
                raise self._refusal(f"line {number:,} is not a row of `sartor classify`")

    def _parsed(self, line: str) -> Row | None:
        with suppress(ValueError, KeyError, TypeError, csv.Error):
            row = self._form.parse(line)
            has_outcome = "error" in row or float(row["confidence"])
            if isinstance(row["path"], str) and row["digest"] and has_outcome:
                return row
        return None

    def _check(self, row: Row, model: ModelRef, wanted: RowOptions) -> None:
        if row["digest"] != model.digest:
            raise self._refusal(
                f"its rows come from another model, {row.get('model')} version "
                f"{row.get('version')} with the digest {row['digest']:.12}, and this one has "
                f"{model.digest:.12}"
            )
        if "error" in row:
            return
        if row.get("uncertain") != wanted.is_uncertain(float(row["confidence"])):
            raise self._refusal("it was begun with another --min-confidence")
        if isinstance(self._form, JsonLines) and len(row.get("top", [row])) != wanted.top:
            raise self._refusal("it was begun with another --top")

    def _refusal(self, reason: str) -> BadInput:
        return BadInput(f"cannot resume {self._path}: {reason}")


@contextmanager
def opened(path: Path, form: Csv | JsonLines, may_resume: bool) -> Iterator[Output]:
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a+b"))
            # On SMB, a lock shuts out the holder's other descriptors too.
            lock(file.fileno(), wait=False)
        except BlockingIOError:
            raise BadInput(f"another job is writing {path}") from None
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror}") from error
        if path.stat().st_size and not may_resume:
            raise BadInput(f"{path} exists; give --resume to go on with it, or remove it")
        # Without a name, SQLite keeps little in memory, and the rest in a file that it deletes.
        todo = stack.enter_context(closing(sqlite3.connect("", check_same_thread=False)))
        yield Output(path, file, form, todo)


def _place(name: str) -> bytes:
    return _bytes(os.path.abspath(name))  # noqa: PTH100 (a link counts as a file of its own)


def _bytes(name: str) -> bytes:
    return name.encode(errors="surrogatepass")
