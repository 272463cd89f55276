"""Makes a regression into a model of images: it standardises their features, and exports."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from sartor_core.arrays import evenly_spaced
from sartor_core.datasets import Examples
from sartor_core.inference.session import INPUT
from sartor_training.export import narrow
from sartor_training.export.writing import Candidate
from sartor_training.fitting.recipe import Recipe
from sartor_training.models.features import Features
from sartor_training.models.image_model import ImageModel
from sartor_training.models.linear import LinearRegression
from sartor_training.models.logistic import LogisticRegression
from sartor_training.models.softmax import SoftmaxRegression

TOTAL_VARIANCE = 64  # about that of Fashion-MNIST's pixels, so that one lr suits all features
_INTEGERS_PAY_FROM = 100  # pixels
_NARROW_TOLERANCE = 0.007


class ImageRegression(ImageModel):
    kind: ClassVar[type[SoftmaxRegression]]

    def __init__(self, training: Examples, classes: int, recipe: Recipe) -> None:
        super().__init__(training, classes, recipe)
        self.features = Features(recipe.features, self.shape, normalise=True)
        self.mean, self.scale = torch.zeros(self.features.count), 1.0
        self.sample = evenly_spaced(training.pixels, 5000)
        if recipe.standardise:
            sample = self.features(torch.from_numpy(self.sample))
            self.mean = sample.mean(dim=0)
            variance = float((sample - self.mean).square().sum(dim=1).mean())
            self.scale = (TOTAL_VARIANCE / (variance or 1)) ** 0.5
        self.regression = self.kind(self.features.count, classes, recipe)
        self._matrix, self._offsets = self.regression.logit_map()

    def inputs(self, images: Tensor) -> Tensor:
        return self.features(images).sub_(self.mean).mul_(self.scale)

    def step(self, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        loss, outputs = self.regression.step(self.inputs(images), labels, progress)
        return loss, self._as_logits(outputs)

    def raw_predictions(self, images: Tensor) -> Tensor:
        return self.regression.outputs(self.inputs(images))

    def logits(self, images: Tensor) -> Tensor:
        return self._as_logits(self.raw_predictions(images))

    def _as_logits(self, outputs: Tensor) -> Tensor:
        return outputs @ self._matrix + self._offsets

    def candidates(self, temperature: float) -> Iterator[Candidate]:
        # Standardising, the logit map and the temperature are affine, so they fold into W and b.
        W = self.scale * self.regression.W @ self._matrix
        b = self._as_logits(self.regression.b) - self.mean @ W
        weights, bias = (W / temperature).contiguous().numpy(), (b / temperature).numpy()

        if self.features.sums is None and self.features.count >= _INTEGERS_PAY_FROM:
            if narrow.suits(*weights.shape) and len(self.sample) > len(weights):
                graph, pixels = self.new_graph(), self.sample.reshape(len(self.sample), -1)
                factors = narrow.factorise(weights / 255, bias, pixels.astype(float))
                logits = graph.integer_product(graph.Flatten(INPUT), *factors)
                yield Candidate(graph.finish(graph.Softmax(logits)), tolerance=_NARROW_TOLERANCE)
            graph = self.new_graph()
            logits = graph.integer_affine(graph.Flatten(INPUT), weights / 255, bias)
            yield Candidate(graph.finish(graph.Softmax(logits)))
        graph = self.new_graph()
        logits = graph.Gemm(self.features.export(graph), weights, bias)
        yield Candidate(graph.finish(graph.Softmax(logits)))

    def parameter_count(self) -> int:
        return self.regression.W.numel() + self.regression.b.numel()

    def weight_pictures(self) -> Tensor:
        return self.features.as_pictures((self.regression.W @ self._matrix).T)


class Softmax(ImageRegression):
    kind = SoftmaxRegression
    default_recipe = Recipe(lr=0.5, batch_size=512, weight_decay=5e-5)


class Logistic(ImageRegression):
    kind = LogisticRegression
    default_recipe = Recipe(epochs=20, lr=0.3, batch_size=512, weight_decay=2e-5)


class Linear(ImageRegression):
    kind = LinearRegression
    default_recipe = Recipe(epochs=20, lr=0.03, batch_size=256)
