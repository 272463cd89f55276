"""What softmax, logistic and linear regression share: outputs XW + b, fitted by SGD."""

from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from sartor_core.datasets import Examples
from sartor_training.export import narrow
from sartor_training.export.graph import IMAGES
from sartor_training.export.writing import Candidate
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.sgd import SGD
from sartor_training.models.base import Model
from sartor_training.models.features import Features

_TOTAL_VARIANCE = 64  # about that of Fashion-MNIST's pixels, so that one lr suits all features
_INTEGERS_PAY_FROM = 100  # pixels
_NARROW_TOLERANCE = 0.007


class Regression(Model):
    def __init__(self, training: Examples, classes: int, recipe: Recipe) -> None:
        super().__init__(training, classes, recipe)
        self.features = Features(recipe.features, self.shape, normalise=True)
        self.mean, self.scale = torch.zeros(self.features.count), 1.0
        self.sample = training.pixels[:: max(1, len(training) // 5000)]
        if recipe.standardise:
            sample = self.features(torch.from_numpy(self.sample))
            self.mean = sample.mean(dim=0)
            variance = float((sample - self.mean).square().sum(dim=1).mean())
            self.scale = (_TOTAL_VARIANCE / (variance or 1)) ** 0.5

        # Row c of the read-out turns the outputs into the logit of class c.
        self.readout, self.readout_bias = self.make_readout()
        outputs = self.readout.shape[1]
        # W is [F, outputs]. Stored column by column, its products run at twice the speed.
        self.W = torch.normal(0, 0.01, (outputs, self.features.count), generator=self.generator).T
        self.b = torch.zeros(outputs)
        self.sgd = SGD([self.W, self.b], recipe)

    @abstractmethod
    def gradients(self, X: Tensor, y: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """For features X [N, F] and labels y [N]: XW + b, the loss, and its slope in W and b."""

    def make_readout(self) -> tuple[Tensor, Tensor]:
        """By default there is one output for each class, and it is that class's logit."""
        return torch.eye(self.classes), torch.zeros(self.classes)

    def inputs(self, images: Tensor) -> Tensor:
        return self.features(images).sub_(self.mean).mul_(self.scale)

    def step(self, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        outputs, loss, gradients = self.gradients(self.inputs(images), labels)
        self.sgd.descend(gradients, progress)
        return loss.detach(), self._read_out(outputs.detach())

    def raw_predictions(self, images: Tensor) -> Tensor:
        return (self.inputs(images) @ self.W + self.b).detach()

    def logits(self, images: Tensor) -> Tensor:
        return self._read_out(self.raw_predictions(images))

    def _read_out(self, outputs: Tensor) -> Tensor:
        return outputs @ self.readout.T + self.readout_bias

    def candidates(self, temperature: float) -> Iterator[Candidate]:
        # Standardising, the read-out and the temperature are all affine, so they fold into W and b.
        W = self.scale * self.W.detach() @ self.readout.T
        b = self._read_out(self.b.detach()) - self.mean @ W
        weights, bias = (W / temperature).contiguous().numpy(), (b / temperature).numpy()

        if self.features.sums is None and self.features.count >= _INTEGERS_PAY_FROM:
            if narrow.suits(*weights.shape) and len(self.sample) > len(weights):
                graph, pixels = self.new_graph(), self.sample.reshape(len(self.sample), -1)
                factors = narrow.factorise(weights / 255, bias, pixels.astype(float))
                logits = graph.integer_product(graph.Flatten(IMAGES), *factors)
                yield Candidate(graph.finish(graph.Softmax(logits)), tolerance=_NARROW_TOLERANCE)
            graph = self.new_graph()
            logits = graph.integer_affine(graph.Flatten(IMAGES), weights / 255, bias)
            yield Candidate(graph.finish(graph.Softmax(logits)))
        graph = self.new_graph()
        logits = graph.Gemm(self.features.export(graph), weights, bias)
        yield Candidate(graph.finish(graph.Softmax(logits)))

    def parameter_count(self) -> int:
        return self.W.numel() + self.b.numel()

    def weight_pictures(self) -> Tensor:
        return self.features.as_pictures(self.readout @ self.W.detach().T)
