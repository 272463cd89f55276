"""Which models are being served, kept in step with the files on disk."""

import logging
import time
from collections.abc import Iterator

from sartor_core.errors import BadModel, ModelChanged, ModelNotFound, SartorError, Unavailable
from sartor_core.files import read_at_most
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_core.text import quoted
from sartor_server import discovery, loading, metrics
from sartor_server.discovery import Slot, Source
from sartor_server.handover import Handover
from sartor_server.loading import Model
from sartor_server.settings import Settings

log = logging.getLogger(__name__)


class Catalog:
    """One thread calls `refresh`. It replaces the tables whole, so that any other may read them."""

    def __init__(self, settings: Settings, handover: Handover) -> None:
        self._settings = settings
        self._handover = handover
        self._seen: dict[Slot, Source] = {}
        self._missing: set[Slot] = set()
        self.models: dict[str, dict[int, Model]] = {}  # by name, then by rising version
        self.refused: dict[Slot, str] = {}
        self.default_name = settings.default_model or handover.default_name()

    def __iter__(self) -> Iterator[Model]:
        return (model for versions in self.models.values() for model in versions.values())

    def find(self, name: str = "", version: int = 0, digest: str = "") -> Model:
        models = self.models
        versions = models.get(name or self.default_name)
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

    def start(self) -> None:
        """Load what is there. Files that all fail are an error; an empty folder is waited on."""
        if inherited := self._handover.sources():
            self._apply(inherited)
        self.refresh()
        if self.refused and not self.models:
            reasons = (f"{self._seen[slot].path}: {why}" for slot, why in self.refused.items())
            raise BadModel(f"cannot serve {'; '.join(reasons)}")
        if not self.models:
            log.info("Waiting for a model to appear in %s", self._settings.path)
        elif self._settings.default_model:
            self.find()

    def refresh(self) -> None:
        self._apply(discovery.find(self._settings.path))

    def _apply(self, sources: dict[Slot, Source]) -> None:
        # A file that is being replaced can be absent for a moment, so it has to be missed twice.
        missing = self._seen.keys() - sources.keys()
        sources |= {slot: self._seen[slot] for slot in missing - self._missing}
        self._missing = missing
        if sources == self._seen:
            return

        before = {Slot(model.name, model.version): model for model in self}
        served, refused = dict(before), {}
        for slot, source in sorted(sources.items()):
            if source != self._seen.get(slot):
                if reason := self._admit(slot, source, served):
                    refused[slot] = reason
            elif slot in self.refused:
                refused[slot] = self.refused[slot]
        self._seen = sources
        self._publish(before, _still_wanted(served, sources), refused)

    def _admit(self, slot: Slot, source: Source, served: dict[Slot, Model]) -> str | None:
        """Put a file's model into `served`, or give the reason why not."""
        settings = self._settings
        try:
            content = read_at_most(source.path, MAX_MODEL_BYTES)
            model = loading.load(slot, content)
            if slot in served and served[slot].digest == model.digest:
                return None
            if (
                own := [it for it in served if it.name == slot.name]
            ) and not settings.allow_changes:
                loading.check_can_replace(model.card, served[max(own)].card)
            if settings.gate:
                loading.check_gate(model, settings.gate)
        except SartorError as error:
            log.warning("Refused %s version %d: %s", *slot, error)
            metrics.RELOADS.labels(slot.name, "refused").inc()
            return str(error)
        served[slot] = model
        self._handover.keep(slot, content)
        log.info("Loaded %s version %d, digest %.12s", *slot, model.digest)
        metrics.RELOADS.labels(slot.name, "loaded").inc()
        return None

    def _publish(
        self, before: dict[Slot, Model], served: dict[Slot, Model], refused: dict[Slot, str]
    ) -> None:
        models: dict[str, dict[int, Model]] = {}
        for slot, model in sorted(served.items()):
            models.setdefault(slot.name, {})[slot.version] = model
        if not self.default_name and len(models) == 1:
            self.default_name = next(iter(models))
            self._handover.keep_default_name(self.default_name)
        for name in self.models.keys() | models.keys():
            metrics.MODEL_VERSION.labels(name).set(max(models.get(name, [0])))
        for name in {slot.name for slot in [*self.refused, *refused]}:
            metrics.REFUSED.labels(name).set(sum(slot.name == name for slot in refused))
        self.models, self.refused = models, refused

        for slot, model in before.items():
            if served.get(slot) is not model:
                model.withdrawn_at = time.monotonic()
            if slot not in served:
                self._handover.drop(slot)
                log.info("Withdrew %s version %d", *slot)


def _still_wanted(served: dict[Slot, Model], sources: dict[Slot, Source]) -> dict[Slot, Model]:
    """Models whose files remain, and the last working one of a name that has only bad files."""
    wanted = {slot: model for slot, model in served.items() if slot in sources}
    stranded = {slot.name for slot in sources} - {slot.name for slot in wanted}
    newest = {slot.name: slot for slot in sorted(served) if slot.name in stranded}
    return wanted | {slot: served[slot] for slot in newest.values()}
