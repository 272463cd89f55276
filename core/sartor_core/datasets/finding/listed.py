"""Takes the labels from tables that list the files."""

from itertools import repeat
from pathlib import Path

from sartor_core.datasets.examples import Split
from sartor_core.datasets.finding import columns, tables
from sartor_core.datasets.finding.columns import NoLabels
from sartor_core.datasets.finding.index import Entry, Hints, Index, left_out
from sartor_core.datasets.finding.resolving import Resolver
from sartor_core.datasets.finding.split_names import split_named
from sartor_core.datasets.finding.survey import Survey
from sartor_core.datasets.finding.tables import Table
from sartor_core.errors import BadInput
from sartor_core.text import listed


def tables_in(found: Survey, resolver: Resolver) -> list[Table]:
    """Those that list the images. Beside any that are named for splits, no others count."""
    candidates = (path for path in found.tables if "submission" not in path.name.lower())
    labelled = (path for path in candidates if not tables.is_answers(path))
    usable = list(filter(None, (tables.read(path, resolver) for path in labelled)))
    has_training = any(_split_of(table, found) == "train" for table in usable)
    return [table for table in usable if _split_of(table, found) or not has_training]


def from_tables(found: Survey, lists: list[Table], resolver: Resolver, hints: Hints) -> Index:
    (entries, notes), refusals = rows_of(found, lists, resolver, hints)
    others = unlisted(found, entries)
    untrained = (file for file in others if found.places[file.parent].split == "train")
    is_labelled = any(entry.label and entry.split in (None, "train") for entry in entries)
    if not is_labelled and (file := next(untrained, None)):
        raise refusals[0] if refusals else BadInput(f"no table lists the images in {file.parent}")
    return Index(entries, notes + left_out(others, "in no table of labels"))


def unlisted(found: Survey, entries: list[Entry]) -> list[Path]:
    named = {entry.path for entry in entries}
    return [file for files in found.images.values() for file in files if file not in named]


def rows_of(
    found: Survey, lists: list[Table], resolver: Resolver, hints: Hints
) -> tuple[Index, list[NoLabels]]:
    """And why any of the tables gave none."""
    entries: dict[tuple[Path, Split | None], Entry] = {}
    missing, notes, refusals = list[str](), list[str](), list[NoLabels]()
    for table in lists:
        try:
            rows, absent = _entries(table, found, resolver, hints)
        except NoLabels as refusal:
            refusals.append(refusal)
            continue
        missing += absent
        notes.append(f"The labels of {len(rows):,} images come from {table.path}.")
        for entry in rows:
            earlier = entries.setdefault((entry.path, entry.split), entry)
            if earlier.label and entry.label and earlier.label != entry.label:
                both = listed([earlier.label, entry.label], 200)
                raise columns.several_labels(table, entry.path.name, both)
            entries[entry.path, entry.split] = entry if entry.label else earlier
    if not entries:
        raise refusals[0]
    if len(missing) > len(entries):
        raise BadInput(
            f"most of the files that {lists[0].path} lists are not under {found.root}: "
            f"{listed(missing, 300)}"
        )
    notes += left_out(missing, "listed, but not there")
    return Index(list(entries.values()), notes), refusals


def _split_of(table: Table, found: Survey) -> Split | None:
    folders = table.path.parent.parts[len(found.root.parts) :]
    return next(filter(None, map(split_named, [table.path.stem, *reversed(folders)])), None)


def _entries(
    table: Table, found: Survey, resolver: Resolver, hints: Hints
) -> tuple[list[Entry], list[str]]:
    """And the names that have no file."""
    own_split, names = _split_of(table, found), table.column(table.files)
    splits = columns.splits_in(table) or [own_split] * len(names)
    files = list(map(resolver.find, names, repeat(table.path), splits, table.rows))
    present = table._replace(
        rows=[row for row, file in zip(table.rows, files, strict=True) if file]
    )
    located = [(file, split) for file, split in zip(files, splits, strict=True) if file]
    if not located:
        raise NoLabels(f"none of the files that {table.path} lists is there")
    folders = [file.parent.name for file, _ in located]

    if hints.label_column:
        try:
            present.position(hints.label_column, "--label-column")
        except BadInput as error:  # as with a competition's test table
            raise NoLabels(str(error)) from None
    if len(present.rows[0]) == 1 and own_split and len(set(folders)) > 1:
        labels = folders  # the list only says which images make up a split
    else:
        labels = columns.labels_in(present, hints.label_column, hints.group_column, folders)
    if all(map(str.isdecimal, labels)) and len(set(labels)) > 1 and columns.match(labels, folders):
        labels = folders
    if own_split == "test" and len(set(labels)) == 1:
        raise NoLabels(f"{table.path} gives every image the same label")

    groups = [""] * len(located)
    if hints.group_column:
        groups = present.column(present.position(hints.group_column, "--group-column"))
    entries = []
    for (file, split), label, group in zip(located, labels, groups, strict=True):
        place = found.places.get(file.parent)
        entries.append(Entry(file, label, group, split or (place.split if place else None)))
    return entries, [name for name, file in zip(names, files, strict=True) if not file]
