"""Puts each image on a side, so that no group is on two."""

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Flags
from sartor_core.datasets import Examples
from sartor_core.model.card import Card
from sartor_core.statistics.record import recorded_keys
from sartor_core.text import counted
from sartor_training.splits.reading import Notes

Sides = NDArray[np.str_]  # "train", "validation", "test", or empty for an image that is left out

_FEW_PER_CLASS = 3  # too few to spare one for a test set
_TEST_SHARE, _LEEWAY = 0.2, 0.1  # of each class
_MOST_HELD_OUT = 3000


def divide(
    examples: Examples, splits: Sides, notes: Notes, earlier: Card | None = None
) -> tuple[Sides, bool]:
    """Each image's side, and whether the test part was chosen here."""
    groups, sides = examples.group_ids, splits.astype("U10")
    training, validation, test = (splits == split for split in ("train", "validation", "test"))
    if test.any():
        tainted = training & np.isin(groups, groups[test])
        is_mostly_tainted = tainted[training].mean() > 0.5
        if is_mostly_tainted and training.sum() <= _FEW_PER_CLASS * len(np.unique(examples.labels)):
            notes.say("These few images are both the training and the test set.")
            return sides, False
        if tainted.any():
            copied = np.isin(groups[test], groups[training]).sum()
            notes.say(
                f"{copied:,} of the {test.sum():,} test images have copies, or others of their "
                "group, among the training images."
            )
        if not is_mostly_tainted:
            repeats = validation & np.isin(groups, groups[~validation])
            for left_out, split in (tainted, "training"), (repeats, "validation"):
                if left_out.any():
                    count = counted(left_out.sum(), f"{split} image")
                    notes.say(
                        f"Left out {count} with a copy in another part, to keep the figures fair."
                    )
                sides[left_out] = ""
            return sides, False

    keys = examples.keys()
    sides = np.where(in_test_part(examples, earlier), "test", "train")
    sides[~training & np.isin(keys, keys[training])] = ""
    lack = "That test split is not used" if test.any() else "There is no test split"
    notes.say(f"{lack}, so {np.sum(sides == 'test'):,} images are held out as one.")
    return sides, True


def in_test_part(examples: Examples, earlier: Card | None = None) -> Flags:
    """A group goes where its lowest key would, unless that leaves its class far from a fifth.
    An earlier model's test images stay test images."""
    keys, labels = examples.keys(), examples.labels
    by_key = np.argsort(keys, kind="stable")
    _, firsts, groups = np.unique(examples.group_ids[by_key], True, True)
    groups = groups[np.argsort(by_key)]
    leaders, sizes = by_key[firsts], np.bincount(groups)
    old = earlier.data if earlier and earlier.data and earlier.data.split_by_content else None
    was_tested = np.isin(keys, recorded_keys(earlier) if earlier and old else [])
    is_settled = np.bincount(groups, was_tested) > 0
    chosen = examples.in_test_part(old.moved if old else ())[leaders] | is_settled

    steps = sizes / np.bincount(labels[leaders], sizes)[labels[leaders]]
    shares = np.bincount(labels[leaders], steps * chosen)
    varied = np.unique(groups[(keys != keys[leaders][groups]) & ~is_settled[groups]])
    for group in varied[np.argsort(keys[leaders[varied]])]:
        share = float(shares[label := labels[leaders[group]]])
        moved = share + float(-steps[group] if chosen[group] else steps[group])
        if _misfit(moved) < _misfit(share) > _LEEWAY:
            shares[label], chosen[group] = moved, not chosen[group]
    return np.asarray(chosen[groups])


def held_out(training: Examples, least: float) -> Flags:
    """An eighth at random, or none where that is fewer than `least` groups."""
    numbers, groups = np.unique(training.group_ids, return_inverse=True)
    count = min(len(training) // 8, _MOST_HELD_OUT) * len(numbers) // len(training)
    chosen = np.random.default_rng(0).permutation(len(numbers)) < count
    return np.asarray(chosen[groups] & (count >= least))


def _misfit(share: float) -> float:
    """Nothing to learn from is the worst, and then nothing to test on."""
    return 2 if share > 0.999 else 1 if share < 0.001 else abs(share - _TEST_SHARE)
