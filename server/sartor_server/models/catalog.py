"""Keeps the served models in step with the files on disk. `policy` has the rules."""

import logging
import time

from sartor_core.errors import BadModel, SartorError, TooLarge
from sartor_core.files import read_at_most
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_server.models import discovery, loading, policy
from sartor_server.models.discovery import Slot, Source
from sartor_server.models.handover import Handover
from sartor_server.models.loading import Model
from sartor_server.models.policy import Listing
from sartor_server.settings import Settings
from sartor_server.telemetry import metrics

log = logging.getLogger(__name__)

_RETRY_AFTER = 5  # times as long as the failed attempt took


class Catalog:
    """One thread calls `refresh`. It replaces `listing` whole, so that any other may read that."""

    def __init__(self, settings: Settings, handover: Handover) -> None:
        self._settings = settings
        self._handover = handover
        self._seen: dict[Slot, Source] = {}
        self._missing: set[Slot] = set()
        self._served: dict[Slot, Model] = {}
        self._retry_at: dict[Slot, float] = {}  # refusals that were not the content's fault
        self._is_blind = False
        self.listing = Listing(settings.default_model or handover.default_name())

    def start(self) -> None:
        """Load what is there. Files that all fail are an error; an empty folder is waited on."""
        if inherited := self._handover.sources():
            self._apply(inherited)
        self.refresh()
        if self._handover.is_replacement:  # its siblings carry on whatever is there, so it does too
            return
        if (refused := self.listing.refused) and not self._served:
            reasons = (f"{self._seen[slot].path}: {why}" for slot, why in refused.items())
            raise BadModel(f"cannot serve {'; '.join(reasons)}")
        if not self._served:
            log.info("Waiting for a model to appear in %s", self._settings.path)
        elif self._settings.default_model:
            self.listing.find()

    def refresh(self) -> None:
        sources, unreadable = discovery.find(self._settings.path)
        is_blind = self._settings.path in unreadable
        if is_blind and not self._is_blind:
            log.warning("Cannot read %s; its models stay as they are", self._settings.path)
        self._is_blind = is_blind
        for slot, source in self._seen.items():
            if is_blind or any(map(source.path.is_relative_to, unreadable)):
                sources[slot] = source
        self._apply(sources)

    def _apply(self, sources: dict[Slot, Source]) -> None:
        # A file that is being replaced can be absent for a moment, so it has to be missed twice.
        missing = self._seen.keys() - sources.keys()
        sources |= {slot: self._seen[slot] for slot in missing - self._missing}
        self._missing = missing
        now = time.monotonic()
        due = {slot for slot, moment in self._retry_at.items() if moment <= now}
        if sources == self._seen and not due:
            return

        self._retry_at = {it: at for it, at in self._retry_at.items() if it in sources.keys() - due}
        served, refused = dict(self._served), {}
        for slot, source in sorted(sources.items()):
            is_new, earlier = source != self._seen.get(slot), self.listing.refused.get(slot)
            reason = self._try_loading(slot, source, served) if is_new or slot in due else earlier
            if reason:
                refused[slot] = reason
            if reason and (is_new or reason != earlier):
                log.warning("Refused %s version %d: %s", *slot, reason)
                metrics.RELOADS.labels(slot.name, "refused").inc()
        self._seen = sources
        self._publish({it: served[it] for it in policy.still_wanted(served, sources)}, refused)

    def _try_loading(self, slot: Slot, source: Source, served: dict[Slot, Model]) -> str | None:
        """Add the model to `served`, or else give the reason."""
        started = time.monotonic()
        self._retry_at.pop(slot, None)
        try:
            served[slot] = self._load(slot, source, served)
        except (BadModel, TooLarge) as error:
            return str(error)
        except SartorError as error:  # the file or the gate's data could not be read
            self._retry_at[slot] = started + _RETRY_AFTER * (time.monotonic() - started)
            return str(error)
        return None

    def _load(self, slot: Slot, source: Source, served: dict[Slot, Model]) -> Model:
        content = read_at_most(source.path, MAX_MODEL_BYTES)
        model = loading.load(slot, content, self._settings.cpus_per_worker)
        if slot in served and served[slot].digest == model.digest:
            return served[slot]
        siblings = [it for it in served if it.name == slot.name]
        must_match = siblings and not self._settings.allow_changes
        policy.check_candidate(
            model, served[max(siblings)].card if must_match else None, self._settings.gate
        )
        self._handover.keep(slot, content)
        log.info("Loaded %s version %d, digest %.12s", *slot, model.digest)
        metrics.RELOADS.labels(slot.name, "loaded").inc()
        return model

    def _publish(self, served: dict[Slot, Model], refused: dict[Slot, str]) -> None:
        before, listing = self.listing, Listing.of(self.listing.default_name, served, refused)
        if listing.default_name != before.default_name:
            self._handover.keep_default_name(listing.default_name)
        for name in before.models.keys() | listing.models.keys():
            metrics.MODEL_VERSION.labels(name).set(max(listing.models.get(name, [0])))
        for name in {slot.name for slot in [*before.refused, *refused]}:
            metrics.REFUSED.labels(name).set(sum(slot.name == name for slot in refused))
        self.listing = listing

        for slot, model in self._served.items():
            if served.get(slot) is not model:
                model.withdrawn_at = time.monotonic()
            if slot not in served:
                self._handover.drop(slot)
                log.info("Withdrew %s version %d", *slot)
        self._served = served
