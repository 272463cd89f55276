"""Decodes many small grey PNG files at once. Opening each would take most of the time."""

import struct
import zlib
from collections.abc import Iterable

import numpy as np
from PIL import Image

from sartor_core.arrays import Pixels

_END = b"\0\0\0\0IEND\xaeB`\x82"
_LAST_FILTER = 4


def read_plain(files: Iterable[bytes], height: int, width: int) -> dict[int, Pixels]:
    """By position, those files that hold 8-bit grey pixels of this size and nothing else."""
    header = b"IHDR" + struct.pack(">IIB4x", width, height, 8)
    start = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + zlib.crc32(header).to_bytes(4)
    found = {
        at: rows for at, file in enumerate(files) if (rows := _rows(file, start, height, width))
    }
    if not found:
        return {}
    # They become one tall image. A row is predicted from the one above, so each gets black there.
    black = bytes(1 + width)
    tall = zlib.compress(black + black.join(found.values()), level=0)
    image = Image.frombytes("L", (width, len(found) * (1 + height)), tall, "zip", "L")
    return dict(zip(found, np.asarray(image).reshape(-1, 1 + height, width)[:, 1:], strict=True))


def _rows(file: bytes, start: bytes, height: int, width: int) -> bytes | None:
    """Each is the number of its filter, and then its filtered pixels."""
    data = file[len(start) + 8 : -len(_END) - 4]  # between its length and name, and its checksum
    if not (file.startswith(start + len(data).to_bytes(4) + b"IDAT") and file.endswith(_END)):
        return None
    stream, size = zlib.decompressobj(), height * (1 + width)
    try:
        rows = stream.decompress(data, size + 1)
    except zlib.error:
        return None
    is_sound = stream.eof and len(rows) == size and max(rows[:: 1 + width]) <= _LAST_FILTER
    return rows if is_sound else None
