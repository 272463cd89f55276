"""The catalog's rules: which model answers, which may be loaded, and which stay."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from sartor_core.card import Card
from sartor_core.errors import (
    BadModel,
    MissedGate,
    ModelChanged,
    ModelNotFound,
    SartorError,
    Unavailable,
)
from sartor_core.form import described
from sartor_core.text import quoted
from sartor_server.models.discovery import Slot
from sartor_server.models.loading import Model
from sartor_server.settings import Gate


@dataclass(frozen=True)
class Listing:
    """What is served at one moment. It never changes, so any thread may read it."""

    default_name: str = ""
    models: dict[str, dict[int, Model]] = field(default_factory=dict)  # by name, then version
    refused: dict[Slot, str] = field(default_factory=dict)  # with the reasons

    @classmethod
    def of(cls, default_name: str, served: Mapping[Slot, Model], refused: dict[Slot, str]) -> Self:
        """The first model to be served alone becomes the default, and later ones leave it so."""
        models: dict[str, dict[int, Model]] = {}
        for slot in sorted(served):
            models.setdefault(slot.name, {})[slot.version] = served[slot]
        if not default_name and len(models) == 1:
            [default_name] = models
        return cls(default_name, models, refused)

    def __iter__(self) -> Iterator[Model]:
        return (model for versions in self.models.values() for model in versions.values())

    @cached_property
    def newest(self) -> dict[str, Model]:
        """By name, and the default model's also under no name."""
        newest = {name: versions[max(versions)] for name, versions in self.models.items()}
        if self.default_name in newest:
            newest[""] = newest[self.default_name]
        return newest

    def find(self, name: str = "", version: int = 0, digest: str = "") -> Model:
        if not version and not digest and name in self.newest:
            return self.newest[name]
        versions = self.models.get(name or self.default_name)
        if not versions:
            raise self._no_model(name or self.default_name)
        if version and version not in versions:
            raise ModelNotFound(f"there is no version {version}; the versions are {list(versions)}")
        for model in [versions[version]] if version else reversed(versions.values()):
            if not digest or model.digest == digest:
                return model
        raise ModelChanged(f"{model.name} no longer has the digest {quoted(digest)}")

    def _no_model(self, name: str) -> SartorError:
        if not self.models and not name:
            return Unavailable("the server has no model yet")
        problem = f"there is no model {quoted(name)}" if name else "the request names no model"
        return ModelNotFound(f"{problem}; the models are {quoted(list(self.models), 600)}")


def check_candidate(candidate: Model, replaces: Card | None, gate: Gate | None) -> None:
    """What a model must pass before it serves, in the server and in `sartor publish` alike."""
    if replaces:
        _check_can_replace(candidate.card, replaces)
    if gate:
        _check_gate(candidate, gate)


def still_wanted(served: Collection[Slot], on_disk: Collection[Slot]) -> set[Slot]:
    """Models whose files remain, and the last working one of a name that has only bad files."""
    wanted = {slot for slot in served if slot in on_disk}
    stranded = {slot.name for slot in on_disk} - {slot.name for slot in wanted}
    newest = {slot.name: slot for slot in sorted(served) if slot.name in stranded}
    return wanted | set(newest.values())


def _check_can_replace(candidate: Card, current: Card) -> None:
    """Callers rely on the image size and on what each label number means."""
    if candidate.shape != current.shape:
        change = f"image size from {described(current.shape)} to {described(candidate.shape)}"
    elif candidate.labels != current.labels:
        change = f"labels from {quoted(current.labels, 200)} to {quoted(candidate.labels, 200)}"
    else:
        return
    raise BadModel(f"it changes the {change}; use another name, or --allow-changes")


def _check_gate(model: Model, gate: Gate) -> None:
    from sartor_core.datasets.matching import examples_for
    from sartor_core.metrics import Outcomes

    examples, _ = examples_for(model.card, gate.data)
    accuracy = Outcomes.of(examples.labels, model.run(examples.images).probabilities).accuracy
    if accuracy < gate.min_accuracy:
        raise MissedGate(
            f"its accuracy on the gate data is {accuracy:.2%}, below {gate.min_accuracy:.2%}"
        )
