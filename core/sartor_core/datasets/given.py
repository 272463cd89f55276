"""A data set as Python code gives it: a name or a path, or arrays that are in memory."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from sartor_core.datasets.examples import Examples, Split, from_arrays
from sartor_core.datasets.finding.index import Hints
from sartor_core.datasets.layout import Layout, find
from sartor_core.errors import BadInput

ImagesAndLabels: TypeAlias = tuple[Any, Any]


@dataclass(frozen=True)
class Stored:
    """A built-in data set's name, or a path."""

    name: str
    hints: Hints = Hints()  # noqa: RUF009

    def __str__(self) -> str:
        return self.name

    @cached_property
    def layout(self) -> Layout:
        with reading(self.name):
            if not self.name or not (path := Path(self.name).expanduser()).exists():
                raise BadInput(f"{self} does not exist and is not built in (fashion-mnist, glyphs)")
            return find(path, self.hints)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot read {error.filename or name}: {error.strerror}") from error


@dataclass(frozen=True, eq=False)
class Arrays:
    train: ImagesAndLabels  # everything, if there is no test part
    test: ImagesAndLabels | None = None

    def __str__(self) -> str:
        return "arrays"

    def read(self, split: Split) -> Examples:
        pair = self.test if split == "test" and self.test else self.train
        try:
            images, labels = map(np.asarray, pair)
        except ValueError as error:
            raise BadInput(f"the images must all have one size: {error}") from error
        if images.dtype.kind in "UO":
            raise BadInput("the images must be pixels; put files in a folder for each class")
        if hasattr(pair[1], "columns") and labels.shape[1] > 1:  # one-hot, from pandas
            labels = pair[1].columns.to_numpy()[from_arrays(str(self), images, labels).labels]
        elif labels.dtype.kind in "UO":
            for at, label in enumerate(np.asarray(pair[1], object).ravel()):
                if not isinstance(label, str) and str(label) in ("None", "nan", "<NA>"):
                    raise BadInput(f"image {at} has no label")
        if labels.dtype.kind == "O":
            labels = np.array(labels.tolist())
        return from_arrays(str(self), images, labels)


Data: TypeAlias = Stored | Arrays
Given: TypeAlias = Data | str | os.PathLike[str] | ImagesAndLabels


def as_data(given: Given, hints: Hints = Hints()) -> Data:  # noqa: B008
    if isinstance(given, Stored | Arrays):
        return given
    if isinstance(given, str | os.PathLike):
        return Stored(os.fspath(given), hints)
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise BadInput(
            "the data must be a name, a path, (images, labels), or "
            "((train_images, train_labels), (test_images, test_labels))"
        )
    are_pairs = all(isinstance(pair, tuple) and len(pair) == 2 for pair in given)
    return Arrays(*given) if are_pairs else Arrays(given)


def as_several(given: Sequence[Given], hints: Hints) -> list[Data]:
    """The hints are for the first, which the others join."""
    return [as_data(given[0], hints), *map(as_data, given[1:])]
