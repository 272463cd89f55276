"""Keeps the served models in step with the files on disk.

The live version of each name stays loaded, with its canary or shadow. Any other is loaded when a
request pins it, and dropped when it has not been asked for in a while.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from operator import attrgetter

from sartor_core.errors import BadModel, ModelChanged, ModelNotFound
from sartor_core.text import quoted
from sartor_server import metrics
from sartor_server.models import discovery, inventory, roles
from sartor_server.models.contract import Contract, last_change
from sartor_server.models.discovery import Slot, Source
from sartor_server.models.handover import Handover
from sartor_server.models.loader import Loader
from sartor_server.models.routing import Listing, Release
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Settings

log = logging.getLogger(__name__)

MOST_PINNED = 4
PINNED_FOR = 60.0  # seconds after its last request

Get = Callable[[Slot, Contract | None], ServedModel | None]


class Catalog:
    """Its methods block. They replace `listing` whole, so that any thread may read that."""

    def __init__(self, settings: Settings, handover: Handover) -> None:
        self._settings = settings
        self._handover = handover
        self._loader = Loader(settings)
        self._lock = threading.Lock()
        self._missing: set[Slot] = set()
        self._is_blind = False
        self.listing = Listing(settings.default_model or handover.default_name())

    def start(self) -> None:
        """Load what is there. Files that all fail are an error; an empty folder is waited on."""
        if inherited := self._handover.sources():
            self._apply(inherited, None)
        self.refresh()
        listing = self.listing
        if self._handover.is_replacement:  # its siblings carry on whatever is there, so it does too
            return
        if listing.refused and not listing.releases:
            reasons = (
                f"{listing.sources[slot].path}: {why}" for slot, why in listing.refused.items()
            )
            raise BadModel(f"cannot serve {'; '.join(reasons)}")
        if not listing.releases:
            log.info("Waiting for a model to appear in %s", self._settings.path)
        elif self._settings.default_model:
            listing.find()

    def refresh(self, patience: float | None = None) -> None:
        """A model that takes over `patience` seconds to load is taken up by a later call."""
        sources, unreadable = discovery.find(self._settings.path)
        is_blind = self._settings.path in unreadable
        if is_blind and not self._is_blind:
            log.warning("Cannot read %s; its models stay as they are", self._settings.path)
        self._is_blind, seen = is_blind, self.listing.sources
        for slot, source in seen.items():
            if is_blind or any(source.path.is_relative_to(place) for place in unreadable):
                sources[slot] = source
        # A file that is being replaced can be absent for a moment, so it has to be missed twice.
        missing = {
            slot
            for slot, source in seen.items()
            if slot not in sources or (source.rollout and not sources[slot].rollout)
        }
        sources |= {slot: seen[slot] for slot in missing - self._missing}
        self._missing = missing
        with self._lock:
            self._apply(sources, patience)

    def load_pinned(self, name: str, version: int, digest: str) -> ServedModel:
        listing = self.listing
        if model := listing.find(name, version, digest):
            return model
        name = name or listing.default_name
        for slot in inventory.matching(listing, name, version, digest):
            if digest in ("", (model := self._pin(slot, listing.sources[slot])).digest):
                return model
        raise ModelChanged(f"{name} no longer has the digest {quoted(digest)}")

    def _pin(self, slot: Slot, source: Source) -> ServedModel:
        """It waits without the lock, so that a rollback never waits for it."""
        waited = []  # keeps a model alive, if another thread takes it in first
        while True:
            with self._lock:
                sources = self.listing.sources
                _held = self._loader.catch_up(sources)
                contract = self._contract(slot, sources)
                if model := self._loader.get(slot, sources.get(slot, source), contract, 0):
                    model.used_at = time.monotonic()
                attempt = self._loader.loading.get(slot)
                reason = self._loader.refused.get(slot)
                self._apply(sources, 0, model)
            if not attempt and model:
                return model
            if not attempt:
                raise ModelNotFound(f"version {slot.version} cannot be served: {reason}")
            waited.append(wait([attempt.outcome]))
            if slot not in self.listing.sources:
                raise ModelNotFound(f"version {slot.version} has been removed")

    def _apply(
        self,
        sources: dict[Slot, Source],
        patience: float | None,
        newly_pinned: ServedModel | None = None,
    ) -> None:
        def get(slot: Slot, must_match: Contract | None) -> ServedModel | None:
            return self._loader.get(slot, sources[slot], must_match, patience)

        before, _held = self.listing, self._loader.catch_up(sources)
        names = sorted({slot.name for slot in sources})
        found = ((name, self._release(name, sources, get)) for name in names)
        releases = {name: release for name, release in found if release}
        loaded = {model.slot: model for release in releases.values() for model in release}

        others = [
            model
            for model in {*before.loaded.values(), newly_pinned}
            if model and model.slot not in loaded
        ]
        for model in sorted(others, key=attrgetter("used_at"))[-MOST_PINNED:]:
            if model.slot in sources and time.monotonic() < model.used_at + PINNED_FOR:
                loaded[model.slot] = get(model.slot, self._contract(model.slot, sources)) or model

        # The first model to be served alone becomes the default, and later ones leave it so.
        is_alone = len(releases) == 1 and not self._loader.loading
        default_name = before.default_name or (next(iter(releases)) if is_alone else "")
        listing = Listing(default_name, releases, loaded, sources, self._loader.refused)
        if listing != before:
            self._announce(listing)

    def _release(self, name: str, sources: dict[Slot, Source], get: Get) -> Release | None:
        earlier, slots = self.listing.releases.get(name), discovery.newest_first(sources, name)
        for slot in slots:
            if sources[slot].role == "malformed":
                get(slot, None)  # which refuses it

        def opened(slot: Slot) -> ServedModel | Slot | None:
            model = get(slot, self._contract(slot, sources))
            return model or (slot if slot in self._loader.loading else None)

        live = roles.live(sources, name, opened)
        if not (live or earlier):  # a server that had run all along would have kept this one
            undone = (slot for slot in slots[::-1] if sources[slot].role == "rolled back")
            live = next(filter(None, map(opened, undone)), None)
        if not isinstance(live, ServedModel):  # it is still loading, or every file is bad
            if not earlier:
                return None
            live = earlier.live
        last_rollout = next((slot.version for slot in slots if sources[slot].rollout), 0)
        for slot in roles.on_trial(sources, name, live.slot):
            # Both versions get the same requests, so their image size can never differ.
            labels = None if sources[slot].allows_changes else live.card.labels
            contract = Contract(live.card.shape, labels)
            if (part := sources[slot].rollout) and (trial := get(slot, contract)):
                if part.role == "shadow":
                    return Release(live, shadow=trial, last_rollout=last_rollout)
                return Release(live, trial, part.traffic, last_rollout=last_rollout)
        return Release(live, last_rollout=last_rollout)

    def _contract(self, slot: Slot, sources: dict[Slot, Source]) -> Contract | None:
        if self._settings.allow_changes:
            return None
        # A server that had run all along would have begun with the oldest version.
        older = discovery.newest_first(sources, slot.name)[:0:-1]
        readable = (entry for each in older if (entry := inventory.peek(each, sources[each])))
        release = self.listing.releases.get(slot.name)
        if not (known := release.live if release else next(readable, None)):
            return None
        if not (change := last_change(sources, Slot(slot.name, known.version), slot)):
            return Contract.of(known.card)
        is_later = slot > change and slot.version > known.version
        entry = inventory.peek(change, sources[change]) if is_later else None
        return Contract.of(entry.card) if entry else None

    def _announce(self, listing: Listing) -> None:
        before, self.listing = self.listing, listing
        for slot, model in list(self._loader.alive.items()):
            if slot not in listing.sources and slot not in listing.loaded:
                model.withdrawn_at = time.monotonic()
                del self._loader.alive[slot]
                log.info("Withdrew %s version %d", *slot)
        for name, release in listing.releases.items():
            if str(release) != str(before.releases.get(name)):
                log.info("%s", release)
        for warning in set(listing.warnings) - set(before.warnings):
            log.warning("%s", warning)
        self._handover.follow(before, listing)
        _set_gauges(before, listing)


def _set_gauges(before: Listing, listing: Listing) -> None:
    for name, release in (before.releases | listing.releases).items():
        is_served = name in listing.releases
        metrics.MODEL_VERSION.set(release.live.version if is_served else 0, name)
    for name in {slot.name for slot in [*before.refused, *listing.refused]}:
        metrics.REFUSED.set(sum(slot.name == name for slot in listing.refused), name)
