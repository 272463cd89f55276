"""What the names of the classes say about their photos, for a backbone that reads text too."""

import hashlib
import re
from functools import cache

import numpy as np

from sartor_core.arrays import Floats, unit_length
from sartor_core.datasets.cache import cached_map
from sartor_training.hub.sources import Source

_WORD = re.compile(r"[^\W\d_]{3,}")
_PLACEHOLDERS = {"class", "label", "category", "type", "group", "folder", "item", "cluster", "kind"}
_SHARPNESS = 100  # from cosines to logits, about as SigLIP was trained


def directions(source: Source, names: list[str]) -> Floats | None:
    """[F, C], by which features become logits. None unless every name has a word in it."""
    if not (source.has_tokenizer and all(map(means_something, names))):
        return None
    texts = [f"this is a photo of {_as_words(name)}." for name in names]

    @cache
    def features() -> Floats:
        from sartor_training.hub import networks

        return networks.text_features(source, texts)

    keys = [hashlib.sha256(f"{source.digest} {text}".encode()).digest() for text in texts]
    rows = cached_map("features", keys, lambda at: features()[at].tobytes(), "", parallel=False)
    return _SHARPNESS * unit_length(np.stack([np.frombuffer(row, np.float32) for row in rows])).T


def _as_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s-]+", " ", name).lower()


def means_something(name: str) -> bool:
    return bool(set(_WORD.findall(_as_words(name))) - _PLACEHOLDERS)
