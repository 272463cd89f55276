from dataclasses import replace
from pathlib import Path
from typing import get_args

import click
import numpy as np

from sartor_core import datasets
from sartor_core.console.terminal import (
    OUT_FILE,
    check_outputs,
    say,
)
from sartor_core.errors import BadInput
from sartor_core.imaging.preprocessing import Preprocessing, Scaling
from sartor_training.commands import options
from sartor_training.commands.extras import require_extra

_FOR_PHOTOS = Preprocessing.whole((112, 112, 3), Scaling())


@click.command()
@options.data
@options.labels
@click.option(
    "--split",
    type=click.Choice(get_args(datasets.Split)),
    default="train",
    help="Which part to draw.",
)
@click.option("--count", type=click.IntRange(1, 200), default=30, help="How many images to draw.")
@click.option("--out", type=OUT_FILE, help="The file to write.  [default: images.png]")
def show(
    data: datasets.Data,
    labels: list[str] | None,
    split: datasets.Split,
    count: int,
    out: Path | None,
) -> None:
    """Draw a labelled grid of a data set's images."""
    require_extra("train")
    path = out or Path("images.png")
    check_outputs({"--out": path})
    from sartor_core.datasets import matching
    from sartor_core.datasets.groups import copies
    from sartor_core.imaging.describe import describe
    from sartor_training.commands import figures
    from sartor_training.splits.dividing import in_test_part

    figures.check_path(path, "--out", data, is_default=not out)
    if split == "validation" and split not in datasets.splits_of(data):
        raise BadInput(f"{data} has no validation part beside a test part")
    examples = datasets.load(data, split, for_photos=_FOR_PHOTOS)
    for note in examples.notes:
        say(note)
    if examples.undivided and split == "test":
        examples = examples[in_test_part(replace(examples, groups=copies(examples)))]
        if not len(examples):
            raise BadInput(f"{data} has no test split, and too few images to hold any out")
        say("There is no test split, so these are among those that training holds out.")
    if labels:
        numbers = matching.numbers_for(labels, matching.numbers_in(examples))
        examples = matching.with_classes(examples, labels, numbers)
    # Take the classes in turn, so that a data set sorted by class shows them all.
    members = [np.flatnonzero(examples.labels == label) for label in np.unique(examples.labels)]
    in_turn = [group[turn] for turn in range(count) for group in members if turn < len(group)]
    shown = examples[np.array(in_turn[:count])]
    titles = [shown.classes[label] if shown.classes else str(label) for label in shown.labels]
    preprocessing = examples.preprocessing or describe(examples.pixels, examples.transposed)
    figures.draw_images(path, preprocessing.as_shown(shown.pixels), titles)
    click.echo(f"Drew {path}")
