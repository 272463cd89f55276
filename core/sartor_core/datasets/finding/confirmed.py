"""`labels.csv`, in which `sartor label` keeps what a person confirmed. It overrules the rest."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from sartor_core.datasets.finding import tables
from sartor_core.datasets.finding.columns import class_key
from sartor_core.datasets.finding.index import Entry
from sartor_core.datasets.finding.survey import Survey
from sartor_core.datasets.finding.tables import Table

Photo = TypeVar("Photo")

HEADER = ["path", "label"]
_HEADER_LINE = re.compile(r' *"?path"? *([,;\t]) *"?label"?[,;\s]*', re.IGNORECASE)
_CAPTURED = re.compile(r"(doubtful|unfamiliar|uncertain)-[0-9a-f]{24}")
_MOVED_OUT = 3  # photos


def path_in(folder: Path) -> Path:
    """Some data sets come with another kind of table under the usual name."""
    usual = folder / "labels.csv"
    is_taken = usual.is_file() and usual.stat().st_size and not _delimiter_of(usual)
    return folder / "corrections.csv" if is_taken else usual


def _delimiter_of(path: Path) -> str | None:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = _HEADER_LINE.fullmatch(file.readline(100))
    return header[1] if header else None


def table_at(path: Path) -> Table | None:
    """None unless it has those two columns and no other."""
    if not (delimiter := _delimiter_of(path)):
        return None
    rows = tables.all_rows(path, delimiter)[1:]
    if any(len(row) > len(HEADER) for row in rows):
        return None
    return Table(path, HEADER, [[*row, ""][:2] for row in rows if row[0]], files=0)


def is_capture(found: Survey) -> bool:
    """Whether `serve --capture` wrote it, so that its folders are a model's guesses."""
    return all(_CAPTURED.fullmatch(file.stem) for files in found.images.values() for file in files)


def classes_kept(
    own: Mapping[Photo, str], confirmed: Mapping[Photo, str], folders: set[str]
) -> set[str]:
    """Those of the folder's own labels that still count for the photos that nobody confirmed.

    A folder such as `2024` or `unsorted` is no class. That shows when the confirmed labels are
    mostly others, or when photos only ever leave it.
    """
    classes, named = set(own.values()) - {""}, set(confirmed.values()) - {""}
    if len(named & classes) < len(named) / 2:
        return named & classes
    moved_out = Counter(own.get(photo) for photo, label in confirmed.items() if label)
    return classes - {name for name in folders - named if moved_out[name] >= _MOVED_OUT}


def overruled(own: list[Entry], confirmed: list[Entry], folders: set[str]) -> list[Entry]:
    """An entry keeps its own split and group."""
    own_labels = {entry.path: entry.label for entry in own}
    spellings = {class_key(name): name for name in set(own_labels.values())}
    labels = {entry.path: spellings.get(class_key(entry.label), entry.label) for entry in confirmed}
    kept = classes_kept(own_labels, labels, folders)
    entries = [entry for entry in own if entry.path in labels or entry.label in kept]
    entries += [entry for entry in confirmed if entry.path not in own_labels]
    return [entry._replace(label=labels.get(entry.path, entry.label)) for entry in entries]
