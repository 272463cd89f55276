"""A row for each file, and its three forms: a table, CSV and JSON lines."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from sartor_client.results import Predictions
from sartor_core.console.tables import padded, short_names, width_of
from sartor_core.inference.answers import FLAGS
from sartor_core.text import cell, printable

Row = dict[str, Any]

_LABEL_WIDTH = 24
_MARKS = [name for name in FLAGS if name != "uncertain"]  # which takes the label's place instead


@dataclass(frozen=True)
class RowOptions:
    top: int
    min_confidence: float | None  # None where neither the user nor the model's rule has one

    def is_uncertain(self, confidence: float) -> bool | None:
        return None if self.min_confidence is None else confidence < self.min_confidence

    def rows(self, names: Iterable[str], answers: Predictions) -> Iterator[Row]:
        origin = dict(zip(["model", "version", "digest"], answers.model, strict=True))
        for at, name in enumerate(names):
            yield {"path": name} | self._answer(answers, at) | origin

    def _answer(self, answers: Predictions, at: int) -> Row:
        if error := answers.errors.get(at):
            return {"error": str(error)}
        answer = answers[at]
        row: Row = {
            "label": answer.label,
            "label_id": answer.label_id,
            "confidence": answer.confidence,
        }
        row |= {name: answer.flags[name] for name in _MARKS}
        if (uncertain := self.is_uncertain(answer.confidence)) is not None:
            row |= {"uncertain": uncertain, "best_guess": answer.label}
            if row["uncertain"]:
                row |= {"label": None, "label_id": None}
        if self.top > 1:
            row["top"] = [
                {"label": label, "confidence": share} for label, share in answer.top(self.top)
            ]
        return row


class Format(Protocol):
    header: str

    def text(self, rows: Iterable[Row]) -> str: ...


class Table:
    """The widths come from the model's labels, so that rows can be printed as they arrive."""

    header = ""

    def __init__(self, labels: list[str]) -> None:
        names = short_names([*labels, "uncertain"], _LABEL_WIDTH)
        self._width = max(map(width_of, names.values()))
        self._names = {label: padded(name, "<", self._width) for label, name in names.items()}

    def text(self, rows: Iterable[Row]) -> str:
        return "".join(f"{printable(self._line(row))}\n" for row in rows)

    def _line(self, row: Row) -> str:
        if "error" in row:
            return f"{'error':<{self._width + 7}}  {row['path']}: {row['error']}"
        parts = [*map(self._column, [row, *row.get("top", [])[1:]]), row["path"]]
        if row.get("uncertain"):
            parts.append(f"(best guess: {row['best_guess']})")
        return "  ".join([*parts, *(f"({name})" for name in _MARKS if row[name])])

    def _column(self, entry: Row) -> str:
        return f"{self._names[entry['label'] or 'uncertain']} {entry['confidence']:>6.1%}"


class JsonLines:
    header = ""
    shown = staticmethod(str)  # a path, as a row has it

    def text(self, rows: Iterable[Row]) -> str:
        return "".join(f"{json.dumps(row, allow_nan=False)}\n" for row in rows)

    def parse(self, line: str) -> Row:
        return dict(json.loads(line))

    def is_whole(self, row: Row) -> bool:
        return True  # or it would not have parsed


class Csv:
    shown = staticmethod(cell)

    def __init__(self, top: int, labels: list[str]) -> None:
        self._guesses = list(map(cell, labels))
        others = [f"{key}_{rank}" for rank in range(2, top + 1) for key in ("label", "confidence")]
        self._columns = ["path", "label", "label_id", "confidence", *others, "uncertain", "error"]
        self._columns += ["model", "version", "digest", *_MARKS, "best_guess"]
        self.header = ",".join(self._columns) + "\n"

    def text(self, rows: Iterable[Row]) -> str:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        for row in rows:
            for rank, entry in enumerate(row.get("top", [])[1:], 2):
                row |= {f"{name}_{rank}": value for name, value in entry.items()}
            values = map(row.get, self._columns)
            writer.writerow([cell(value) if isinstance(value, str) else value for value in values])
        return text.getvalue()

    def parse(self, line: str) -> Row:
        """Only as far as resuming needs. Cells hold no line breaks, so a line is a row."""
        cells = zip(self._columns, next(csv.reader([line])), strict=True)
        row: Row = {name: text for name, text in cells if text}
        if "uncertain" in row:
            row["uncertain"] = row["uncertain"].lower() == "true"
        return row

    def is_whole(self, row: Row) -> bool:
        """Whether its last cell cannot be the start of a longer one."""
        last = row.get("best_guess", "")
        may_go_on = any(guess != last and guess.startswith(last) for guess in self._guesses)
        is_quoted = "," in last or '"' in last  # and its closing quote may be missing
        return "uncertain" not in row or (last in self._guesses and not may_go_on and not is_quoted)
