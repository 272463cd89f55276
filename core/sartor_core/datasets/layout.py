"""Finds which files under a path hold which split, without reading the images."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from sartor_core.datasets import arrays, pixel_table
from sartor_core.datasets.arrays import ClassArrays, Pair, Pairs
from sartor_core.datasets.examples import Split
from sartor_core.datasets.finding import choosing
from sartor_core.datasets.finding.index import Entry, Hints, Index, left_out
from sartor_core.datasets.finding.split_names import SPLIT_WORDS, split_named
from sartor_core.datasets.finding.survey import TABLE_SUFFIXES, survey
from sartor_core.datasets.finding.tables import holds_pixels
from sartor_core.errors import BadInput
from sartor_core.files import subfolders, visible
from sartor_core.text import quoted

Name = TypeVar("Name")

_FORMS = (
    "a folder of images for each class, or images with a table of their labels; a CSV file of "
    "pixels; an .npz archive with x_train and y_train, or images and labels; .npy, .npz or IDX "
    "files with `images` and `labels` in their names; or an .npy file for each class"
)
_TORCHVISION = [".", "raw", "FashionMNIST/raw", "MNIST/raw", "KMNIST/raw", "EMNIST/raw"]


class ImageFiles(NamedTuple):
    source: Path
    entries: list[Entry]

    def files(self) -> list[Path]:
        return [entry.path for entry in self.entries]


Part = ImageFiles | Pair | ClassArrays | Path  # the last is a table of pixels


@dataclass(frozen=True)
class Layout:
    """With one part, that is "train" and holds everything. With two, the other is "test"."""

    parts: dict[Split, Part]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, parts: Mapping[Split, Part], notes: list[str]) -> "Layout":
        present = [parts[split] for split in SPLIT_WORDS if split in parts]
        roles: list[Split] = ["train", "test"] if len(present) < 3 else list(SPLIT_WORDS)
        return cls(dict(zip(roles, present, strict=False)), notes)

    def part(self, split: Split) -> Part:
        return self.parts.get(split) or self.parts["train"]


def find(path: Path, hints: Hints) -> Layout:
    if not path.is_dir():
        return _of_file(path, hints)
    if layout := _of_arrays(path, hints):
        return layout
    if (found := survey(path)).images:
        return _of_index(path, choosing.of_folder(found, hints))
    if len(folders := subfolders(path)) == 1:
        return find(folders[0], hints)
    if halves := arrays.in_folder(path):
        return Layout({"train": next(iter(halves.values()))})  # reading it names the missing half
    raise BadInput(f"{path} holds no data set. Expected {_FORMS}")


def _of_file(path: Path, hints: Hints) -> Layout:
    if path.suffix.lower() in TABLE_SUFFIXES:
        index = choosing.of_table(path, hints)
        return _of_index(path, index) if index else Layout({"train": path})
    if path.suffix.lower() == ".npz" and len(keys := arrays.keys_of(path)) != 1:
        if not _whole(pairs := arrays.in_archive(path)):
            raise BadInput(
                f"{path} has the arrays {quoted(keys, 200)}; expected x_train, y_train, x_test "
                "and y_test, or images and labels"
            )
        return _of_pairs(path, pairs)
    if pair := arrays.with_partner(path):
        return Layout({"train": pair})
    raise BadInput(f"{path} is not a data set. Expected {_FORMS}")


def _of_index(source: Path, index: Index) -> Layout:
    by_split = defaultdict[Split, list[Entry]](list)
    for entry in index.entries:
        if entry.label:
            by_split[entry.split or "train"].append(entry)
    notes = index.notes + left_out(
        [entry.path for entry in index.entries if not entry.label], "no label"
    )
    classes = {entry.label.casefold() for entry in by_split.get("train", [])}
    for split, entries in list(by_split.items()):
        labels = {entry.label for entry in entries}
        # Such as test/unknown/, where a competition keeps the images that it will score.
        if classes and len(labels) == 1 and labels.pop().casefold() not in classes:
            notes += left_out(
                [entry.path for entry in by_split.pop(split)], f"the {split} part has no labels"
            )
    if not classes and any(entry.split in (None, "train") for entry in index.entries):
        raise BadInput(f"no training image in {source} has a label")
    return Layout.of({split: ImageFiles(source, rows) for split, rows in by_split.items()}, notes)


def _of_arrays(folder: Path, hints: Hints) -> Layout | None:
    """None unless the images are in arrays or in tables of pixels."""
    for place in (folder / name for name in _TORCHVISION):
        if place.is_dir() and _whole(pairs := arrays.in_folder(place)):
            return _of_pairs(place, pairs)
    if by_class := arrays.by_class(folder):
        return Layout({"train": by_class})
    named = {entry: split for entry in visible(folder) if (split := split_named(entry.stem))}
    files = [entry for entry in named if _holds_arrays(entry)]
    if not files or (len(files) == 1 and set(subfolders(folder)) - set(files)):
        return None  # a lone train.csv beside class folders only describes them
    entries, notes = _by_split(folder, {entry: [named[entry]] for entry in files}), []
    for split, entry in list(entries.items()):
        if len(entries) > 1 and _is_unlabelled(entry):
            notes.append(f"Left out {entries.pop(split)}, which has no labels.")
    return Layout.of(
        {split: find(entry, hints).part(split) for split, entry in entries.items()}, notes
    )


def _holds_arrays(entry: Path) -> bool:
    if entry.is_dir():
        return bool(_whole(arrays.in_folder(entry)) or arrays.by_class(entry))
    suffix = entry.suffix.lower()
    return suffix == ".npz" or (suffix in (".csv", ".tsv") and holds_pixels(entry))


def _is_unlabelled(entry: Path) -> bool:
    if entry.suffix.lower() == ".npz":
        return not any(pair.labels for pair in arrays.in_archive(entry).values())
    return entry.is_file() and pixel_table.is_unlabelled(entry)


def _whole(pairs: Pairs) -> Pairs:
    return {words: pair for words, pair in pairs.items() if pair.images and pair.labels}


def _of_pairs(source: Path, pairs: Pairs) -> Layout:
    whole = _whole(pairs)
    chosen = _by_split(source, {words: list(map(split_named, words)) for words in whole})
    if len(whole) > 1 and not chosen:
        sets = quoted(["-".join(words) for words in whole], 300)
        raise BadInput(f"{source} has the sets {sets}; name the images file to use")
    # A set that is not named as a test set is never taken for one: it may hold everything.
    if () in whole or not chosen:
        chosen.setdefault("train", () if () in whole else next(iter(whole)))
    unused = [pair for words, pair in pairs.items() if words not in chosen.values()]
    names = [array.key or array.path for pair in unused if (array := pair.images or pair.labels)]
    notes = left_out(names, "no labelled test set", "array")
    return Layout.of({split: whole[words] for split, words in chosen.items()}, notes)


def _by_split(source: Path, named: Mapping[Name, list[Split | None]]) -> dict[Split, Name]:
    chosen: dict[Split, Name] = {}
    for split in SPLIT_WORDS:
        if len(matches := [name for name, splits in named.items() if split in splits]) > 1:
            names = [
                "-".join(name) if isinstance(name, tuple) else Path(str(name)).name
                for name in matches
            ]
            raise BadInput(
                f"{source} has several {split} sets, {quoted(names, 300)}; name the one to use"
            )
        if matches:
            chosen[split] = matches[0]
    return chosen
