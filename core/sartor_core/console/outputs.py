"""The one check, made before any work, that a command's outputs destroy nothing."""

import os
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sartor_core.errors import BadInput
from sartor_core.files import is_stream

SIGNATURE = {"Software": "Sartor"}  # the metadata of the PNG files that we write

Identity = tuple[int, int] | Path  # a file's device and inode, or where it will be


def check(outputs: Mapping[str, Path | None], inputs: Iterable[Path]) -> None:
    """`outputs` has each path under its flag. Links and other spellings of a path hide nothing."""
    flags: dict[Identity, str] = {}
    for flag, path in outputs.items():
        if path is None or is_stream(path):
            continue
        _check_writable(flag, path)
        if (other := flags.setdefault(identity(path), flag)) != flag:
            raise BadInput(f"{other} and {flag} both name {path}; give each a file of its own")
    if flag := flags.get(_standard_output(), ""):
        raise BadInput(f"{flag} names the file that standard output goes to; choose another")
    if any(isinstance(key, tuple) for key in flags):  # else there is no need to list the inputs
        for source in inputs:
            if flag := flags.get(identity(source), ""):
                raise BadInput(f"{flag} would replace {source}, which is an input; choose another")


def identity(path: Path) -> Identity:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return Path(os.path.normcase(os.path.realpath(path)))
    return status.st_dev, status.st_ino


def is_our_picture(path: Path) -> bool:
    from PIL import Image

    with suppress(Exception), Image.open(path, formats=["PNG"]) as image:
        return SIGNATURE.items() <= image.info.items()
    return False


def _check_writable(flag: str, path: Path) -> None:
    try:
        if path.is_dir():  # as is an empty name
            raise BadInput(f"{flag} needs the name of a file")
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise BadInput(f"cannot write {path}: {nearest} is not a folder that you may write to")


def _standard_output() -> Identity:
    with suppress(OSError, ValueError, AttributeError):
        if stat.S_ISREG((status := os.fstat(sys.stdout.fileno())).st_mode):
            return status.st_dev, status.st_ino
    return Path()
