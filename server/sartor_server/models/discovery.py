"""Finds the model files under a path."""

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


def find(root: Path) -> dict[Slot, Source]:
    """Every `NAME.onnx`, which is version 1, and `NAME/VERSION/model.onnx`, which outranks it."""
    if not root.is_dir():
        paths = {Slot(printable(root.stem), 1): root}
    else:
        entries = visible(root)
        paths = {Slot(printable(it.stem), 1): it for it in entries if it.suffix == ".onnx"}
        for folder in entries:
            for version, place in versions_in(folder).items():
                if (place / FILE_NAME).is_file():
                    paths[Slot(printable(folder.name), version)] = place / FILE_NAME
    return {slot: Source(path, stamp) for slot, path in paths.items() if (stamp := _stamp(path))}


def versions_in(folder: Path) -> dict[int, Path]:
    try:
        numbered = {int(entry.name): entry for entry in visible(folder) if entry.name.isdecimal()}
    except OSError:  # a file, or a folder such as lost+found
        return {}
    return {version: path for version, path in numbered.items() if 0 < version <= _MAX_VERSION}


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()  # follows links, so a swapped link shows as another inode
    except OSError:
        return None
    stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamp if path.is_file() else None
