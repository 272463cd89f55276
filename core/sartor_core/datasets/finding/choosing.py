"""Chooses where the labels come from. Where that is open, it stops and asks."""

from contextlib import suppress
from pathlib import Path

from sartor_core.datasets.finding import confirmed, tables
from sartor_core.datasets.finding.columns import NoLabels, class_key, match
from sartor_core.datasets.finding.folders import Unlabelled, from_folders, of_one_class
from sartor_core.datasets.finding.index import Entry, Hints, Index, left_out
from sartor_core.datasets.finding.listed import from_tables, rows_of, tables_in, unlisted
from sartor_core.datasets.finding.resolving import Resolver
from sartor_core.datasets.finding.survey import Survey, survey
from sartor_core.errors import BadInput
from sartor_core.text import listed


def of_table(path: Path, hints: Hints) -> Index | None:
    """None if it lists no images. They may lie beside it, or beside its folder."""
    if tables.holds_pixels(path):
        return None
    is_set_apart = path.parent.name.lower() in ("meta", "labels", "annotations", "lists", "splits")
    found = survey(path.parent.parent if is_set_apart else path.parent)
    if table := tables.read(path, resolver := Resolver(found)):
        return from_tables(found, [table], resolver, hints)
    return None


def of_folder(found: Survey, hints: Hints) -> Index:
    if not (index := _as_confirmed(found, hints)):
        index = own_labels(found, hints)
        if confirmed.is_capture(found):
            index.notes.append(
                f"The folders in {found.root} are a model's guesses, unless you have corrected "
                "them. `sartor label` reviews them."
            )
    read = "".join(index.notes)
    unused = [file for file in found.others if f"{file}." not in read]
    return Index(
        index.entries, [*index.notes, *found.notes, *left_out(unused, "no images", "file")]
    )


def own_labels(found: Survey, hints: Hints) -> Index:
    try:
        return _from_a_table(found, hints) or from_folders(found, hints.label_folder)
    except Unlabelled:
        if lone := of_one_class(found):
            return lone
        raise


def _as_confirmed(found: Survey, hints: Hints) -> Index | None:
    path = confirmed.path_in(found.root)
    if not (path in found.others and (table := confirmed.table_at(path)) and table.rows):
        return None
    (rows, notes), _ = rows_of(found, [table], Resolver(found), Hints())
    own = Index([], [])
    if not confirmed.is_capture(found):
        try:
            own = own_labels(found.without(path), hints)
        except BadInput as error:
            if hints.group_column or hints.label_folder:
                raise
            if not isinstance(error, Unlabelled) and _are_corrections(rows, found.without(path)):
                raise BadInput(f"{error}. Or give {path} as --data, to use it alone") from None
    entries = confirmed.overruled(own.entries, rows, found.folder_names)
    if hints.label_folder and not {row.label for row in rows} & {row.label for row in own.entries}:
        return own  # the folders were asked for, and the table is about something else
    if others := len(entries) - len(rows):
        notes += [f"{others:,} others keep the labels that they had.", *own.notes]
    return Index(entries, notes + left_out(unlisted(found, entries), "in no table of labels"))


def _are_corrections(rows: list[Entry], found: Survey) -> bool:
    """Whether other photos have labels like these, in the names of folders or in a table."""
    cells = (
        cell for table in tables_in(found, Resolver(found)) for row in table.rows for cell in row
    )
    known = set(map(class_key, {*found.folder_names, *cells}))
    labels = {class_key(row.label) for row in rows if row.label}
    return bool(unlisted(found, rows)) and len(labels & known) >= len(labels) / 2


def _from_a_table(found: Survey, hints: Hints) -> Index | None:
    """None if the folders say as much, or were asked for."""
    is_wanted = hints.label_column or hints.group_column
    if hints.label_folder and not is_wanted:
        return None
    resolver = Resolver(found) if found.tables else None
    if not (resolver and (lists := tables_in(found, resolver))):
        if is_wanted:
            raise BadInput(f"{found.root} has no table that lists its images, and so no columns")
        return None
    if is_wanted:
        return from_tables(found, lists, resolver, hints)
    by_folder = None
    with suppress(Unlabelled):
        by_folder = from_folders(found, "inner")
    try:
        index = from_tables(found, lists, resolver, hints)
    except BadInput as error:
        if not by_folder:
            raise
        if isinstance(error, NoLabels):
            return None
        raise BadInput(f"{error}. If the folders are the classes, give --label-folder") from None
    if not by_folder:
        return index

    labels = {entry.path: entry.label for entry in index.entries if entry.label}
    for reading in (by_folder, from_folders(found, "outer")):
        pairs = [
            (entry.label, labels[entry.path]) for entry in reading.entries if entry.path in labels
        ]
        if not pairs or match(*zip(*pairs, strict=True)):
            is_whole = len(labels) > 0.9 * len(reading.entries)
            return index if is_whole or not pairs else reading
    ours, theirs = ({entry.label for entry in each.entries} for each in (index, by_folder))
    raise BadInput(
        f"the labels in {lists[0].path} ({listed(sorted(ours), 150)}) are not those in the names "
        f"under {found.root} ({listed(sorted(theirs), 150)}). Give --label-column for the table's, "
        "or --label-folder for the others"
    )
