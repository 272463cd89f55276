"""Works out what a table's columns say of each image: its label and its split."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from sartor_core.datasets.examples import Split
from sartor_core.datasets.finding.split_names import split_named
from sartor_core.datasets.finding.tables import Table
from sartor_core.errors import BadInput
from sartor_core.text import listed, quoted

_LABEL = re.compile(r"(labels?|class(es)?|category|target|choice|y)([-_ ]?(name|id|index))?")
_BOOKKEEPING = re.compile(
    r"|(.*[-_ ])?(id|index|at|time|url)|unnamed.*|annotator|width|height|fold"
)
_MISSING = {"", "nan", "n/a", "#n/a", "<na>", "null", "unlabeled", "unlabelled"}
_WHOLE = re.compile(r"\+?(-?\d+)([.,]0+)?")
_SEVERAL = re.compile(r'\[.*,.*\]|\{"choices".*,.*', re.DOTALL)


class NoLabels(BadInput):
    """No column can hold the labels."""


def splits_in(table: Table) -> list[Split | None] | None:
    columns = (table.column(at) for at in _others(table) if _holds_splits(table, at))
    if values := next(columns, None):
        return list(map({value: split_named(value) for value in set(values)}.get, values))
    return None


def labels_in(table: Table, chosen: str | None, used: str | None, folders: list[str]) -> list[str]:
    """Empty where a row has none. `used` is the column of groups, and `folders` has the name of
    each image's folder."""
    if chosen:
        return _cleaned(table, table.position(chosen, "--label-column"))
    taken = table.position(used, "--group-column") if used else None
    columns = [at for at in _others(table) if at != taken and not _holds_splits(table, at)]
    named = [at for at in columns if _LABEL.fullmatch(table.title(at).lower())]
    columns = named or [at for at in columns if _could_be_labels(table, at)]
    flags = [at for at in columns if set(map(_number, table.column(at))) <= {"0", "1", ""}]
    marks = Counter(sum(_number(row[at]) == "1" for at in flags) for row in table.rows)
    if table.header and len(flags) > 1 and (flags == columns or marks[1] > 0.9 * len(table.rows)):
        return _one_hot(table, flags)
    if not named:
        columns = [at for at in columns if len(set(table.column(at))) > 1] or columns[:1]
    if not columns:
        raise NoLabels(f"{table.path} lists images, but no column looks like their labels")

    first = table.column(columns[0])
    if all(match(first, table.column(at)) for at in columns[1:]):  # a class's name and its number
        return _cleaned(table, min(columns, key=lambda at: table.rows[0][at].isdecimal()))
    if agreeing := [at for at in columns if match(folders, table.column(at))]:
        return _cleaned(table, agreeing[0])
    choices = (f"{table.title(at)} ({listed(sorted(set(table.column(at))), 60)})" for at in columns)
    raise BadInput(
        f"{table.path}: say which column has the labels, with --label-column: {'; '.join(choices)}"
    )


def match(ones: Sequence[str], others: Sequence[str]) -> bool:
    """Whether they are the same classes, perhaps under other names."""
    return len(set(zip(ones, others, strict=True))) == len(set(ones)) == len(set(others))


def class_key(label: str) -> str:
    """The same for every spelling of a class, though `a` and `A` may be two. Empty for a gap."""
    if label.lower() in _MISSING:
        return ""
    plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
    return _number(plain or label) if len(label) > 1 else label


def several_labels(table: Table, name: str, labels: str) -> BadInput:
    return BadInput(
        f"{table.path} gives {quoted(name)} several labels, {labels}. A Sartor model picks one "
        "class for each image, so keep one label for each"
        + ", or choose another --label-column"
        * (len(table.rows[0]) > 2)
    )


def _others(table: Table) -> list[int]:
    return [at for at in range(len(table.rows[0])) if at != table.files]


def _holds_splits(table: Table, at: int) -> bool:
    return all(map(split_named, set(table.column(at))))


def _could_be_labels(table: Table, at: int) -> bool:
    values = set(table.column(at)) - {""}
    is_bookkeeping = bool(table.header and _BOOKKEEPING.fullmatch(table.header[at].lower()))
    return not is_bookkeeping and 0 < len(values) <= max(2, 0.7 * len(table.rows))


def _one_hot(table: Table, columns: list[int]) -> list[str]:
    labels = []
    for row in table.rows:
        marked = [table.header[at] for at in columns if _number(row[at]) == "1"]
        if len(marked) > 1:
            raise several_labels(table, row[table.files], listed(marked, 200))
        labels.append(marked[0] if marked and marked[0].lower() not in _MISSING else "")
    return labels


def _number(text: str) -> str:
    """A whole number as Python writes it, since scripts and spreadsheets write 1.0 and +1."""
    return str(int(whole[1])) if (whole := _WHOLE.fullmatch(text)) else text


def _cleaned(table: Table, at: int) -> list[str]:
    """One spelling for each class: the commonest."""
    values = table.column(at)
    counts = Counter(value for value in values if value.lower() not in _MISSING)
    are_whole = all(map(_WHOLE.fullmatch, counts))
    spellings = defaultdict[str, list[str]](list)
    for value, _ in counts.most_common():
        if _is_several(value, counts):
            raise several_labels(table, table.rows[values.index(value)][table.files], quoted(value))
        spellings[class_key(value)].append(value)
    usual = {value: alike[0] for alike in spellings.values() for value in alike}
    return [(_number if are_whole else str)(usual.get(value, "")) for value in values]


def _is_several(value: str, counts: Counter[str]) -> bool:
    if _SEVERAL.fullmatch(value):
        return True
    if len(parts := re.split(r"\s*[|;]\s*", value)) > 1:
        return any(part in counts for part in parts)
    # A class may be called `orange juice`, but then it is about as common as `orange`.
    parts = re.split(r"[, ]+", value)
    return len(parts) > 1 and all(counts[part] > 2 * counts[value] for part in parts)
