"""A short cut for small files that are model input already: they are checked many at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress, groupby, islice
from typing import TypeVar

import numpy as np

from sartor_core.arrays import Pixels
from sartor_core.errors import BadInput
from sartor_core.imaging.convert import stay_unchanged
from sartor_core.imaging.decode import read_small
from sartor_core.imaging.plain_png import read_plain
from sartor_core.imaging.preprocessing import LARGEST_SMALL_SIDE, Preprocessing, Shape

File = TypeVar("File", bound=bytes | memoryview)

_SMALL_FILE = 8192  # bytes
_LEAST, _MOST = 4, 128  # files that are checked together


def with_ready_made(
    files: Iterable[File], preprocessing: Preprocessing, shape: Shape
) -> Iterator[tuple[File, Pixels | None]]:
    """Each file with its pixels, if it has that shape and the conversion would leave it alone."""
    applies = shape == preprocessing.size and max(shape) <= LARGEST_SMALL_SIDE
    applies &= not (preprocessing.scaling or preprocessing.has_own_levels)
    for is_small, run in groupby(files, lambda file: applies and len(file) <= _SMALL_FILE):
        while block := list(islice(run, _MOST if is_small else 1)):
            ready = _unchanged(block, preprocessing) if len(block) >= _LEAST else {}
            yield from zip(block, map(ready.get, range(len(block))), strict=True)


def _unchanged(files: list[File], preprocessing: Preprocessing) -> dict[int, Pixels]:
    size = preprocessing.size
    greys = read_plain(map(bytes, files), *size)
    for at in set(range(len(files))) - greys.keys():
        with suppress(BadInput):  # the conversion will say why
            picture = read_small(bytes(files[at]), max(size), preprocessing.deep_range)
            if picture and picture.grey.shape == size:
                greys[at] = picture.grey
    if not greys:
        return {}
    images = np.stack(list(greys.values()))
    usable = stay_unchanged(images, preprocessing) & (np.ptp(images, axis=(1, 2)) > 0)  # not blank
    return dict(compress(greys.items(), usable))
