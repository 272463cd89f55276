"""Finds which files under a path hold which split, without reading the images."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from sartor_core.datasets import arrays, table
from sartor_core.datasets.arrays import Pair, Pairs
from sartor_core.datasets.examples import Split
from sartor_core.errors import BadInput
from sartor_core.files import subfolders, visible
from sartor_core.text import quoted

Part = Pair | Path  # two arrays, a CSV file, or a folder with a folder for each class
Name = TypeVar("Name")

FORMS = (
    "a folder of images for each class; a CSV file; an .npz archive with x_train and y_train, or "
    "images and labels; or .npy, .npz or IDX files with `images` and `labels` in their names"
)
_TABLES = {".csv", ".tsv", ".txt"}
_PART_FILES = {".npz", ".csv", ".tsv"}
_TORCHVISION = [".", "raw", "FashionMNIST/raw", "MNIST/raw", "KMNIST/raw", "EMNIST/raw"]
_SPLIT_WORDS: dict[Split, list[str]] = {
    "train": ["train", "training"],
    "test": ["test", "testing", "t10k", "val", "valid", "validation"],
}


@dataclass(frozen=True)
class Layout:
    train: Part  # everything, if there is no test part
    test: Part | None = None
    notes: list[str] = field(default_factory=list)

    def part(self, split: Split) -> Part:
        return self.test if split == "test" and self.test else self.train


def find(path: Path) -> Layout:
    if not path.is_dir():
        return _of_file(path)
    for place in (path / place for place in _TORCHVISION):
        if place.is_dir() and _whole(pairs := arrays.in_folder(place)):
            return _of_pairs(place, pairs)
    if entries := _split_entries(path):
        return _of_entries(entries)
    if not subfolders(path) and (halves := arrays.in_folder(path)):
        return Layout(next(iter(halves.values())))  # reading it names the missing half
    return Layout(path)


def _of_file(path: Path) -> Layout:
    if path.suffix.lower() in _TABLES:
        return Layout(path)
    if path.suffix.lower() == ".npz" and len(keys := arrays.keys_of(path)) != 1:
        if not _whole(pairs := arrays.in_archive(path)):
            raise BadInput(
                f"{path} has the arrays {quoted(keys, 200)}; expected x_train, y_train, x_test "
                "and y_test, or images and labels"
            )
        return _of_pairs(path, pairs)
    if pair := arrays.with_partner(path):
        return Layout(pair)
    raise BadInput(f"{path} is not a data set. Expected {FORMS}")


def _whole(pairs: Pairs) -> Pairs:
    return {words: pair for words, pair in pairs.items() if pair.images and pair.labels}


def _of_pairs(source: Path, pairs: Pairs) -> Layout:
    whole = _whole(pairs)
    chosen = _by_split(source, {words: words for words in whole})
    if len(whole) > 1 and not chosen:
        sets = quoted(["-".join(words) for words in whole], 300)
        raise BadInput(f"{source} has the sets {sets}; name the images file to use")
    # A set that is not named as a test set is never taken for one: it may hold everything.
    train = chosen.get("train", () if () in whole else next(iter(whole)))
    test = chosen.get("test", train)
    if test != train:
        return Layout(whole[train], whole[test])
    unused = [pair.images for words, pair in pairs.items() if words != train and pair.images]
    names = ", ".join(array.key or str(array.path) for array in unused)
    return Layout(
        whole[train], notes=[f"Not used, as it is no labelled test set: {names}"] if unused else []
    )


def _split_entries(folder: Path) -> dict[Split, Path]:
    """The entries that are a split: `train/`, or a file such as `fashion-mnist_test.csv`."""
    folders = subfolders(folder)
    # "train" may also be a class, whose folder holds images and no data set of its own.
    nested = [
        folder for folder in folders if subfolders(folder) or _whole(arrays.in_folder(folder))
    ]
    files = part_files(folder)
    if folders and sum(entry.suffix.lower() in _PART_FILES for entry in visible(folder)) < 2:
        files = []  # a lone train.csv beside class folders only describes them
    in_files, in_folders = (
        _by_split(folder, {entry: _last_word(entry) for entry in entries})
        for entries in (files, nested)
    )
    return in_files | in_folders


def part_files(folder: Path) -> list[Path]:
    """The files that are named as a split."""
    words = {word for words in _SPLIT_WORDS.values() for word in words}
    files = (entry for entry in visible(folder) if entry.suffix.lower() in _PART_FILES)
    return [file for file in files if words.intersection(_last_word(file))]


def _last_word(entry: Path) -> tuple[str, ...]:
    return tuple(re.split(r"[-_. ]", entry.stem.lower().removesuffix("_data"))[-1:])


def _of_entries(entries: dict[Split, Path]) -> Layout:
    notes = []
    if len(entries) == 2 and _is_unlabelled(test := entries["test"]):
        notes.append(f"{test} has no labels, so only {entries['train']} is used.")
        del entries["test"]
    parts = {split: find(entry).part(split) for split, entry in entries.items()}
    if len(parts) == 1:
        [everything] = parts.values()
        return Layout(everything, notes=notes)
    return Layout(parts["train"], parts["test"])


def _is_unlabelled(entry: Path) -> bool:
    if entry.suffix.lower() == ".npz":
        return not any(pair.labels for pair in arrays.in_archive(entry).values())
    return entry.suffix.lower() in _TABLES and table.is_unlabelled(entry)


def _by_split(source: Path, named: Mapping[Name, tuple[str, ...]]) -> dict[Split, Name]:
    chosen: dict[Split, Name] = {}
    for split, split_words in _SPLIT_WORDS.items():
        for word in reversed(split_words):
            if len(matches := [name for name, words in named.items() if word in words]) > 1:
                names = [
                    match.name if isinstance(match, Path) else "-".join(named[match])
                    for match in matches
                ]
                raise BadInput(
                    f"{source} has several {split} sets, {quoted(names, 300)}; name the one to use"
                )
            if matches:
                chosen[split] = matches[0]
    return chosen
