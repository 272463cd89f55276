"""What the SDK returns: arrays for a million images, and a view into them for one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

import numpy as np

from sartor_client import tables
from sartor_core.arrays import Flags, Floats, Integers, Pixels
from sartor_core.errors import BadInput, BadModel, ModelNotFound, Unavailable
from sartor_core.inference.answers import FLAGS, PICTURES, Answers, joined
from sartor_core.model.card import Card
from sartor_core.text import counted, quoted

if TYPE_CHECKING:
    import pandas


class ModelRef(NamedTuple):
    name: str
    version: int
    digest: str

    def __str__(self) -> str:
        return f"{self.name} version {self.version}"


class ModelInfo(NamedTuple):
    ref: ModelRef
    card: Card


class Refusal(NamedTuple):
    name: str
    version: int
    reason: str


class RolloutStatus(NamedTuple):
    role: str  # live, canary, shadow, rolled back or stored
    traffic: float  # its percentage of the requests that pin no version


class Listing(NamedTuple):
    models: list[ModelInfo]
    default: str
    refused: list[Refusal]
    unreadable: list[Refusal]  # served, but with a card that this release cannot read
    statuses: dict[ModelRef, RolloutStatus]

    def version_as(self, role: str, name: str) -> ModelRef | None:
        found = (
            ref for ref, status in self.statuses.items() if (ref.name, status.role) == (name, role)
        )
        return next(found, None)

    def find(self, name: str = "", version: int = 0) -> ModelInfo:
        """That version, or else the live one."""
        if not self.models and not self.unreadable:
            raise Unavailable("the server has no model yet")
        name = name or self.default
        readable = {served.ref.version: served for served in self.models if served.ref.name == name}
        reasons = {
            refusal.version: refusal.reason for refusal in self.unreadable if refusal.name == name
        }
        live = self.version_as("live", name)
        chosen = version or (live.version if live else max([*readable, *reasons], default=0))
        if chosen in reasons:
            raise BadModel(f"cannot use {name} version {chosen}: {reasons[chosen]}")
        if chosen in readable:
            return readable[chosen]
        wanted = quoted(name) + (f" of version {version}" if version else "")
        problem = f"there is no model {wanted}" if name else "name a model with --model"
        served = ", ".join(str(model.ref) for model in self.models)
        raise ModelNotFound(f"{problem}; the server has {served}")


@dataclass(eq=False, repr=False)  # freezing it would take a tenth of a small call's time
class Predictions:
    """One model's answers for a batch. Indexing an image that failed raises its error."""

    model: ModelRef
    classes: list[str]
    answers: Answers
    seconds: float  # from sending to the answer; for joined batches, the longest
    paths: Sequence[str | None] = ()  # from `classify_batch`, if any image was given by its path
    index: Any = None  # of the pandas Series that the images came in, so that rows line up with it

    @property
    def labels(self) -> list[str | None]:
        return [self.classes[at] if at >= 0 else None for at in self.label_ids.tolist()]

    @property
    def label_ids(self) -> Integers:
        """-1 where the image failed."""
        return self.answers.label_ids

    @property
    def confidences(self) -> Floats:
        return self.answers.confidences

    @property
    def probabilities(self) -> Floats:
        return self.answers.probabilities

    @property
    def unfamiliar(self) -> Flags:
        """Far from the training images. Only `pretrained` models can tell."""
        return self.answers.all_flags["unfamiliar"]

    @property
    def uncertain(self) -> Flags:
        """Too doubtful to act on. Only a model with a decision rule says so."""
        return self.answers.all_flags["uncertain"]

    @property
    def pictures(self) -> Pixels | None:
        """What the model saw, if that was asked for."""
        return self.answers.extras.get(PICTURES)

    @property
    def errors(self) -> Mapping[int, BadInput]:
        """By position."""
        return self.answers.failures

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        answers, seconds = (
            joined([part.answers for part in parts]),
            max(part.seconds for part in parts),
        )
        return cls(parts[0].model, parts[0].classes, answers, seconds)

    def split(self, counts: Sequence[int]) -> list[Self]:
        """The reverse of `join`."""
        ends = pairwise(accumulate(counts, initial=0))
        return [self[start:stop] for start, stop in ends] if len(counts) > 1 else [self]

    def with_errors(self, errors: Mapping[int, BadInput]) -> Self:
        """A file that cannot be read is passed on empty, and only the client knows why."""
        return replace(self, answers=self.answers.with_reasons(errors)) if errors else self

    def with_sources(self, images: Any, paths: Sequence[str | None]) -> Self:
        """With what is known of where the images came from."""
        index = images.index if hasattr(images, "iloc") else None
        if index is None and not any(paths):
            return self
        return replace(self, paths=paths if any(paths) else (), index=index)

    def to_pandas(self, probabilities: bool = False) -> "pandas.DataFrame":
        """A row for each image, also for one that failed. It can have a column for each class."""
        columns = self._columns(len(self))
        if probabilities:
            shares = np.where(self.label_ids[:, np.newaxis] < 0, np.nan, self.probabilities)
            columns |= {
                f"p({name})": share for name, share in zip(self.classes, shares.T, strict=True)
            }
        texts = dict.fromkeys(["path", "label", "error"], "string")
        frame = tables.data_frame(columns, texts | {"label_id": "Int32"})
        return frame if self.index is None else frame.set_axis(self.index)

    def _columns(self, count: int) -> dict[str, Any]:
        label_ids = self.label_ids[:count]
        errors = np.full(len(label_ids), None)
        for at, error in self.errors.items():
            errors[at : at + 1] = str(error)
        return ({"path": self.paths[:count]} if self.paths else {}) | {
            "label": np.array([*self.classes, None], object)[label_ids],
            "label_id": np.array([*range(len(self.classes)), None], object)[label_ids],
            "confidence": np.where(label_ids < 0, np.nan, self.confidences[:count]),
            **{name: flag[:count] for name, flag in self.answers.all_flags.items()},
            "error": errors,
        }

    def _summary(self) -> str:
        counts = {"failed": len(self.errors)}
        counts |= {name: int(flag.sum()) for name, flag in self.answers.flags.items()}
        marked = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
        return f"{counted(len(self), 'image')} by {self.model}{marked}"

    def __repr__(self) -> str:
        counts = np.bincount(self.label_ids[self.label_ids >= 0], minlength=1)
        commonest = [at for at in np.argsort(-counts, kind="stable")[:4] if counts[at]]
        listed = [f"{counts[at]:,} {self.classes[at]!r}" for at in commonest[:3]]
        if len(commonest) > 3:
            listed.append("…")
        return f"<Predictions for {self._summary()}{': ' if listed else ''}{', '.join(listed)}>"

    def _repr_html_(self) -> str:
        shown = f"; the first {tables.ROWS_SHOWN}" if len(self) > tables.ROWS_SHOWN else ""
        return tables.html(self._summary() + shown, self._columns(tables.ROWS_SHOWN))

    def __len__(self) -> int:
        return len(self.answers)

    @overload
    def __getitem__(self, index: int) -> "Prediction": ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> "Prediction | Self":
        if isinstance(index, slice):
            answers, paths = self.answers.rows(index), self.paths[index]
            rows = None if self.index is None else self.index[index]
            return type(self)(self.model, self.classes, answers, self.seconds, paths, rows)
        index = range(len(self))[index]
        if index in self.errors:
            raise self.errors[index]
        return Prediction(self, index)

    def __iter__(self) -> Iterator["Prediction"]:
        return (self[at] for at in range(len(self)))


class Prediction:
    """The answer for one image."""

    __slots__ = ("_batch", "_index")

    def __init__(self, batch: Predictions, index: int) -> None:
        self._batch, self._index = batch, index

    @property
    def label(self) -> str:
        return self._batch.classes[self.label_id]

    @property
    def label_id(self) -> int:
        return int(self._batch.label_ids[self._index])

    @property
    def confidence(self) -> float:
        return float(self._batch.confidences[self._index])

    @property
    def unfamiliar(self) -> bool:
        """Whether the image is so unlike the training images that the label is a mere guess."""
        return self.flags["unfamiliar"]

    @property
    def uncertain(self) -> bool:
        """Whether the model's decision rule finds the label too doubtful to act on."""
        return self.flags["uncertain"]

    @property
    def flags(self) -> dict[str, bool]:
        given = self._batch.answers.extras
        return {name: name in given and bool(given[name][self._index]) for name in FLAGS}

    @property
    def probabilities(self) -> dict[str, float]:
        row = self._batch.probabilities[self._index].tolist()
        return dict(zip(self._batch.classes, row, strict=True))

    @property
    def picture(self) -> Pixels | None:
        """What the model saw, if that was asked for."""
        return None if self._batch.pictures is None else self._batch.pictures[self._index]

    @property
    def model(self) -> ModelRef:
        return self._batch.model

    def top(self, count: int) -> list[tuple[str, float]]:
        """The label, and then the likeliest other classes."""
        label, entries = self.label, self.probabilities.items()
        return sorted(entries, key=lambda entry: (entry[0] != label, -entry[1]))[:count]

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each class, the likeliest first."""
        return tables.data_frame(self._columns(len(self._batch.classes)), {"label": "string"})

    def _columns(self, count: int) -> dict[str, Any]:
        return dict(zip(["label", "probability"], zip(*self.top(count), strict=True), strict=True))

    def _repr_html_(self) -> str:
        marks = [name.capitalize() for name, is_set in self.flags.items() if is_set]
        mark = f"{', '.join(marks)}. Best guess: " if marks else ""
        return tables.html(f"{mark}{self.label}, by {self.model}", self._columns(5))

    def __repr__(self) -> str:
        mark = "".join(f", {name}=True" for name, is_set in self.flags.items() if is_set)
        return f"Prediction(label={self.label!r}, confidence={self.confidence:.3f}{mark})"
