"""A loaded network with its preprocessing, and its export to ONNX."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import onnx
import torch
from torch import nn

from sartor_core.arrays import Floats
from sartor_core.errors import BadModel, SartorError
from sartor_core.imaging.preprocessing import Preprocessing, Shape, channels_in
from sartor_core.text import cause_of
from sartor_training.export.graph import Normalisation
from sartor_training.hub.sources import Source

_OPSET = 20  # the first with Gelu, which onnxruntime runs as one operator


@dataclass(frozen=True)
class Network:
    module: nn.Module  # from normalised pixels [1, channels, H, W] to logits or features [1, K]
    preprocessing: Preprocessing
    normalisation: Normalisation
    labels: list[str] | None = None  # of a classifier


def classifier(source: Source) -> Network:
    with _loading(source) as library:
        network: Network = library.classifier(source)
        return network


def backbone(source: Source, side: int) -> Network:
    """The network without its last layer, for square images of this side."""
    with _loading(source) as library:
        network: Network = library.backbone(source, side)
        return network


def text_features(source: Source, texts: list[str]) -> Floats:
    with _loading(source) as library:
        features: Floats = library.text_features(source, texts).numpy()
        return features


def to_onnx(module: nn.Module, shape: Shape, name: str) -> onnx.ModelProto:
    example = torch.zeros(1, channels_in(shape), *shape[:2])
    with explained(f"cannot export {name} to ONNX"):
        program = torch.onnx.export(
            module.eval(), (example,), dynamo=True, opset_version=_OPSET, verbose=False
        )
    assert program
    model: onnx.ModelProto = program.model_proto
    del model.graph.metadata_props[:]
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    return model


@contextmanager
def _loading(source: Source) -> Iterator[ModuleType]:
    with explained(f"cannot load {source.name}"):
        library = "timm" if source.is_timm else "transformers"
        yield import_module(f"sartor_training.hub.{library}_networks")


@contextmanager
def explained(action: str) -> Iterator[None]:
    """These libraries warn about their own internals, and raise every kind of exception."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except SartorError:
        raise
    except Exception as error:
        # torch's exporter wraps the cause in pages of advice.
        is_wrapper = isinstance(error, torch.onnx.OnnxExporterError)
        cause = (is_wrapper and error.__cause__) or error
        raise BadModel(f"{action}: {cause_of(cause)}") from error
    finally:
        logging.disable(logging.NOTSET)
