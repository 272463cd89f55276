"""`sartor.train`, which joins training to the client's `Model`."""

import os
from typing import Any, Unpack

from sartor_client.local import Model
from sartor_core.console.terminal import Terminal
from sartor_core.datasets import Given, Hints, as_several
from sartor_core.datasets.finding.index import Level
from sartor_core.progress import Listener, reporting_to
from sartor_training.commands import job
from sartor_training.commands.flags import Flags


def train(
    data: Given | Any = "fashion-mnist",
    y: Any = None,
    *,
    quiet: bool = False,
    label_column: str | int | None = None,
    group_column: str | int | None = None,
    label_folder: Level | None = None,
    **flags: Unpack[Flags],
) -> Model:
    """Fit a model. No file is written unless you give `out`, or call its `save`.

    `data` is what `--data` takes or a list of paths, or images with their labels in `y`, or
    (images, labels), or ((train_images, train_labels), (test_images, test_labels)). The keyword
    arguments are the flags of `sartor train`. Unless `quiet`, it shows its progress.
    """
    hints = Hints.of(label_column, group_column, label_folder)
    with reporting_to(Listener() if quiet else Terminal()):
        run, path = job.train(as_several(_data_sets(data, y), hints), flags, always_write=False)
    return Model(run.content, path.stem)


def _data_sets(data: Any, y: Any) -> list[Given]:
    if y is not None:
        return [(data, y)]
    are_paths = isinstance(data, list) and all(isinstance(each, str | os.PathLike) for each in data)
    return list(data) if are_paths and data else [data]
