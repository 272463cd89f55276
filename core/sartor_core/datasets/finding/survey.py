"""Looks at every file under a folder: which are images, in which split, and which may be tables."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from sartor_core.datasets.examples import Split
from sartor_core.datasets.finding.index import left_out
from sartor_core.datasets.finding.masks import masks_among
from sartor_core.datasets.finding.split_names import split_of_folder
from sartor_core.files import files_under, may_be_image, subfolders

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".lst")
_MOST_TABLES = 30  # in one folder; more are notes on single images


class Place(NamedTuple):
    """Where a folder of images stands."""

    split: Split | None
    folders: tuple[str, ...]  # from the root, without those that name a split


@dataclass(frozen=True)
class Survey:
    root: Path
    images: dict[Path, list[Path]]  # by folder
    places: dict[Path, Place]  # by folder
    others: list[Path]
    notes: list[str]

    @property
    def tables(self) -> list[Path]:
        found = [file for file in self.others if file.suffix.lower() in TABLE_SUFFIXES]
        crowding = Counter(file.parent for file in found)
        return [file for file in found if crowding[file.parent] <= _MOST_TABLES]

    @property
    def folder_names(self) -> set[str]:
        return {name for place in self.places.values() for name in place.folders}

    def without(self, table: Path) -> "Survey":
        return replace(self, others=[file for file in self.others if file != table])


def survey(root: Path) -> Survey:
    found, others = list[Path](), list[Path]()
    for file in files_under(root):
        (found if may_be_image(file) else others).append(file)
    masks, images = masks_among(found), defaultdict[Path, list[Path]](list)
    photos = [file for file in found if file not in masks] if masks else found
    for folder_parts, files in groupby(photos, lambda file: file.parts[:-1]):  # `parent` is slow
        images[Path(*folder_parts)] += files

    inside = defaultdict[Path, set[str]](set)  # the folders that lead to images
    for folder in images:
        for step in [folder, *folder.parents][: len(folder.parts) - len(root.parts)]:
            inside[step.parent].add(step.name)

    def place_of(folder: Path) -> Place:
        if folder == root:
            return Place(None, ())
        split, folders = place_of(folder.parent)
        own = split_of_folder(folder.name, inside[folder.parent], folder in inside)
        return Place(own, folders) if own else Place(split, (*folders, folder.name))

    with_masks = {folder for mask in masks for folder in mask.parents}
    beside = (step for folder in inside for step in subfolders(folder) if step not in with_masks)
    empty = [folder for folder in beside if folder.name not in inside[folder.parent]]
    notes = left_out(sorted(masks), "masks of other images") + left_out(
        empty, "no images", "folder"
    )
    return Survey(
        root, dict(images), {folder: place_of(folder) for folder in images}, others, notes
    )
