"""Finds the model files under a path."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sartor_core.files import visible
from sartor_core.text import printable

FILE_NAME = "model.onnx"
_MAX_VERSION = 2**63 - 1


class Slot(NamedTuple):
    name: str
    version: int


class Source(NamedTuple):
    path: Path
    stamp: tuple[int, ...]  # changes whenever the content may have


class Found(NamedTuple):
    sources: dict[Slot, Source]
    unreadable: list[Path]  # nothing can be said of the files in these places


def find(root: Path) -> Found:
    """Every `NAME.onnx`, which is version 1, and `NAME/VERSION/model.onnx`, which outranks it."""
    found = Found({}, [])
    try:
        if stat.S_ISDIR(root.stat().st_mode):
            entries = visible(root)
            paths = [(Slot(printable(it.stem), 1), it) for it in entries if it.suffix == ".onnx"]
        else:
            entries, paths = [], [(Slot(printable(root.stem), 1), root)]
    except OSError:  # also if it is missing: a folder that is being remounted has lost no model
        return Found({}, [root])
    for folder in entries:
        with _noting_failure(folder, found):
            for version, place in _numbered(folder).items():
                paths.append((Slot(printable(folder.name), version), place / FILE_NAME))
    for slot, path in paths:
        with _noting_failure(path, found):
            status = path.stat()  # follows links, so a swapped link shows as another inode
            if stat.S_ISREG(status.st_mode):
                stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                found.sources[slot] = Source(path, stamp)
    return found


def versions_in(folder: Path) -> dict[int, Path]:
    try:
        return _numbered(folder)
    except OSError:
        return {}


def _numbered(folder: Path) -> dict[int, Path]:
    numbered = {int(entry.name): entry for entry in visible(folder) if entry.name.isdecimal()}
    return {version: path for version, path in numbered.items() if 0 < version <= _MAX_VERSION}


@contextmanager
def _noting_failure(place: Path, found: Found) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError:
        found.unreadable.append(place)
