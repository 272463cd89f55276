"""Fits a model from scratch, on the pixels themselves."""

import math
import time
from dataclasses import replace
from importlib import import_module

import numpy as np
import torch

from sartor_core.arrays import Floats
from sartor_core.datasets import Examples
from sartor_core.inference.runner import answers_from
from sartor_core.inference.session import Session
from sartor_core.progress import remark
from sartor_training.estimator import Estimator, Export
from sartor_training.export import writing
from sartor_training.fitting import loop
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.validation import Validation, has_company, softmax, validate
from sartor_training.models import CLASSES
from sartor_training.models.image_model import ImageModel
from sartor_training.splits import Choices, Splits

_MOST_EPOCH_LINES, _MOST_LISTED_IMAGES = 40, 20


class FromScratch(Estimator):
    kind: type[ImageModel]
    model: ImageModel

    def __init__(self, name: str) -> None:
        module, kind = CLASSES[name].split(".")
        self.name, self.kind = name, getattr(import_module(f"{__package__}.{module}"), kind)

    def adjusted(self, choices: Choices) -> Choices:
        return replace(choices, least_held_out=self.kind.least_held_out)

    def fit(self, data: Splits, recipe: Recipe) -> Validation:
        training, held_out = (
            replace(part, images=part.pixels) for part in (data.training, data.held_out)
        )
        self._learn(training, held_out, len(data.labels), recipe)
        if len(training) <= _MOST_LISTED_IMAGES:
            _list_images(self.model, data)
        for text in self.model.remarks(data.labels):
            remark(text)
        if len(held_out) < self.kind.least_held_out:
            remark(
                f"Calibrating by {self.kind.folds}-fold cross-validation, since there are few."
                if has_company(training).any()
                else "With one image of a class there is none to calibrate on."
            )

        def score(known: Examples, new: Examples) -> Floats:
            if known is training:
                return loop.logits_of(self.model, new.images)
            return loop.scorer(self.kind, len(data.labels), recipe)(known, new)

        enough = math.inf if data.cross_validates else self.kind.least_held_out
        return validate(score, training, held_out, self.kind.folds, enough)

    def refit(self, training: Examples) -> None:
        in_memory = replace(training, images=training.pixels)
        self._learn(in_memory, None, self.model.classes, self.model.recipe)

    def _learn(
        self, training: Examples, held_out: Examples | None, classes: int, recipe: Recipe
    ) -> None:
        started = time.perf_counter()
        self.model, self.epochs = self.kind(training, classes, recipe), []
        for epoch in loop.fit(self.model, training, held_out):
            self.epochs.append(epoch)
            if recipe.epochs <= _MOST_EPOCH_LINES or epoch.number % (recipe.epochs // 10) == 0:
                remark(_epoch_line(epoch, recipe.epochs))
        self.seconds = time.perf_counter() - started

    def export(self, data: Splits, temperature: float) -> Export:
        sample = (data.held_out or data.training).images
        expected = softmax(loop.logits_of(self.model, sample) / np.float32(temperature))
        graph = writing.first_faithful(self.model.candidates(temperature), sample, expected)
        return Export(graph, answers_from(Session(graph).outputs(data.test.images)))


def _epoch_line(epoch: loop.Epoch, epochs: int) -> str:
    held_out = (
        "" if epoch.held_out_accuracy is None else f"  held-out {epoch.held_out_accuracy:.2%}"
    )
    return (
        f"epoch {epoch.number:>{len(str(epochs))}}/{epochs}  loss {epoch.loss:.4f}  "
        f"training accuracy {epoch.training_accuracy:.2%}{held_out}"
    )


def _list_images(model: ImageModel, data: Splits) -> None:
    images, labels = loop.tensors(data.training)
    features = getattr(model, "features", lambda images: images.flatten(1) / 255)
    with torch.no_grad():
        columns = features(images), model.raw_predictions(images), model.logits(images).argmax(1)
    for label, seen, raw, predicted in zip(labels, *columns, strict=True):
        remark(
            f"{data.labels[label]}: features {_numbers(seen)}  raw {_numbers(raw)}  "
            f"predicted {data.labels[predicted]}"
        )


def _numbers(values: torch.Tensor) -> str:
    shown = ",".join(f"{round(value, 3) + 0.0:g}" for value in values[:64].tolist())
    return f"[{shown}{',…' if len(values) > 64 else ''}]"
