"""Which model answers a request."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from sartor_core.errors import ModelNotFound, SartorError, Unavailable
from sartor_core.text import quoted
from sartor_server.models import roles
from sartor_server.models.discovery import Slot, Source
from sartor_server.models.served_model import ServedModel

_GOLDEN_STEP = 100 * (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Release:
    """The versions of one name that get its unpinned requests."""

    live: ServedModel
    canary: ServedModel | None = None
    traffic: float = 0  # the canary's, in percent
    shadow: ServedModel | None = None
    last_rollout: int = 0  # the highest version that was part of a rollout or a rollback

    def __iter__(self) -> Iterator[ServedModel]:
        return filter(None, (self.live, self.canary, self.shadow))

    def __str__(self) -> str:
        text = f"{self.live.name} version {self.live.version} is live"
        if self.canary:
            return f"{text}, and version {self.canary.version} gets {self.traffic:g}%"
        return f"{text}, and version {self.shadow.version} is its shadow" if self.shadow else text


def percentiles() -> Iterator[float]:
    """Numbers from 0 to 100, one for each request. Steps of the golden ratio give a canary its
    share of even a few requests, and fall in with no rhythm of the callers."""
    at = random.uniform(0, 100)
    while True:
        yield (at := (at + _GOLDEN_STEP) % 100)


@dataclass(frozen=True)
class Listing:
    """What is served at one moment. It never changes, so any thread may read it."""

    default_name: str = ""
    releases: dict[str, Release] = field(default_factory=dict)
    loaded: dict[Slot, ServedModel] = field(
        default_factory=dict
    )  # those, and the ones that are pinned
    sources: dict[Slot, Source] = field(default_factory=dict)  # on disk
    refused: dict[Slot, str] = field(default_factory=dict)  # with the reasons

    @cached_property
    def by_name(self) -> dict[str, Release]:
        """With the default model also under no name."""
        default = self.releases.get(self.default_name)
        return self.releases | {"": default} if default else self.releases

    @cached_property
    def shadows(self) -> dict[ServedModel, ServedModel]:
        """By the live model that each follows."""
        return {
            release.live: release.shadow for release in self.releases.values() if release.shadow
        }

    @property
    def warnings(self) -> list[str]:
        """For each rollback that has not taken effect, why not."""
        found = []
        for name, release in self.releases.items():
            if (source := self.sources.get(release.live.slot)) and source.role == "rolled back":
                loading = roles.live(self.sources, name, self._unless_refused)
                refusals = (
                    f"version {slot.version} was refused: {reason}"
                    for slot, reason in sorted(self.refused.items())
                    if slot.name == name
                )
                why = loading and f"version {loading.version} is being loaded and tested"
                found.append(
                    f"{name} version {release.live.version} was rolled back but still serves, "
                    f"since {why or '; '.join(refusals) or 'there is no other'}"
                )
        return found

    def slots(self) -> list[Slot]:
        """Every version that a request may pin, loaded or not."""
        return sorted(self.loaded.keys() | (self.sources.keys() - self.refused.keys()))

    def versions(self, name: str) -> list[int]:
        return [slot.version for slot in self.slots() if slot.name == name]

    def release(self, name: str) -> Release:
        if name not in self.by_name:
            raise self._no_model(name or self.default_name)
        return self.by_name[name]

    def slot(self, name: str, version: int) -> Slot:
        slot = Slot(name or self.default_name, version)
        if slot not in self.loaded and slot not in self.sources:
            if not (versions := self.versions(slot.name)):
                raise self._no_model(slot.name)
            listed = quoted(versions[-20:], 600)
            raise ModelNotFound(f"there is no version {version}; the versions are {listed}")
        return slot

    def find(self, name: str = "", version: int = 0, digest: str = "") -> ServedModel | None:
        """The live model or the pinned one. None means that it would have to be loaded."""
        if version:
            # With a digest, the caller has seen this version. It is told that it has changed.
            slot = (
                Slot(self.release(name).live.name, version) if digest else self.slot(name, version)
            )
            model = self.loaded.get(slot)
            return model if model and digest in ("", model.digest) else None
        live = self.release(name).live
        if digest in ("", live.digest):
            return live
        wanted = live.name, digest
        return next(
            (model for model in self.loaded.values() if (model.name, model.digest) == wanted), None
        )

    def _unless_refused(self, slot: Slot) -> Slot | None:
        return None if slot in self.refused else slot

    def _no_model(self, name: str) -> SartorError:
        if not self.releases and not name:
            return Unavailable("the server has no model yet")
        problem = f"there is no model {quoted(name)}" if name else "the request names no model"
        return ModelNotFound(f"{problem}; the models are {quoted(list(self.releases), 600)}")
