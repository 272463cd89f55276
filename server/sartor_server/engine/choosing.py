"""Chooses the model for each request."""

import asyncio
import time

from sartor_server.calls.call import Choices, Pin
from sartor_server.models.catalog import MOST_PINNED, Catalog
from sartor_server.models.routing import Release, percentiles
from sartor_server.models.served_model import ServedModel


class Chooser:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._loading = asyncio.Lock()  # so that callers who wait for a model take no threads
        self._next_percentile = percentiles().__next__

    def unpinned(self, name: str, stream: Choices | None, continues: bool) -> ServedModel:
        """A stream keeps to its first model until a rollout moves it. A message that `continues`
        a batch gets the same model as the one before."""
        listing = self._catalog.listing
        current = listing.by_name.get(name)
        if stream is None:
            release = current or listing.release(name)
            return self._draw(release) if release.canary else release.live
        name = name or listing.default_name
        if continues and stream.previous and stream.previous.name == name:
            return stream.previous
        kept = stream.live.get(name)
        if not kept or (current and current.last_rollout >= kept.version):
            release = listing.release(name)
            stream.live[name], kept = release.live, self._draw(release)
        stream.previous = kept
        return kept

    async def pinned(self, pin: Pin, stream: Choices | None) -> ServedModel:
        model = (stream and stream.pinned.get(pin)) or self._catalog.listing.find(*pin)
        if not model:
            async with self._loading:
                model = await asyncio.to_thread(self._catalog.load_pinned, *pin)
        model.used_at = time.monotonic()
        if stream and len(stream.pinned) < MOST_PINNED:
            stream.pinned[pin] = model
        return model

    def _draw(self, release: Release) -> ServedModel:
        if release.canary and self._next_percentile() < release.traffic:
            return release.canary
        return release.live
