"""A backbone as an ONNX graph from pixels to features. Graphs and features are both cached.

The head is fitted on the features of the very graph that will be served.
"""

import hashlib
import json
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from sartor_core.arrays import Floats
from sartor_core.datasets import Examples
from sartor_core.datasets.cache import cached_map
from sartor_core.errors import BadInput, BadModel
from sartor_core.files import cache_folder, write
from sartor_core.imaging.preprocessing import Shape
from sartor_core.inference.session import Session
from sartor_core.progress import remark
from sartor_training.export.graph import Graph, Normalisation
from sartor_training.hub.sources import Source
from sartor_training.pretrained.quantising import quantise

_GRAPH_VERSION = 3  # raise it when the graphs change, so that cached ones are not used
_WORTH_INT8 = 1.15  # times as fast
_SAMPLE = 24  # images on which int8 is compared with floats
_MOST_ERROR = 0.4  # that int8 adds to their features, as a share of the features' variance


@dataclass(frozen=True)
class Extractor:
    source: Source
    graph: bytes  # for one image at a time
    is_int8: bool = False
    _known: dict[bytes, bytes] = field(default_factory=dict)  # in case the cache cannot be written

    @cached_property
    def session(self) -> Session:
        return Session(self.graph, chunk=1)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.graph).digest()

    def features(self, examples: Examples) -> Floats:
        """[N, F]."""
        context = self.digest + repr(examples.preprocessing).encode()
        digests = examples.file_digests
        if digests is None:
            pixels = (examples.images[at].tobytes() for at in range(len(examples)))
            digests = np.array([hashlib.sha256(image).digest() for image in pixels], object)
        keys = [hashlib.sha256(context + digest).digest() for digest in digests]
        new = np.array([at for at, key in enumerate(keys) if key not in self._known], int)
        images, new_keys = examples.images[new], [keys[at] for at in new]

        def compute(at: int) -> bytes:
            return self.session.run(images[at : at + 1]).tobytes()

        rows = cached_map("features", new_keys, compute, f"Running {self.source.short_name}")
        self._known.update(zip(new_keys, rows, strict=True))
        content = bytearray().join(map(self._known.__getitem__, keys))
        features = np.frombuffer(content, np.float32).reshape(len(keys), -1)
        if not np.isfinite(features).all():
            raise BadModel("the backbone returns NaN or infinity for some of these images")
        return features


def extractor_for(source: Source, examples: Examples) -> Extractor:
    """In int8, if that is faster here and harmless on a sample of these images."""
    shape = examples.images.shape[1:]
    about = [source.digest, source.settings, shape]
    *int8, plain = cached_graphs(source, about, lambda _: _export(source, shape))
    if not int8:
        return plain
    sample = examples[np.argsort(examples.keys())[:_SAMPLE]]  # mostly the same next time
    exact, rounded = plain.features(sample), int8[0].features(sample)
    # An error that all images share does no harm, since the head is fitted on these features.
    if (rounded - exact).var(axis=0).mean() <= _MOST_ERROR * exact.var(axis=0).mean():
        return int8[0]
    remark(f"These images differ too little for int8, so {source.short_name} runs in floats.")
    return plain


def cached_graphs(
    source: Source, about: object, make: Callable[[Path], list[Extractor]]
) -> list[Extractor]:
    """The float graph comes last. `make` is given a folder for unfinished work."""
    name = hashlib.sha256(json.dumps([_GRAPH_VERSION, about]).encode()).hexdigest()[:32]
    folder = cache_folder() / "backbones" / name
    paths = sorted(folder.glob("*-*.onnx"), reverse=True)
    cached = [Extractor(source, path.read_bytes(), path.name.startswith("int8")) for path in paths]
    is_intact = [path.name for path in paths] == list(map(_file_name, cached))
    if is_intact and cached and not cached[-1].is_int8:
        return cached
    found = make(folder)
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(BadInput):  # the cache is not writable
        for extractor in found:
            write(folder / _file_name(extractor), extractor.graph)
    return found


def _file_name(extractor: Extractor) -> str:
    """With a checksum, so that a damaged file is made again."""
    return f"{'int8' if extractor.is_int8 else 'float'}-{zlib.crc32(extractor.graph):08x}.onnx"


def _export(source: Source, shape: Shape) -> list[Extractor]:
    from sartor_training.hub import networks
    from sartor_training.pretrained.streamlining import streamlined

    remark(f"Preparing {source.name}, which is done once.")
    network = networks.backbone(source, shape[0])
    model = networks.to_onnx(streamlined(network.module), shape, source.name)
    plain = Extractor(source, wrapped(model, network.normalisation, shape))
    if not quantise(model):
        return [plain]
    int8 = Extractor(source, wrapped(model, network.normalisation, shape), is_int8=True)
    del model  # before two sessions take as much memory again
    is_faster = plain.session.seconds_per_image > _WORTH_INT8 * int8.session.seconds_per_image
    return [int8, plain] if is_faster else [plain]


def wrapped(model: onnx.ModelProto, normalisation: Normalisation, shape: Shape) -> bytes:
    graph = Graph(shape, None)
    pixels = graph.normalised(normalisation)
    features = graph.Flatten(graph.embedded(model, pixels, [3, *shape[:2]], one_by_one=False))
    return graph.serialised(features)
