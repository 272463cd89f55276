"""Ten 6×6 digits: a data set small enough to work through on paper."""

from importlib import resources

import numpy as np

from sartor_core.datasets.examples import Examples, Split


def load(_split: Split) -> Examples:
    """The same ten images are both the training and the test set."""
    text = (resources.files(__package__) / "glyphs.txt").read_text()
    blocks = [block.split() for block in text.strip().split("\n\n")]
    ink = np.array([[list(row) for row in rows] for _, *rows in blocks]) == "#"
    names = [name for name, *_ in blocks]
    return Examples("glyphs", ink * np.uint8(255), np.arange(len(names)), names)
