"""The arrays that pass between the parts."""

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from sartor_core.cpus import in_parallel

Pixels = NDArray[np.uint8]  # [H, W] or [H, W, 3] for one image, with N in front for a batch
Floats = NDArray[np.float32]
Integers = NDArray[np.integer]
Flags = NDArray[np.bool_]


Items = TypeVar("Items", bound=Any)


def evenly_spaced(items: Items, about: int) -> Items:
    """A sample of at least that many, if there are so many, and fewer than twice as many."""
    return cast(Items, items[:: max(1, len(items) // about)])


class LazyImages:
    """Stands in for a batch that would not fit in memory. `np.asarray` makes its pixels."""

    def __init__(self, make: Callable[[int], Pixels], count: int, shape: tuple[int, ...]) -> None:
        self._make = make
        self.shape = (count, *shape)

    def __len__(self) -> int:
        return self.shape[0]

    @overload
    def __getitem__(self, chosen: int) -> Pixels: ...
    @overload
    def __getitem__(self, chosen: slice | NDArray[Any]) -> Self: ...
    def __getitem__(self, chosen: int | slice | NDArray[Any]) -> Pixels | Self:
        if isinstance(chosen, int):
            return self._make(range(len(self))[chosen])
        kept = (
            range(len(self))[chosen] if isinstance(chosen, slice) else np.arange(len(self))[chosen]
        )
        return type(self)(lambda at: self._make(int(kept[at])), len(kept), self.shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        pixels = np.empty(self.shape, np.uint8)
        for at, image in enumerate(in_parallel(self._make, range(len(self)))):
            pixels[at] = image
        return pixels


Images = NDArray[Any] | LazyImages  # pixels or, in training, the features that stand for them


def unit_length(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12))
