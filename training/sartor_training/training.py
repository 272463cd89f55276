"""One training run: fit, calibrate, export and measure."""

import time
from collections import deque
from dataclasses import asdict, replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

from sartor_core import pages
from sartor_core.arrays import Images
from sartor_core.card import Card
from sartor_core.cpus import usable_cpus
from sartor_core.drift import input_statistics
from sartor_core.form import channels_in
from sartor_core.runtime import Session
from sartor_core.terminal import say
from sartor_training.export import writing
from sartor_training.export.file_check import with_working_form
from sartor_training.fitting.calibration import best_temperature, folds
from sartor_training.fitting.loop import Epoch, Fitted, fit, logits_of, tensors
from sartor_training.fitting.recipe import Recipe
from sartor_training.hub.sources import Source
from sartor_training.models import CLASSES, PRETRAINED
from sartor_training.models.base import Model
from sartor_training.models.softmax import softmax
from sartor_training.pretrained import fitting as pretrained
from sartor_training.pretrained import head
from sartor_training.splits import Splits

_SAMPLES = 5
_MOST_EPOCH_LINES = 40
_MOST_LISTED_IMAGES = 20


class Run(NamedTuple):
    fitted: Fitted
    card: Card
    content: bytes  # of the model file


def model_class(kind: str) -> type[Model]:
    module, name = CLASSES[kind].split(".")
    found: type[Model] = getattr(import_module(f"sartor_training.models.{module}"), name)
    return found


def recipe_for(kind: str, name: str, images: int, **chosen: Any) -> Recipe:
    """The model's recipe, with each setting that the user chose in place of the default."""
    if kind == PRETRAINED:
        recipe = head.RECIPE.stretched_for(images, head.LEAST_STEPS)
    else:
        recipe = model_class(kind).default_recipe
    if kind not in ("template", PRETRAINED):
        recipe = recipe.as_textbook() if name == "textbook" else recipe.stretched_for(images)
    return replace(recipe, **chosen)


def train(kind: str, recipe: Recipe, data: Splits, backbone: Source | None = None) -> Run:
    threaded = not backbone and model_class(kind).threaded
    usual = torch.get_num_threads()
    torch.set_num_threads(min(usable_cpus(), usual) if threaded else 1)
    try:
        fitted = pretrained.fit(backbone, recipe, data) if backbone else _fit(kind, recipe, data)
    finally:
        torch.set_num_threads(usual)
    shape = data.training.images.shape[1:]
    card = Card(
        model=kind,
        labels=data.labels,
        height=shape[0],
        width=shape[1],
        channels=channels_in(shape),
        form=data.form,
        data=data.provenance,
        recipe=fitted.recipe,
        metrics={"parameters": fitted.parameters},
        input_statistics=input_statistics(data.training.images),
        marks_unfamiliar=fitted.test_distances is not None,
        probe_tolerance=fitted.probe_tolerance,
        samples=_samples(data) if data.provenance.built_in else {},
    )
    card = writing.tested(card, data.test, fitted.test_probabilities, fitted.test_distances)
    card = with_working_form(card, fitted.graph, data.originals)
    return Run(fitted, card, writing.sealed(fitted.graph, card, _unseen_or_else_training(data)))


def _samples(data: Splits) -> dict[str, str]:
    """The first held-out image of each of a few classes."""
    labels, firsts = np.unique(data.originals.labels, return_index=True)
    step = -(-len(labels) // _SAMPLES)
    return {
        data.labels[label]: pages.data_url(data.originals.images[at]).partition(",")[2]
        for label, at in zip(labels[::-step][::-1], firsts[::-step][::-1], strict=True)
    }


def _fit(kind: str, recipe: Recipe, data: Splits) -> Fitted:
    started = time.perf_counter()
    model = model_class(kind)(data.training, len(data.labels), recipe)
    epochs = []
    every = 1 if recipe.epochs <= _MOST_EPOCH_LINES else recipe.epochs // 10
    for epoch in fit(model, data.training, data.held_out):
        epochs.append(epoch)
        if epoch.number % every == 0:
            say(_epoch_line(epoch, recipe.epochs))
    seconds = time.perf_counter() - started

    if len(data.training) <= _MOST_LISTED_IMAGES:
        _list_images(model, data)
    for remark in model.remarks(data.labels):
        say(remark)

    temperature, sample = _temperature(model, data), _unseen_or_else_training(data)
    expected = softmax(logits_of(model, sample) / temperature).numpy()
    graph = writing.first_faithful(model.candidates(temperature), sample, expected)
    settings = asdict(recipe) | {"temperature": round(temperature, 5)}
    answers = Session(graph).run(data.test.images)
    return Fitted(graph, answers, settings, model.parameter_count(), epochs, seconds, model)


def _unseen_or_else_training(data: Splits) -> Images:
    return (data.held_out if len(data.held_out) else data.training).images


def _temperature(model: Model, data: Splits) -> float:
    """Fitted to images that the model which scored them had not seen."""
    if len(data.held_out):
        return best_temperature(
            logits_of(model, data.held_out.images).numpy(), data.held_out.labels
        )
    training = data.training
    if np.median(np.bincount(training.labels)[training.labels]) < 2:
        say("With one image of a class there is none to calibrate on.")
        return 1.0
    say(f"Calibrating by {model.folds}-fold cross-validation, since there are few images.")
    logits, labels = [], []
    for left_out in folds(training.labels, model.folds):
        rest, unseen = training[~left_out], training[left_out]
        other = type(model)(rest, model.classes, model.recipe)
        deque(fit(other, rest, data.held_out), maxlen=0)
        if len(unseen := unseen[np.isin(unseen.labels, rest.labels)]):
            logits.append(logits_of(other, unseen.images).numpy())
            labels.append(unseen.labels)
    return best_temperature(np.concatenate(logits), np.concatenate(labels))


def _epoch_line(epoch: Epoch, epochs: int) -> str:
    held_out = (
        "" if epoch.held_out_accuracy is None else f"  held-out {epoch.held_out_accuracy:.2%}"
    )
    return (
        f"epoch {epoch.number:>{len(str(epochs))}}/{epochs}  loss {epoch.loss:.4f}  "
        f"training accuracy {epoch.training_accuracy:.2%}{held_out}"
    )


def _list_images(model: Model, data: Splits) -> None:
    images, labels = tensors(data.training)
    features = getattr(model, "features", lambda images: images.flatten(1) / 255)
    with torch.no_grad():
        columns = features(images), model.raw_predictions(images), model.logits(images).argmax(1)
    for label, seen, raw, predicted in zip(labels, *columns, strict=True):
        say(
            f"{data.labels[label]}: features {_numbers(seen)}  raw {_numbers(raw)}  "
            f"predicted {data.labels[predicted]}"
        )


def _numbers(values: torch.Tensor) -> str:
    shown = ",".join(f"{round(value, 3) + 0.0:g}" for value in values[:64].tolist())
    return f"[{shown}{',…' if len(values) > 64 else ''}]"
