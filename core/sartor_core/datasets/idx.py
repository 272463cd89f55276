"""IDX files, the format of MNIST and its kin."""

import gzip
import io
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sartor_core.errors import BadInput
from sartor_core.limits import MIB
from sartor_core.text import dimensions

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_array(path: Path) -> NDArray[Any]:
    """Read one file. Its first bytes, not its name, say whether it is zipped."""
    with path.open("rb") as file:
        try:
            return _parse(path, gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BadInput(f"{path} is truncated or damaged: {error}") from error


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
            f"but it holds {len(content):,}{' or more' if len(content) > expected else ''}"
        )
    return np.frombuffer(content, dtype).reshape(shape)
