"""Turns a timm or transformers classifier into a foreign ONNX model and the choices that fit it."""

import re
from dataclasses import replace

from sartor_core.errors import BadModel
from sartor_core.limits import MAX_CLASSES
from sartor_training.hub import networks
from sartor_training.hub.sources import Source
from sartor_training.importing import foreign
from sartor_training.importing.choices import Choices
from sartor_training.importing.foreign import Foreign
from sartor_training.importing.recorded import MULTI_LABEL, REGRESSION

_TAGGED_MULTI_LABEL = re.compile(r"^ *- *multi.?label", re.MULTILINE | re.IGNORECASE)


def read(source: Source, choices: Choices) -> tuple[Foreign, Choices]:
    _check_task(source)
    network = networks.classifier(source)
    if not 2 <= (count := len(network.labels or [])) <= MAX_CLASSES:
        raise BadModel(
            f"{source.name} gives {count:,} scores, and a model needs 2 to {MAX_CLASSES:,} "
            "classes; it can be a --backbone for `sartor train`"
        )
    normalisation = network.normalisation
    choices = replace(
        choices,
        input_max=normalisation.white,
        mean=normalisation.mean,
        std=normalisation.std,
        bgr=normalisation.bgr,
        output="logits",
        classes=network.labels,
        scaling=network.preprocessing.scaling,
        credit=source.credit(),
    )
    model = networks.to_onnx(network.module, network.preprocessing.shape, source.name)
    return foreign.of_model(model, source.digest, choices), choices


def _check_task(source: Source) -> None:
    """A softmax would turn any scores into probabilities, whatever they mean."""
    task, last_step = source.config.get("problem_type"), source.config.get("function_to_apply")
    is_tagged = not task and _TAGGED_MULTI_LABEL.search(source.front_matter)
    if task == "multi_label_classification" or last_step == "sigmoid" or is_tagged:
        raise BadModel(f"cannot import {source.name}: {MULTI_LABEL}")
    if task == "regression":
        raise BadModel(f"cannot import {source.name}: {REGRESSION}")
