"""How much of a folder `sartor label` has sorted after so many labels, beside random order.

python -m benchmarks.labelling FOLDER[:SPLIT]... --labels 0,30,60

A script answers from the true labels. The photos are linked into one folder, under numbers.
"""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from sartor_core import datasets
from sartor_labelling import suggesting
from sartor_labelling.folder import open_folder
from sartor_labelling.photos import Photos
from sartor_labelling.session import Session
from sartor_training.pretrained import backbones

_SEEDS = 10  # of random order


class Point(NamedTuple):
    labels: int
    right: float  # of the whole folder
    at_random: float
    rest_right: float  # of the photos without a label
    estimate: float  # the page's, from its recent suggestions
    slowest_step: float  # seconds


def curve(data: Path, budgets: list[int], split: datasets.Split = "train") -> list[Point]:
    entries = datasets.as_data(data).layout.part(split).entries
    classes, truth = np.unique([entry.label for entry in entries], return_inverse=True)
    with tempfile.TemporaryDirectory() as scratch:
        for at, entry in enumerate(entries):
            Path(scratch, f"{at:06}{entry.path.suffix}").symlink_to(entry.path.resolve())
        root, backbone = Path(scratch), backbones.find(backbones.LARGE)
        folder = open_folder(root, root / "labels.csv", datasets.Hints(), classes.tolist(), [])
        session = Session(folder, photos := Photos(folder.files, None), backbone)
        session.prepare()
        names = {name: [name] for name in folder.classes}
        prior = suggesting.prior(photos, photos.ready, names, backbone, {})

        def right(known: np.ndarray) -> np.ndarray:
            found = suggesting.probabilities(photos.features, prior, np.where(known, truth, -1))
            return (found.argmax(axis=1) == truth) | known

        points, view, slowest, asked = [], session.view(), 0.0, 0
        for budget in budgets:
            while view["tiles"] and asked + len(view["tiles"]) <= budget:
                started, asked = time.perf_counter(), asked + len(view["tiles"])
                labels = [str(classes[truth[tile["photo"]]]) for tile in view["tiles"]]
                session.confirm(view["revision"], labels)
                view = session.view()
                slowest = max(slowest, time.perf_counter() - started)
            known = np.isin(photos.ready, list(session.labels))
            orders = (np.random.default_rng(seed).permutation(len(truth)) for seed in range(_SEEDS))
            at_random = np.mean([right(order < asked) for order in orders])
            estimate = view["recent"]["right"] / max(1, view["recent"]["of"])
            ours = right(known)
            points.append(
                Point(asked, ours.mean(), at_random, ours[~known].mean(), estimate, slowest)
            )
    return points


@click.command(help=__doc__)
@click.argument("sets", nargs=-1, required=True)
@click.option("--labels", default="0,12,30,60", help="The numbers of labels to report at.")
def main(sets: tuple[str, ...], labels: str) -> None:
    for folder, _, split in (entry.partition(":") for entry in sets):
        for point in curve(Path(folder), list(map(int, labels.split(","))), split or "train"):
            print(
                f"{folder}: {point.labels} labels, {point.right:.1%} right, {point.at_random:.1%} "
                f"in random order; the rest {point.rest_right:.1%}, estimated at "
                f"{point.estimate:.0%}; slowest step {point.slowest_step:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
