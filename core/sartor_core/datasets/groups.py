"""Finds the images that must stay on one side of every split: copies, frames, shots of one item.

No fixed likeness marks those, since all X-rays are alike and no two shoes are. What marks them is
a gap: they are much closer to each other than any of them is to anything else.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Floats, Integers, Pixels, unit_length
from sartor_core.datasets.examples import Examples
from sartor_core.imaging.resize import reshaped

THUMBNAIL = (8, 8, 3)

# How many times as far the nearest outsider must be as the members are from each other.
_COPY_GAP, _SHOT_GAP, _BURST_GAP = 3.0, 1.3, 1.1
_MOST_COPY_DISTANCE = 0.1  # 1 less the correlation of their thumbnails
_MOST_OF_A_CLASS = 0.6  # a larger cluster is the class itself
_NEIGHBOURS, _BLOCK = 30, 512
_MOST_SMALL_IMAGES = 5000  # among more, only exact copies are looked for


def copies(examples: Examples) -> Integers:
    """A group for each image, by its pixels and by what the data set says.

    Copies may have been turned, mirrored, resized or shifted a little."""
    ways: list[NDArray[Any]] = [] if examples.file_keys is None else [examples.file_keys]
    if examples.given_groups is not None:
        ways.append(np.array([name or f"\0{at}" for at, name in enumerate(examples.given_groups)]))
    if (small := examples.thumbnails) is None:
        ways.append(_exact(examples))
        if len(examples) <= _MOST_SMALL_IMAGES:
            small = np.asarray(reshaped(examples.images, THUMBNAIL))
    if small is not None:
        centred = small - small.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
        views = [unit_length(view.reshape(len(view), -1)) for view in _turns(centred)]
        ways.append(_clusters(views, examples.labels, _COPY_GAP, _MOST_COPY_DISTANCE, mixed=True))
    return joined(ways)


def shots(features: Floats, labels: Integers) -> Integers:
    """A group for each image, by a backbone's features."""
    views = [unit_length(unit_length(features) - unit_length(features).mean(axis=0))]
    groups = _clusters(views, labels, _SHOT_GAP)
    # Where most photos have company, they were taken in bursts, whose edges are less sharp.
    in_bursts = np.mean(np.bincount(groups)[groups] > 1) > 0.5
    return joined([groups, _clusters(views, labels, _BURST_GAP)]) if in_bursts else groups


def joined(ways: Iterable[NDArray[Any]]) -> Integers:
    """Images share a group if any way gives them one value. It has its first member's number."""
    numbered = [np.unique(way, return_inverse=True)[1] for way in ways]
    groups, before = np.arange(len(numbered[0])), -1
    while groups.sum() != before:
        before = groups.sum()
        for way in numbered:
            first = np.full(len(groups), len(groups))
            np.minimum.at(first, way, groups)
            groups = first[way]
    return groups


def independent_count(groups: Integers) -> float:
    """How many separate images these are worth, if those of a group are right or wrong together."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / max(1, np.square(sizes).sum()))


def _turns(images: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for side in (images, images.swapaxes(1, 2)):
        yield from (np.rot90(side, turn, (1, 2)) for turn in range(4))


def _exact(examples: Examples) -> NDArray[Any]:
    """A checksum that is the same however the image is turned."""
    shape = examples.images.shape[1:]
    random = np.random.default_rng(0).integers(1 << 24, size=(1, *shape)).astype(float)
    weights = np.stack([turn.ravel() for turn in _turns(random) if turn.shape[1:] == shape], axis=1)
    blocks: Iterator[Pixels] = (
        np.asarray(examples.images[at : at + _BLOCK]) for at in range(0, len(examples), _BLOCK)
    )
    sums = [block.reshape(len(block), -1) @ weights for block in blocks]
    return np.sort(np.concatenate(sums), axis=1)[:, :2].copy().view(complex)[:, 0]


def _links(views: list[Floats]) -> Iterator[tuple[float, int, int]]:
    """Each image with its nearest few, as they are in any view; the shortest link first."""
    count, nearest, distances = len(views[0]), [], []
    neighbours = min(_NEIGHBOURS, count - 1)
    for start in range(0, count, _BLOCK):
        rows = views[0][start : start + _BLOCK]
        alike = rows @ views[0].T
        for view in views[1:]:
            np.maximum(alike, rows @ view.T, out=alike)
        np.fill_diagonal(alike[:, start:], -2)
        nearest.append(np.argpartition(alike, -neighbours, axis=1)[:, count - neighbours :].copy())
        distances.append(1 - np.take_along_axis(alike, nearest[-1], axis=1))
    lengths, others = np.concatenate(distances).ravel(), np.concatenate(nearest).ravel()
    order = np.argsort(lengths, kind="stable")
    ones = order // max(1, neighbours)
    return zip(lengths[order].tolist(), ones.tolist(), others[order].tolist(), strict=True)


def _clusters(
    views: list[Floats], labels: Integers, gap: float, longest: float = 2, mixed: bool = False
) -> Integers:
    """Joins images link by link, and keeps each cluster whose next link comes after a gap.

    A `mixed` one has several labels, as copies can. Such shots are only of things that look alike.
    """
    cluster_of, groups = list(range(len(labels))), np.arange(len(labels))
    members, reach = {at: [at] for at in cluster_of}, dict[int, float]()
    limits = _MOST_OF_A_CLASS * np.bincount(labels)

    def keep(cluster: int, next_link: float) -> None:
        if reach.get(cluster, np.inf) <= min(longest, next_link / gap):
            counts = Counter(labels[members[cluster]].tolist())
            is_small = all(count <= limits[label] for label, count in counts.items())
            if is_small and (mixed or len(counts) == 1):
                groups[members[cluster]] = min(members[cluster])

    for length, one, other in _links(views):
        if (large := cluster_of[one]) != (small := cluster_of[other]):
            keep(large, length)
            keep(small, length)
            if len(members[large]) < len(members[small]):
                large, small = small, large
            for at in members[small]:
                cluster_of[at] = large
            members[large] += members.pop(small)
            reach[large] = max(length, 1e-6)
    for cluster in members:  # no link leads out of these
        keep(cluster, np.inf)
    return groups
