"""A model's output for some images."""

import numpy as np

from sartor_core.arrays import Flags, Floats, Integers
from sartor_core.card import Card

UNFAMILIAR_DISTANCE = 1


class Scores:
    """The labels are worked out on first use, since a tensor's answer can leave without them."""

    __slots__ = ("_best", "_rows", "_whole", "distances", "probabilities", "seconds")
    _rows: slice  # of `_whole`

    def __init__(self, probabilities: Floats, distances: Floats | None = None) -> None:
        self.probabilities = probabilities  # [N, C]
        self.distances = distances  # [N]; from the training images, if the model measures that
        self.seconds = 0.0  # of the runs that it came from
        self._best: tuple[Integers, Floats] | None = None
        self._whole: Scores | None = None

    @classmethod
    def zeros(cls, count: int, card: Card) -> "Scores":
        distances = np.zeros(count, np.float32) if card.marks_unfamiliar else None
        return cls(np.zeros((count, len(card.labels)), np.float32), distances)

    @property
    def unfamiliar(self) -> Flags | None:
        return None if self.distances is None else self.distances > UNFAMILIAR_DISTANCE

    def put(self, rows: slice | list[int], scores: "Scores") -> None:
        self.probabilities[rows] = scores.probabilities
        self.seconds += scores.seconds
        if self.distances is not None:
            self.distances[rows] = scores.distances

    def part(self, start: int, stop: int) -> "Scores":
        """Some of the rows. All parts share one search for the labels."""
        rows = slice(start, stop)
        distances = None if self.distances is None else self.distances[rows]
        part = Scores(self.probabilities[rows], distances)
        part._whole, part._rows, part.seconds = self, rows, self.seconds
        return part

    def best_of_one(self) -> tuple[int, float]:
        """As `best`, for a single image and without making arrays."""
        label_id = int(self.probabilities.argmax())
        return label_id, self.probabilities.item(label_id)

    def best(self) -> tuple[Integers, Floats]:
        """Each image's likeliest class as an int32, and its probability."""
        if self._whole:
            label_ids, confidences = self._whole.best()
            return label_ids[self._rows], confidences[self._rows]
        if self._best is None:
            count, classes = self.probabilities.shape
            search = _by_columns if count >= 512 and classes <= 32 else _by_rows
            self._best = search(self.probabilities)
        return self._best


def _by_rows(probabilities: Floats) -> tuple[Integers, Floats]:
    label_ids = probabilities.argmax(axis=1)
    row_starts = np.arange(0, probabilities.size, probabilities.shape[1])
    return label_ids.astype("<i4"), probabilities.take(row_starts + label_ids)


def _by_columns(probabilities: Floats) -> tuple[Integers, Floats]:
    """The same result in half the time for many short rows, which NumPy searches one by one."""
    columns = probabilities.T.copy()  # [C, N]
    confidences = columns.max(axis=0)
    from_end = np.arange(len(columns), 0, -1, dtype=np.uint8)[:, np.newaxis]
    first = ((columns == confidences).view(np.uint8) * from_end).max(axis=0, initial=1)
    return np.subtract(len(columns), first, dtype="<i4"), confidences
