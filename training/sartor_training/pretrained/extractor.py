"""A backbone as an ONNX graph from pixels to features. Graphs and features are both cached.

The head is fitted on the features of the very graph that will be served.
"""

import copy
import hashlib
import json
import shutil
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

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
from sartor_training.export.graph import Graph
from sartor_training.hub.sources import Source

if TYPE_CHECKING:
    from sartor_training.hub.networks import Network

_GRAPH_VERSION = 3  # raise it when the graphs change, so that cached ones are not used
_WORTH_INT8 = 1.15  # times as fast


@dataclass(frozen=True)
class Extractor:
    graph: bytes
    is_int8: bool
    _known: dict[bytes, bytes] = field(default_factory=dict)  # in case the cache cannot be written

    @cached_property
    def session(self) -> Session:
        return Session(self.graph)

    @property
    def file_name(self) -> str:
        return f"{'int8' if self.is_int8 else 'float'}-{zlib.crc32(self.graph):08x}.onnx"

    def features(self, examples: Examples, title: str) -> Floats:
        """[N, F]."""
        context = hashlib.sha256(self.graph + repr(examples.preprocessing).encode()).digest()
        digests = examples.file_digests
        if digests is None:
            pixels = (examples.images[at].tobytes() for at in range(len(examples)))
            digests = np.array([hashlib.sha256(image).digest() for image in pixels], object)
        keys = [hashlib.sha256(context + digest).digest() for digest in digests]
        session = self.session
        new = np.array([at for at, key in enumerate(keys) if key not in self._known], int)
        images, new_keys = examples.images[new], [keys[at] for at in new]
        rows = cached_map(
            "features", new_keys, lambda at: session.run(images[at : at + 1]).tobytes(), title
        )
        self._known.update(zip(new_keys, rows, strict=True))
        content = bytearray().join(map(self._known.__getitem__, keys))
        features = np.frombuffer(content, np.float32).reshape(len(keys), -1)
        if not np.isfinite(features).all():
            raise BadModel("the backbone returns NaN or infinity for some of these images")
        return features


def extractors(source: Source, shape: Shape) -> list[Extractor]:
    """The fastest first, and the float graph last."""
    about = json.dumps([_GRAPH_VERSION, source.digest, source.settings, shape]).encode()
    folder = cache_folder() / "backbones" / hashlib.sha256(about).hexdigest()[:32]
    # Each file is named for its checksum, so that a damaged one is made again.
    paths = sorted(folder.glob("*-*.onnx"), reverse=True)
    cached = [Extractor(path.read_bytes(), path.name.startswith("int8")) for path in paths]
    is_intact = [path.name for path in paths] == [extractor.file_name for extractor in cached]
    if is_intact and cached and not cached[-1].is_int8:
        return cached
    shutil.rmtree(folder, ignore_errors=True)
    remark(f"Preparing {source.name}, which is done once.")
    found = _export(source, shape)
    with suppress(BadInput):  # the cache is not writable
        for extractor in found:
            write(folder / extractor.file_name, extractor.graph)
    return found


def _export(source: Source, shape: Shape) -> list[Extractor]:
    from sartor_training.hub import networks
    from sartor_training.pretrained.dinov2 import streamlined

    network = networks.backbone(source, shape[0])
    model = networks.to_onnx(streamlined(network.module), shape, source.name)
    plain = Extractor(wrapped(model, network, shape), is_int8=False)
    int8 = Extractor(wrapped(_quantised(model), network, shape), is_int8=True)
    is_faster = plain.session.seconds_per_image > _WORTH_INT8 * int8.session.seconds_per_image
    return [int8, plain] if is_faster else [plain]


def wrapped(model: onnx.ModelProto, network: "Network", shape: Shape) -> bytes:
    graph = Graph(shape, None)
    pixels = graph.normalised(network.normalisation)
    # Image by image, since int8 takes its scale from all that it is given at once.
    features = graph.Flatten(graph.embedded(model, pixels, [3, *shape[:2]], one_by_one=True))
    return bytes(graph.finish(features).SerializeToString())


def _quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """Seven-bit weights, which no CPU overflows, in the matrix products. Convolutions stay float,
    because in int8 they lose accuracy and often speed."""
    from onnxruntime.quantization import quantize_dynamic

    from sartor_training.hub.networks import explained

    with tempfile.TemporaryDirectory() as folder, explained("cannot quantise the backbone"):
        path = Path(folder, "int8.onnx")
        quantize_dynamic(
            copy.deepcopy(model), path, ["MatMul"], per_channel=True, reduce_range=True
        )
        return onnx.load(path)
