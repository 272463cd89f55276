"""IDX files, the format of MNIST and its kin."""

import gzip
import io
import math
import re
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sartor_core.datasets.examples import Examples, Split, from_arrays
from sartor_core.errors import BadInput
from sartor_core.files import visible
from sartor_core.limits import MIB
from sartor_core.text import dimensions

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(.*?)[-._]?(images|labels)([-._]idx\d[-._]?\w*|\.idx)?(\.gz)?", re.IGNORECASE)
_PREFIXES: dict[Split, tuple[str, ...]] = {"train": ("train",), "test": ("t10k", "test")}


def read_array(path: Path) -> NDArray[Any]:
    """Read one file. Its first bytes, not its name, say whether it is zipped."""
    with path.open("rb") as file:
        try:
            return _parse(path, gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BadInput(f"{path} is truncated or damaged: {error}") from error


def read_pair(images: Path, labels: Path) -> Examples:
    return from_arrays(images, read_array(images), read_array(labels))


def pairs_in(folder: Path) -> dict[str, dict[str, Path]]:
    """The IDX files of a folder, by the prefix of their names and then by what they hold."""
    found: dict[str, dict[str, Path]] = {}
    for path in visible(folder):
        if (name := _NAME.fullmatch(path.name)) and path.is_file():
            found.setdefault(name[1].lower(), {}).setdefault(name[2].lower(), path)
    return found


def read(path: Path, split: Split) -> Examples:
    """Read a folder's pair of files for a split, or one file with its partner."""
    pairs = pairs_in(path if path.is_dir() else path.parent)
    if not path.is_dir():
        if not (name := _NAME.fullmatch(path.name)):
            raise BadInput(
                f"{path} is not a data set: expected .csv, .npz, a folder, "
                "or IDX files with `images` and `labels` in their names"
            )
        pairs = {name[1].lower(): pairs[name[1].lower()] | {name[2].lower(): path}}
    chosen = [prefix for prefix in pairs if len(pairs) == 1 or prefix.endswith(_PREFIXES[split])]
    if len(chosen) != 1:
        raise BadInput(f"{path} has the IDX sets {sorted(pairs)}; name the images file to use")
    pair = pairs[chosen[0]]
    if missing := {"images", "labels"} - pair.keys():
        raise BadInput(f"{next(iter(pair.values()))} has no {missing.pop()} file beside it")
    return replace(read_pair(pair["images"], pair["labels"]), undivided=len(pairs) == 1)


def _parse(path: Path, file: io.BufferedIOBase) -> NDArray[Any]:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 0 < magic[3] <= 4:
        raise BadInput(f"{path} is not an IDX file: it starts with {magic!r}")
    if len(sizes := file.read(4 * magic[3])) < 4 * magic[3]:
        raise BadInput(f"{path} is truncated within its header")
    shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_TYPES[magic[2]])
    if not (expected := math.prod(shape) * dtype.itemsize):
        raise BadInput(f"{path} is empty: its header gives the shape {dimensions(shape)}")
    # Growing with what is really there keeps a false header from claiming the memory.
    content = bytearray()
    while len(content) <= expected and (block := file.read(MIB)):
        content += block
    if len(content) != expected:
        fault = "is truncated" if len(content) < expected else "is too long"
        raise BadInput(
            f"{path} {fault}: its header gives the shape {dimensions(shape)}, {expected:,} bytes, "
            f"but it holds {len(content):,}{' or more' * (len(content) > expected)}"
        )
    return np.frombuffer(content, dtype).reshape(shape)
