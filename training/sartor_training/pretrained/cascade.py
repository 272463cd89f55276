"""A small network answers first, and passes on the photos that it doubts or finds unfamiliar.

Its doubt is the margin between its two highest logits.
"""

from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from sartor_core.arrays import Flags, Floats
from sartor_core.datasets import Examples
from sartor_training.export.graph import Graph
from sartor_training.fitting.validation import Validation
from sartor_training.pretrained.stage import Stage

_MOST_LOSS = 0.005  # of accuracy, against the better network
_MOST_PASSED = 0.9  # beyond that share, asking the small network first saves nothing


@dataclass(frozen=True)
class Cascade:
    """It has a stage's `validation`, `seconds`, `scores` and `export`."""

    small: Stage
    large: Stage
    least_margin: float

    @property
    def passed_share(self) -> float:
        return float(self._passed_in_validation.mean())

    @property
    def validation(self) -> Validation:
        small, large = self.small.validation, self.large.validation
        logits = np.where(self._passed_in_validation[:, None], large.logits, small.logits)
        return replace(small, logits=logits)

    @property
    def seconds(self) -> float:
        return self.small.seconds + self.passed_share * self.large.seconds

    def scores(self, photos: Examples) -> tuple[Floats, Floats]:
        logits, distances = self.small.scores(photos)
        if (passed := self._passes(logits, distances)).any():
            logits[passed], distances[passed] = self.large.scores(photos[passed])
        return logits, distances

    def export(self, graph: Graph, images: str) -> tuple[str, str]:
        logits, distances = self.small.export(graph, images)
        top_two, _ = graph.several("TopK", 2, logits, np.array([2]))
        margins = graph.MatMul(top_two, np.array([1, -1], np.float32))
        passed = graph.Or(
            graph.Less(margins, np.float32(self.least_margin)),
            graph.Greater(distances, np.float32(1)),
        )

        def rows(logits: str, distances: str) -> str:
            return graph.Concat(logits, graph.Unsqueeze(distances, np.array([1])), axis=1)

        def corrected() -> str:
            better = rows(*self.large.export(graph, graph.Compress(images, passed, axis=0)))
            return graph.ScatterND(first, graph.Transpose(graph.NonZero(passed)), better)

        first = rows(logits, distances)
        is_any = graph.Cast(graph.ReduceSum(graph.floats(passed)), to=TensorProto.BOOL)
        final, classes = graph.either(is_any, corrected, first), len(self.small.b)
        return graph.Gather(final, np.arange(classes), axis=1), graph.Gather(
            final, np.array(classes), axis=1
        )

    @property
    def _passed_in_validation(self) -> Flags:
        return self._passes(self.small.validation.logits, self.small.distances)

    def _passes(self, logits: Floats, distances: Floats) -> Flags:
        return np.asarray((_margins(logits) < self.least_margin) | (distances > 1))


def cheapest(small: Stage, large: Stage) -> Stage | Cascade:
    """Of the two and their cascades, that which validates within half a point of the better."""
    fair = small.validation.fair
    # Some is set aside for chance, so under a hundred photos cannot vouch for the small network.
    errors = _MOST_LOSS * fair.sum()
    if (allowed := errors - 0.7 * errors**0.5) <= 0:
        return large
    lost = (large.validation.right.astype(int) - small.validation.right) * fair
    if lost.sum() <= allowed:
        return small
    margins = _margins(small.validation.logits)
    kept = np.flatnonzero(small.distances <= 1)
    surest_first = kept[np.argsort(-margins[kept])]
    too_many = np.flatnonzero(np.cumsum(lost[surest_first]) > allowed)
    # The limit goes beside the last photo that may stay, and not beside the error that follows it.
    staying = surest_first[: too_many[0]] if len(too_many) else surest_first
    if len(staying) < (1 - _MOST_PASSED) * len(margins):
        return large
    return Cascade(small, large, float(margins[staying[-1]]))


def _margins(logits: Floats) -> Floats:
    return np.asarray(np.diff(np.sort(logits)[:, -2:])[:, 0])
