"""Finds the image that a table means by a name, which may lack its folder or its suffix."""

import os
import re
import unicodedata
from collections import defaultdict
from os.path import commonprefix, normpath
from pathlib import Path
from urllib.parse import unquote

from sartor_core.datasets.examples import Split
from sartor_core.datasets.finding.survey import Survey
from sartor_core.errors import BadInput
from sartor_core.files import is_named_as_image
from sartor_core.text import quoted

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a name


class Resolver:
    def __init__(self, found: Survey) -> None:
        self._found, self._by_stem = found, defaultdict[str, list[Path]](list)
        for files in found.images.values():
            for file in files:
                self._by_stem[_key(file.stem)].append(file)
        self._folders = {name.lower() for folder in found.images for name in folder.parts}
        self._splits = {place.split for place in found.places.values()}

    def matches(self, name: str, table: Path, split: Split | None = None) -> list[Path]:
        """The files that fit best. There is more than one only if the name is ambiguous."""
        path = Path(name.replace("\\", "/"))
        stem = path.stem if (has_suffix := is_named_as_image(path)) else path.name
        stems = stem, unquote(stem).rpartition("?d=")[2], _UPLOAD_PREFIX.sub("", unquote(stem))
        files = next(filter(None, (self._by_stem.get(_key(each)) for each in stems)), [])
        if has_suffix and (beside := Path(normpath(table.parent / path))) in files:
            return [beside]
        fits = {file: fit for file in files if (fit := self._fit(file, path, table, split))}
        if not fits and has_suffix and "\0" not in name and os.path.isfile(table.parent / path):  # noqa: PTH113
            return [table.parent / path]  # outside the folder
        best = max(fits.values(), default=None)
        return [file for file, fit in fits.items() if fit == best]

    def find(self, name: str, table: Path, split: Split | None, row: list[str]) -> Path | None:
        """Among files of one name, another cell of the row may say which folder is meant."""
        files = self.matches(name, table, split)
        if len(files := [file for file in files if file.parent.name in row] or files) > 1:
            raise BadInput(
                f"{table} lists {quoted(name)}, which could be {files[0]} or {files[1]}; "
                "give its folder too"
            )
        return files[0] if files else None

    def _fit(self, file: Path, name: Path, table: Path, split: Split | None) -> tuple[int, ...]:
        """Higher is better, and nothing means that it is another file of the same name."""
        given, actual = ([part.lower() for part in path.parts[-2::-1]] for path in (name, file))
        shared = len(commonprefix([given, actual]))  # noqa: RUF071
        its_split = self._found.places[file.parent].split
        # Folders of another machine do not matter, but `cat/1.jpg` is never `dog/1.jpg`.
        if given[shared:] and given[shared] in self._folders and not name.is_absolute():
            return ()
        wanted = split or "train"
        if not shared and its_split not in (None, wanted) and split in self._splits - {None}:
            return ()
        is_near = file.is_relative_to(table.parent)
        return shared, is_near, its_split == wanted, file.name == name.name, file.stem == name.name


def _key(stem: str) -> str:
    """Spreadsheets drop a number's leading zeros."""
    return stem.lstrip("0") if stem.isdecimal() else unicodedata.normalize("NFC", stem).lower()
