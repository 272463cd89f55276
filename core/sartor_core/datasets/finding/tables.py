"""Reads a table that lists image files: CSV, a plain list or JSON lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sartor_core.arrays import evenly_spaced
from sartor_core.datasets.finding.resolving import Resolver
from sartor_core.errors import BadInput
from sartor_core.files import is_named_as_image
from sartor_core.text import quoted

Row = list[str]

_DELIMITERS = [",", ";", "\t", "|", " "]
_FORMULA_GUARD = re.compile(r"^'(?=[-=+@])")  # which keeps a spreadsheet from running a cell
_PROBED = 200  # rows that settle the layout
_TRIED = 20  # names that are looked up in each column
_PIXEL_COLUMNS = 17  # from this many on, a table that has no suffixes holds pixels


class Table(NamedTuple):
    path: Path
    header: Row  # empty if there is none
    rows: list[Row]  # all as long
    files: int  # the column of names

    def column(self, at: int) -> list[str]:
        return [row[at] for row in self.rows]

    def title(self, at: int) -> str:
        return self.header[at] if self.header and self.header[at] else str(at + 1)

    def position(self, name: str, flag: str) -> int:
        """Of the column with this heading, or with this number counted from 1."""
        titles = list(map(self.title, range(len(self.rows[0]))))
        if name.lower() in (lower := [title.lower() for title in titles]):
            return lower.index(name.lower())
        if name.isdecimal() and 1 <= int(name) <= len(titles):
            return int(name) - 1
        raise BadInput(
            f"{flag}: {self.path} has no column {quoted(name)}, only {quoted(titles, 400)}"
        )


def holds_pixels(path: Path) -> bool:
    """Whether it is too wide to be a list of files, and names none."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        cells = max(
            (re.split(r'[,;\t|"]', line.strip()) for line in islice(file, 20)), key=len, default=[]
        )
    return sum(map(bool, cells)) >= _PIXEL_COLUMNS and not any(map(_has_suffix, cells))


def is_answers(path: Path) -> bool:
    """Whether it holds a model's answers, as `classify` and `evaluate` write them."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = file.readline(4096)
    return "confidence" in first and "unfamiliar" in first


def read(path: Path, resolver: Resolver) -> Table | None:
    """None if no column names the images."""
    if holds_pixels(path):
        return None
    delimiters = [""] if path.suffix.lower() == ".jsonl" else _DELIMITERS
    layouts = {}
    for delimiter in delimiters:
        with suppress(csv.Error, ValueError):
            rows = list(islice(_rows(path, delimiter, "ignore"), _PROBED))
            if found := _column_of_files(path, rows, resolver):
                layouts[delimiter] = found
    if not layouts:
        return None
    delimiter = max(layouts, key=lambda delimiter: layouts[delimiter][0])
    _, files, width = layouts[delimiter]
    rows = all_rows(path, delimiter)
    if delimiter != " ":
        width = max(map(len, rows))
    rows = [_fitted(row, width, files, delimiter) for row in rows]

    def is_data(row: Row) -> bool:
        return _has_suffix(row[files]) or bool(resolver.matches(row[files], path))

    start = next(at for at, row in enumerate(rows) if is_data(row))
    # Before that come titles, the header, and perhaps the rows of files that are missing.
    worded = [at for at in range(start) if re.fullmatch(r"\D*", rows[at][files])]
    header_at = max(worded, key=lambda at: (sum(map(bool, rows[at])), at), default=-1)
    header = rows[header_at] if worded else []
    data = [row for row in rows[header_at + 1 :] if row[files] and row != header]
    return Table(path, header, data, files)


def all_rows(path: Path, delimiter: str) -> list[Row]:
    try:
        return [*_rows(path, delimiter, "strict")]
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (csv.Error, ValueError) as error:
        raise BadInput(f"cannot read the table {path}: {error}") from error


def _rows(path: Path, delimiter: str, errors: str) -> Iterator[Row]:
    """Without empty rows, or the empty cells with which spreadsheets pad the others."""
    with path.open(encoding="utf-8-sig", errors=errors, newline="") as file:
        lines = (line.replace("\0", "") for line in file)
        rows = (
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            if delimiter
            else _json(lines)
        )
        for row in rows:
            cells = [_FORMULA_GUARD.sub("", cell.strip().strip("\x1a")) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield cells


def _json(lines: Iterable[str]) -> Iterator[Row]:
    """The first object's keys are the header."""
    keys = None
    for entries in (json.loads(line) for line in lines if line.strip()):
        if not isinstance(entries, dict):
            raise ValueError("each line must be a JSON object")
        if keys is None:
            yield (keys := list(entries))
        yield [_text(entries.get(key)) for key in keys]


def _text(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _text(value[0])
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _column_of_files(
    path: Path, rows: list[Row], resolver: Resolver
) -> tuple[tuple[bool, int, int], int, int] | None:
    """How well the best column names images, its position, and the usual width of a row."""
    widths = Counter(map(len, rows))
    if not widths:
        return None
    width = max(widths, key=lambda cells: (widths[cells], cells))
    sample, scores = evenly_spaced(rows, _TRIED), {}
    for at in range(width):
        names = {row[at] for row in sample if at < len(row)}
        found = {files[0] for name in names if (files := resolver.matches(name, path))}
        has_suffixes = sum(map(_has_suffix, names)) > len(names) / 2
        # Bare numbers find files by chance, so nearly all of them have to.
        if found and (has_suffixes or len(found) >= max(2, 0.7 * (len(sample) - 1))):
            scores[at] = has_suffixes, len(found), width
    best = max(scores, key=scores.__getitem__, default=None)
    return None if best is None else (scores[best], best, width)


def _fitted(row: Row, width: int, files: int, delimiter: str) -> Row:
    """In a plain list, a name or a label may hold spaces."""
    if delimiter == " " and len(row) > width:
        end = next((at for at in range(files, len(row)) if _has_suffix(row[at])), files)
        row = [*row[:files], " ".join(row[files : end + 1]), *row[end + 1 :]]
        row = [*row[: width - 1], " ".join(row[width - 1 :])]
    return row + [""] * (width - len(row))


def _has_suffix(name: str) -> bool:
    return is_named_as_image(Path(name))
