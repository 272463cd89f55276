"""How well a model did on labelled images."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sartor_client import tables
from sartor_client.results import ModelInfo
from sartor_core.arrays import Flags, Floats
from sartor_core.datasets import Examples, matching
from sartor_core.statistics import promises
from sartor_core.statistics.metrics import Outcomes, wilson_interval
from sartor_core.text import printable

if TYPE_CHECKING:
    import pandas


class Guard(NamedTuple):
    """What more is kept for a model whose rule guards a class."""

    likeliest: Outcomes  # as they would be without the rule
    scores: Floats  # that class's probability


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    model: ModelInfo
    examples: Examples
    outcomes: Outcomes
    seconds: float
    flags: dict[str, Flags]
    latencies: list[float]  # of each batch
    resent: int
    notes: list[str]  # on how the images were chosen, and what may be wrong with them
    guard: Guard | None = None

    @property
    def total(self) -> int:
        return len(self.outcomes)

    @property
    def correct(self) -> int:
        return self.outcomes.correct

    @property
    def accuracy(self) -> float:
        return self.outcomes.accuracy

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the accuracy."""
        return wilson_interval(self.correct * self._worth, self.total * self._worth)

    @property
    def likeliest(self) -> Outcomes:
        return self.guard.likeliest if self.guard else self.outcomes

    @property
    def promised(self) -> promises.Figures:
        """How its decision rule did, if it has one."""
        card, outcomes, uncertain = self.model.card, self.outcomes, self.flags["uncertain"]
        return promises.measure(
            card.rule, card.labels, outcomes.truth, outcomes.predicted, uncertain
        )

    def missed_gate(self, min_accuracy: float) -> str | None:
        worth = self._worth if self.model.card.rule else 1
        return promises.missed_gate(self.likeliest.accuracy, min_accuracy, self.promised, worth)

    @cached_property
    def is_seen(self) -> bool:
        """Whether the model has learned from more than a stray few of these images."""
        return matching.trained_share(self.model.card.data, self.examples) > 0.01

    @cached_property
    def _worth(self) -> float:
        return matching.independent_share(self.model.card, self.examples)

    def __getitem__(self, chosen: Flags) -> Self:
        flags = {name: flag[chosen] for name, flag in self.flags.items()}
        guard = (
            Guard(self.guard.likeliest[chosen], self.guard.scores[chosen]) if self.guard else None
        )
        return replace(
            self,
            examples=self.examples[chosen],
            outcomes=self.outcomes[chosen],
            flags=flags,
            guard=guard,
        )

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as `sartor evaluate --json` prints them."""
        outcomes, (model, card) = self.outcomes, self.model
        scores = outcomes.by_class()
        thresholds = [] if self.is_seen else outcomes.thresholds(self._worth)
        percentiles = np.percentile(self.latencies, [50, 90, 99]) * 1000
        return {
            "model": model.name,
            "version": model.version,
            "digest": model.digest,
            "data": self.examples.source,
            "total": len(outcomes),
            "correct": outcomes.correct,
            "accuracy": outcomes.accuracy,
            "accuracy_interval": self.interval,
            "balanced_accuracy": outcomes.balanced_accuracy(),
            "auc": outcomes.auc(),
            "rule": self.promised,
            "top_k_accuracy": {str(k): outcomes.top_k_accuracy(k) for k in (1, 2, 3, 5)},
            "log_loss": outcomes.log_loss(),
            "calibration_error": outcomes.calibration_error(),
            "thresholds": [threshold._asdict() for threshold in thresholds],
            **{name: int(flag.sum()) for name, flag in self.flags.items()},
            "classes": [
                {"label": label}
                | {name: values[at].item() for name, values in scores._asdict().items()}
                for at, label in enumerate(card.labels)
            ],
            "confusion": outcomes.confusion().tolist(),
            "images_per_second": len(outcomes) / self.seconds,
            "batch_latency_ms": dict(zip(["p50", "p90", "p99"], percentiles.tolist(), strict=True)),
            "resent_batches": self.resent,
            "notes": self.notes,
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each image. A file that was skipped has a row too, with its error."""
        frame = tables.data_frame(
            self.columns(), dict.fromkeys(["correct", *self.flags], "boolean")
        )
        skipped = self.examples.unreadable
        frame = frame.reindex(range(len(frame) + len(skipped)))
        frame["error"] = [None] * self.total + list(skipped.values())
        if skipped:
            frame.loc[self.total :, "image"] = list(skipped)
        return frame.astype(dict.fromkeys(["true", "predicted", "error"], "string"))

    def columns(self) -> dict[str, Any]:
        outcomes, labels = self.outcomes, np.array(self.model.card.labels, object)
        return {
            "image": self.examples.image_names,
            "true": labels[outcomes.truth],
            "predicted": labels[outcomes.predicted],
            "confidence": outcomes.confidence,
            "correct": outcomes.right,
            **self.flags,
        }

    def _summary(self) -> str:
        low, high = self.interval
        return (
            f"{self.model.ref} on {self.examples.source}: {self.accuracy:.2%} of {self.total:,} "
            f"right, 95% interval {low:.2%} to {high:.2%}"
        )

    def __repr__(self) -> str:
        return "\n".join(
            map(printable, [f"<Evaluation of {self._summary()}>", *self.notes[: tables.ROWS_SHOWN]])
        )

    def _repr_html_(self) -> str:
        """The classes, with the weakest first."""
        scores = self.outcomes.by_class()
        order = np.lexsort((scores.recall, scores.support == 0))[: tables.ROWS_SHOWN]
        columns = {"class": np.array(self.model.card.labels, object)} | scores._asdict()
        caption = " ".join([f"{self._summary()}.", *self.notes[: tables.ROWS_SHOWN]])
        return tables.html(caption, {name: values[order] for name, values in columns.items()})
