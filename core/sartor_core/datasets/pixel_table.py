"""CSV files with an image to a row, as scripts and spreadsheets save them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sartor_core.datasets import short_numbers
from sartor_core.datasets.examples import Examples, from_arrays, to_bytes
from sartor_core.errors import BadInput
from sartor_core.limits import MAX_CLASSES
from sartor_core.text import quoted

Line = tuple[int, str]  # its number and its text
Rows = tuple[NDArray[Any], list[str]]  # pixels and labels

_BLOCK = 2000  # lines parsed at a time
_PROBED = 300  # lines that settle the layout
_LABEL_HEADINGS = {"label", "labels", "class", "category", "target", "y", "digit"}
_NUMBERED = re.compile(r"(\D*)(\d+)")
_INDEX_HEADINGS = {"", "id", "index", "unnamed: 0"}


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    columns: int
    label: int
    pixels: list[int]


class _Unlabelled(BadInput):
    """The table holds pixels alone."""


def read(path: Path, label_column: str | None = None) -> Examples:
    with _lines_of(path) as lines:
        return _read(path, lines, label_column)


def is_unlabelled(path: Path) -> bool:
    try:
        with _lines_of(path) as lines:
            _find_layout(path, list(islice(lines, _PROBED)))
    except BadInput as error:  # any other fault is reported when the table is read
        return isinstance(error, _Unlabelled)
    return False


@contextmanager
def _lines_of(path: Path) -> Iterator[Iterator[Line]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield _filled_lines(file)
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise BadInput(f"{path} is not a CSV file: {error}") from error


def _filled_lines(file: Iterable[str]) -> Iterator[Line]:
    """Spreadsheets pad a table with empty rows and columns."""
    for number, text in enumerate(file, 1):
        if text.strip(' ,;|"\t\n\x1a'):
            yield number, text.rstrip(" ,;|\t\n\x1a")


def _read(path: Path, lines: Iterator[Line], label_column: str | None) -> Examples:
    layout, block = _find_layout(path, list(islice(lines, _BLOCK)), label_column)
    pixels, labels, places = bytearray(), list[str](), list[int]()
    while block:
        values, names = _parse(path, block, layout)
        places += [number for number, _ in block]
        pixels += to_bytes(path, values, places[-len(block) :]).data
        labels += names
        block = list(islice(lines, _BLOCK))
    images = np.frombuffer(pixels, np.uint8).reshape(len(labels), -1)
    numbers = [_number(label) for label in labels]
    # A few words among numbers, such as "n/a", are gaps rather than a class.
    if 0 < numbers.count(None) <= max(1, len(numbers) / 100) < len(numbers) - 1:
        at = numbers.index(None)
        raise BadInput(f"{path}, line {places[at]}: the label {quoted(labels[at])} is not a number")
    return from_arrays(path, images, np.array(labels if None in numbers else numbers))


def _find_layout(
    path: Path, lines: list[Line], chosen: str | None = None
) -> tuple[_Layout, list[Line]]:
    """Work out the columns, and drop any title and header from the lines."""
    if not lines:
        raise BadInput(f"{path} is empty")
    probe = lines[len(lines) // 2][1]
    # Where a semicolon or a tab separates, commas may be decimal marks.
    delimiter = next((mark for mark in ";\t|" if probe.count(mark) >= 4), ",")
    rows = [_cells(text, delimiter) for _, text in lines[:_PROBED]]
    widths = Counter(len(row) for row in rows if len(row) > 4)
    if not widths:
        raise BadInput(f"{path} lists no image that is there, and has too few columns for pixels")
    columns = widths.most_common(1)[0][0]
    start = next(at for at, row in enumerate(rows) if not _is_title(row, columns))
    header = [name.lower() for name in rows[start]] if _is_header(rows[start]) else []
    start += bool(header)
    if start == len(lines):
        raise BadInput(f"{path} has a header but no rows")

    if chosen:  # the column is then read as if it had the usual heading
        titles = header or [f"pixel{at}" for at in range(columns)]
        at = (
            int(chosen) - 1
            if chosen.isdecimal()
            else [*titles, chosen.lower()].index(chosen.lower())
        )
        if at not in range(len(titles)):
            raise BadInput(f"--label-column: {path} has no column {quoted(chosen)}")
        header = ["other" if title in _LABEL_HEADINGS else title for title in titles]
        header[at] = "label"
    if layout := _layout_by_headings(delimiter, header):
        return layout, lines[start:]
    used = list(range(bool(header) and header[0] in _INDEX_HEADINGS, columns))
    if math.isqrt(len(used)) ** 2 == len(used) and not _LABEL_HEADINGS.intersection(header):
        raise _Unlabelled(f"{path} has {len(used)} pixels in each row, and no label")
    if math.isqrt(len(used) - 1) ** 2 != len(used) - 1:
        raise BadInput(
            f"{path} has {len(used)} columns; expected a label and the pixels of a square image, "
            "such as 1 + 784"
        )
    label = _label_column(path, used, header, [row for row in rows[start:] if len(row) == columns])
    return _Layout(delimiter, columns, label, [at for at in used if at != label]), lines[start:]


def _layout_by_headings(delimiter: str, header: list[str]) -> _Layout | None:
    """Given headings such as label, pixel1 and pixel2, order and other columns do not matter."""
    labels = [at for at, name in enumerate(header) if name in _LABEL_HEADINGS]
    numbered = {at: found for at, name in enumerate(header) if (found := _NUMBERED.fullmatch(name))}
    if not labels or len({found[1] for found in numbered.values()}) != 1:
        return None
    pixels = sorted(numbered, key=lambda at: int(numbered[at][2]))
    is_square = math.isqrt(len(pixels)) ** 2 == len(pixels) > 1
    return _Layout(delimiter, len(header), labels[0], pixels) if is_square else None


def _is_title(row: list[str], columns: int) -> bool:
    return len(row) < columns / 2 and sum(_number(cell) is not None for cell in row) < 3


def _is_header(row: list[str]) -> bool:
    inner = [_number(cell) for cell in row[2:-1]]
    # pandas numbers the columns that have no names.
    counting = len(inner) > 8 and inner == [(inner[0] or 0) + step for step in range(len(inner))]
    return counting or inner.count(None) > len(inner) / 2


def _label_column(path: Path, used: list[int], header: list[str], rows: list[list[str]]) -> int:
    """The first or last column, by the strongest sign that singles one out."""
    ends = {used[0]: used[1], used[-1]: used[-2]}  # each with its neighbour
    if len(header) > used[-1]:
        if named := [at for at in used if header[at] in _LABEL_HEADINGS]:
            return named[0]
        if len(odd := [at for at in ends if not any(map(str.isdigit, header[at]))]) == 1:
            return odd[0]
    values = {at: [_number(row[at]) for row in rows] for at in chain(ends, ends.values())}
    if len(worded := [at for at in ends if set(values[at]) == {None}]) == 1:
        return worded[0]
    # A corner pixel nearly always equals its neighbour or, in a full frame, is no small number.
    plausible = [
        at
        for at, neighbour in ends.items()
        if all(value is not None and value in range(MAX_CLASSES) for value in values[at])
        and np.mean(np.array(values[at]) != np.array(values[neighbour])) > 0.25
    ]
    if len(plausible) == 2:
        plausible = [at for at in plausible if np.max(np.array(values[at])) < 100]
    if len(plausible) != 1:
        raise BadInput(
            f"{path}: cannot tell whether the label is the first column or the last; "
            "add a header row that calls it `label`"
        )
    return plausible[0]


def _parse(path: Path, block: list[Line], layout: _Layout) -> Rows:
    texts = [text for _, text in block]
    if (found := _parse_plain(texts, layout) or _parse_floats(texts, layout)) and all(found[1]):
        return found
    # This slow reading takes decimal commas, and names the line at fault.
    rows = [_parse_line(path, line, layout) for line in block]
    return np.array([pixels for pixels, _ in rows]), [label for _, label in rows]


def _parse_plain(texts: list[str], layout: _Layout) -> Rows | None:
    """For whole numbers that stand side by side, as in most published tables."""
    before, after = layout.pixels[0], layout.columns - 1 - layout.pixels[-1]
    if layout.pixels != list(range(before, layout.columns - after)):
        return None
    runs, labels = [], []
    for text in texts:
        *head, rest = text.split(layout.delimiter, before)
        run, *tail = rest.rsplit(layout.delimiter, after)
        if len(head) + len(tail) < before + after:
            return None
        runs.append(run)
        label = head[layout.label] if layout.label < before else tail[layout.label - layout.columns]
        labels.append(_unquoted(label))
    values = short_numbers.read_rows(runs, layout.delimiter, len(layout.pixels))
    return None if values is None else (values, labels)


def _parse_floats(texts: list[str], layout: _Layout) -> Rows | None:
    labels: list[str] = []

    def take_label(text: str) -> int:
        labels.append(_unquoted(text))
        return 0

    unused = set(range(layout.columns)).difference(layout.pixels)
    converters: dict[int | str, Callable[[str], Any]] = dict.fromkeys(unused, _ignore)
    converters[layout.label] = take_label
    try:
        values = np.loadtxt(
            texts,
            np.float32,
            comments=None,
            delimiter=layout.delimiter,
            converters=converters,
            quotechar='"',
            ndmin=2,
        )
    except ValueError:
        return None
    is_whole = values.shape == (len(texts), layout.columns)
    return (values[:, layout.pixels], labels) if is_whole else None


def _parse_line(path: Path, line: Line, layout: _Layout) -> tuple[NDArray[Any], str]:
    place, cells = f"{path}, line {line[0]}", _cells(line[1], layout.delimiter)
    if not max(layout.label, *layout.pixels) < len(cells) <= layout.columns:
        raise BadInput(f"{place} has {len(cells)} values; the other rows have {layout.columns}")
    if not cells[layout.label]:
        raise BadInput(f"{place} has no label")
    pixels = [_number(cells[at]) for at in layout.pixels]
    if None in pixels:
        at = layout.pixels[pixels.index(None)]
        raise BadInput(f"{place}, column {at + 1}: {quoted(cells[at])} is not a number")
    return np.array(pixels, np.float32), cells[layout.label]


def _unquoted(text: str) -> str:
    return text.strip().strip('"')


def _ignore(_text: str) -> int:
    return 0


def _cells(text: str, delimiter: str) -> list[str]:
    row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None
