"""Finds the model files under a path."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sartor_core.files import visible
from sartor_core.text import printable
from sartor_server.models import rollout
from sartor_server.models.rollout import Rollout

FILE_NAME = "model.onnx"
_MAX_VERSION = 2**63 - 1


class Slot(NamedTuple):
    name: str
    version: int


class Source(NamedTuple):
    place: str  # as text, since every look makes one for every version
    stamp: tuple[int, ...]  # changes whenever the content may have
    rollout: Rollout | None

    @property
    def path(self) -> Path:
        return Path(self.place)

    @property
    def role(self) -> str:
        """Several may say live. The live version is the highest of those that loads."""
        return self.rollout.role if self.rollout else "live"

    @property
    def allows_changes(self) -> bool:
        return bool(self.rollout and self.rollout.allow_changes)


class Found(NamedTuple):
    sources: dict[Slot, Source]
    unreadable: list[Path]  # nothing can be said of the files in these places


def find(root: Path) -> Found:
    """Every `NAME.onnx`, which is version 1, and `NAME/VERSION/model.onnx`, which outranks it."""
    found = Found({}, [])
    try:
        entries = visible(root) if stat.S_ISDIR(root.stat().st_mode) else None
    except OSError:  # also if it is missing: a folder that is being remounted has lost no model
        return Found({}, [root])
    for file in (
        [root] if entries is None else [entry for entry in entries if entry.suffix == ".onnx"]
    ):
        _add(found, Slot(printable(file.stem), 1), str(file))
    for folder in entries or []:
        try:
            name, versions = printable(folder.name), versions_in(folder)
        except OSError:
            found.unreadable.append(folder)
            continue
        for version, place in versions.items():
            _add(found, Slot(name, version), f"{place}/{FILE_NAME}", f"{place}/{rollout.FILE_NAME}")
    return found


def newest_first(sources: Mapping[Slot, Source], name: str) -> list[Slot]:
    return sorted((slot for slot in sources if slot.name == name), reverse=True)


def versions_in(folder: Path) -> dict[int, str]:
    try:
        entries = sorted(
            (entry.name, entry.path) for entry in os.scandir(folder) if entry.name.isdecimal()
        )
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return {int(name): place for name, place in entries if 0 < int(name) <= _MAX_VERSION}


def _add(found: Found, slot: Slot, file: str, rollout_file: str = "") -> None:
    try:
        status = os.stat(file)  # noqa: PTH116 (follows links, so a swapped one is another inode)
        if stat.S_ISREG(status.st_mode):
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            # This is written before the model and read after it, so no canary is seen without it.
            part = rollout.read(rollout_file) if rollout_file else None
            found.sources[slot] = Source(file, stamp, part)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError:
        found.unreadable.append(Path(file))
