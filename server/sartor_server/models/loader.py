"""Loads each file once, and remembers why it refused one."""

import logging
import math
import time
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakValueDictionary

from sartor_core.errors import BadModel, SartorError, TooLarge
from sartor_core.files import read_at_most
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_core.model.card import Card
from sartor_server import metrics
from sartor_server.models import policy, rollout
from sartor_server.models.discovery import Slot, Source
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Settings

log = logging.getLogger(__name__)

_RETRY_AFTER = 5  # times as long as the failed attempt took


class _Refusal(NamedTuple):
    source: Source
    reason: str
    retry_at: float  # never, if the content is at fault


class Loader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._refusals: dict[Slot, _Refusal] = {}
        self._digests: dict[Slot, str] = {}
        self.alive: WeakValueDictionary[Slot, ServedModel] = WeakValueDictionary()  # held by anyone

    @property
    def refused(self) -> dict[Slot, str]:
        return {slot: refusal.reason for slot, refusal in self._refusals.items()}

    def forget_changed(self, sources: Mapping[Slot, Source]) -> None:
        refusals = self._refusals.items()
        self._refusals = {
            slot: refusal for slot, refusal in refusals if sources.get(slot) == refusal.source
        }

    def get(self, slot: Slot, source: Source, must_match: Card | None) -> ServedModel | None:
        """The file's model. If the file is refused, the one that was loaded from it before."""
        earlier, refusal, started = self.alive.get(slot), self._refusals.get(slot), time.monotonic()
        cpus = 1 if source.role == "shadow" else self._settings.cpus_per_worker
        is_current = earlier and earlier.origin == (source.stamp, cpus)
        if (is_current and source.role != "malformed") or (refusal and started < refusal.retry_at):
            return earlier
        try:
            self.alive[slot] = model = self._load(slot, source, cpus, must_match)
        except SartorError as error:
            is_lasting = isinstance(error, BadModel | TooLarge)  # else a file could not be read
            pause = math.inf if is_lasting else _RETRY_AFTER * (time.monotonic() - started)
            self._refusals[slot] = _Refusal(source, str(error), started + pause)
            if not refusal or refusal.reason != str(error):
                log.warning("Refused %s version %d: %s", *slot, error)
                metrics.RELOADS.add(1, slot.name, "refused")
            return earlier
        self._refusals.pop(slot, None)
        if earlier and earlier.digest != model.digest:
            earlier.withdrawn_at = time.monotonic()
        return model

    def _load(self, slot: Slot, source: Source, cpus: int, must_match: Card | None) -> ServedModel:
        if source.role == "malformed":
            raise BadModel(
                f"its {rollout.FILE_NAME} is malformed; it should be like {rollout.EXAMPLE}"
            )
        model = ServedModel(slot, read_at_most(source.path, MAX_MODEL_BYTES), cpus)
        earlier = self.alive.get(slot)
        if earlier and (earlier.digest, earlier.origin[1]) == (model.digest, cpus):
            model = earlier
        else:
            policy.check_candidate(model, must_match, self._settings.gate)
            log.info("Loaded %s version %d, digest %.12s", *slot, model.digest)
            metrics.RELOADS.add(1, slot.name, "loaded")
            if self._digests.get(slot, model.digest) != model.digest:
                metrics.forget([slot])  # the number has been used again, for another file
            self._digests[slot] = model.digest
        model.origin = source.stamp, cpus
        return model
