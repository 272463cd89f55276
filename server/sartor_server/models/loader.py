"""Loads each file once, on a thread of its own, and remembers why it refused one."""

import logging
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple
from weakref import WeakValueDictionary

from sartor_core.errors import BadModel, SartorError, TooLarge, without_traceback
from sartor_core.files import read_at_most
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_server import metrics
from sartor_server.models import policy, rollout
from sartor_server.models.contract import Contract
from sartor_server.models.discovery import Slot, Source
from sartor_server.models.served_model import ServedModel
from sartor_server.settings import Settings

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 16
_RETRY_AFTER = 5  # times as long as the failed attempt took


class _Refusal(NamedTuple):
    source: Source
    reason: str
    retry_at: float  # never, if the content is at fault


class _Attempt(NamedTuple):
    source: Source
    started: float
    outcome: Future[ServedModel]


class Loader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._refusals: dict[Slot, _Refusal] = {}
        self._digests: dict[Slot, str] = {}
        self._passed: set[str] = set()  # the gate, by digest, so that going back to one is quick
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE, "load")
        self.loading: dict[Slot, _Attempt] = {}
        self.alive: WeakValueDictionary[Slot, ServedModel] = WeakValueDictionary()  # held by anyone

    @property
    def refused(self) -> dict[Slot, str]:
        return {slot: refusal.reason for slot, refusal in self._refusals.items()}

    def catch_up(self, sources: Mapping[Slot, Source]) -> list[ServedModel | None]:
        """Takes in the loads that have ended. Their models stay while the result is held."""
        models = [
            self._take(slot) for slot, load in list(self.loading.items()) if load.outcome.done()
        ]
        refusals = self._refusals.items()
        self._refusals = {
            slot: refusal for slot, refusal in refusals if sources.get(slot) == refusal.source
        }
        return models

    def get(
        self, slot: Slot, source: Source, must_match: Contract | None, patience: float | None
    ) -> ServedModel | None:
        """The file's model. If the file is refused, or takes more than `patience` seconds to
        load, the one that was loaded from it before."""
        earlier, refusal, now = self.alive.get(slot), self._refusals.get(slot), time.monotonic()
        cpus = 1 if source.role == "shadow" else self._settings.cpus_per_worker
        is_current = earlier and earlier.origin == (source.stamp, cpus)
        is_settled = (is_current and source.role != "malformed") or (
            refusal and now < refusal.retry_at
        )
        if is_settled or slot in self.loading:
            return earlier
        outcome = self._threads.submit(self._load, slot, source, cpus, must_match)
        self.loading[slot] = _Attempt(source, now, outcome)
        return (self._take(slot) if wait([outcome], patience).done else None) or earlier

    def _take(self, slot: Slot) -> ServedModel | None:
        (source, started, outcome), earlier = self.loading.pop(slot), self.alive.get(slot)
        try:
            self.alive[slot] = model = outcome.result()
        except SartorError as error:
            is_lasting = isinstance(error, BadModel | TooLarge)  # else a file could not be read
            pause = math.inf if is_lasting else _RETRY_AFTER * (time.monotonic() - started)
            if self.refused.get(slot) != str(error):
                log.warning("Refused %s version %d: %s", *slot, error)
                metrics.RELOADS.add(1, slot.name, "refused")
            self._refusals[slot] = _Refusal(source, str(error), started + pause)
            without_traceback(error)
            return None
        self._refusals.pop(slot, None)
        if earlier and earlier.digest != model.digest:
            earlier.withdrawn_at = time.monotonic()
        return model

    def _load(
        self, slot: Slot, source: Source, cpus: int, must_match: Contract | None
    ) -> ServedModel:
        if source.role == "malformed":
            raise BadModel(
                f"its {rollout.FILE_NAME} is malformed; it should be like {rollout.EXAMPLE}"
            )
        model = ServedModel(slot, read_at_most(source.path, MAX_MODEL_BYTES), cpus)
        earlier = self.alive.get(slot)
        if earlier and (earlier.digest, earlier.origin[1]) == (model.digest, cpus):
            model = earlier
        else:
            gate = None if model.digest in self._passed else self._settings.gate
            policy.check_candidate(model, must_match, gate)
            self._passed.add(model.digest)
            log.info("Loaded %s version %d, digest %.12s", *slot, model.digest)
            metrics.RELOADS.add(1, slot.name, "loaded")
            if self._digests.get(slot, model.digest) != model.digest:
                metrics.forget(lambda version: version == slot)  # its number has a new file
            self._digests[slot] = model.digest
        model.origin = source.stamp, cpus
        return model
