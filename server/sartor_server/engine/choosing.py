"""Chooses the model for each request."""

import asyncio
import time

from sartor_server.engine.call import Choice
from sartor_server.models.catalog import MOST_PINNED, Catalog
from sartor_server.models.loading import Model
from sartor_server.models.routing import Release, percentiles

_PREVIOUS: Choice = ("", -1, "")  # under this, a stream remembers its latest unpinned answer


class Chooser:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._loading = asyncio.Lock()  # so that callers who wait for a model take no threads
        self._next_percentile = percentiles().__next__

    def unpinned(self, name: str, earlier: dict[Choice, Model] | None, continues: bool) -> Model:
        """`earlier` holds a stream's choices, which it keeps to until a rollout moves it.
        A message that `continues` a batch gets the same model as the one before."""
        listing = self._catalog.listing
        if earlier is None:
            release = listing.by_name.get(name) or listing.release(name)
            return self.draw(release) if release.canary else release.live
        key = name or listing.default_name, 0, ""
        if continues and (previous := earlier.get(_PREVIOUS)) and previous.name == key[0]:
            return previous
        kept, current = earlier.get(key), listing.by_name.get(name)
        if kept and not (current and current.last_rollout >= kept.version):
            earlier[_PREVIOUS] = kept
        else:
            release = listing.release(name)
            earlier[key], earlier[_PREVIOUS] = release.live, self.draw(release)
        return earlier[_PREVIOUS]

    async def pinned(self, choice: Choice, earlier: dict[Choice, Model] | None) -> Model:
        model = (earlier and earlier.get(choice)) or self._catalog.listing.find(*choice)
        if not model:
            async with self._loading:
                model = await asyncio.to_thread(self._catalog.load_pinned, *choice)
        model.used_at = time.monotonic()
        if earlier is not None and len(earlier) < MOST_PINNED:
            earlier[choice] = model
        return model

    def draw(self, release: Release) -> Model:
        if release.canary and self._next_percentile() < release.traffic:
            return release.canary
        return release.live
