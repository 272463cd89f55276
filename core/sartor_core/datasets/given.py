"""A data set as Python code gives it: a name or a path, or arrays that are in memory."""

import os
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sartor_core.datasets.examples import Examples, Split, from_arrays
from sartor_core.errors import BadInput

ImagesAndLabels: TypeAlias = tuple[Any, Any]
Given: TypeAlias = str | os.PathLike[str] | ImagesAndLabels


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


Data: TypeAlias = str | Arrays


def as_data(given: Given) -> Data:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise BadInput(
            "the data must be a name, a path, (images, labels), or "
            "((train_images, train_labels), (test_images, test_labels))"
        )
    are_pairs = all(isinstance(pair, tuple) and len(pair) == 2 for pair in given)
    return Arrays(*given) if are_pairs else Arrays(given)
