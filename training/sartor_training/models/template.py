"""Template matching from scratch: the class whose mean features are nearest."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sartor_core.arrays import evenly_spaced
from sartor_core.datasets import Examples
from sartor_training.export.writing import Candidate
from sartor_training.fitting.recipe import Recipe
from sartor_training.models.features import Features
from sartor_training.models.image_model import ImageModel
from sartor_training.models.softmax import cross_entropy

_FADE = 8  # how sharply confidence falls beyond the reach of the training images
_MOST_FADED = 1e4  # any flatter, and float32 could no longer tell which class is nearest
_LEAD = 8  # the logits by which a template beats its neighbour, before calibration
_NEVER = 1e9  # the squared distance to a class that has no images


def squared_distances(X: Tensor, templates: Tensor) -> Tensor:
    """Σ (x − t)² from each image [N, F] to each template [C, F].

    Multiplied out it is Σ x² − 2 Σ x·t + Σ t², whose middle term is one fast matrix product.
    """
    return X.square().sum(1, keepdim=True) - 2 * X @ templates.T + templates.square().sum(1)


class Templates(ImageModel):
    """The templates are computed outright, so the one epoch only reports on them."""

    default_recipe = Recipe(epochs=1, batch_size=1024)
    least_steps = 0

    def __init__(self, training: Examples, classes: int, recipe: Recipe) -> None:
        super().__init__(training, classes, recipe)
        self.features = Features(recipe.features, self.shape, normalise=False)
        images, labels = torch.from_numpy(training.pixels), torch.from_numpy(training.labels).long()
        totals = torch.zeros(classes, self.features.count, dtype=torch.float64)
        for X, y in zip(images.split(4096), labels.split(4096), strict=True):
            totals.index_add_(0, y, self.features(X).double())
        counts = labels.bincount(minlength=classes)
        self.templates = (totals / counts.clamp(min=1)[:, None]).float()  # [C, F]
        self.offsets = self.templates.square().sum(dim=1).masked_fill(counts == 0, _NEVER)

        # Squared distances: the usual one between neighbouring templates, and the largest at
        # which an image still counts as familiar.
        self.gaps = torch.stack(
            [(self.templates - template).square().sum(dim=1) for template in self.templates]
        )
        neighbours = self.gaps.masked_fill(self.gaps == 0, _NEVER).amin(dim=1)
        self.spacing = float(neighbours.median())
        nearest = self.raw_predictions(evenly_spaced(images, 5000)).amin(dim=1)
        self.reach = max(1.5 * float(nearest.quantile(0.99)), self.spacing)

    def raw_predictions(self, images: Tensor) -> Tensor:
        distances = squared_distances(self.features(images), self.templates)
        return distances.masked_fill(self.offsets == _NEVER, _NEVER)

    def logits(self, images: Tensor) -> Tensor:
        distances = self.raw_predictions(images)
        nearest = distances.amin(dim=1, keepdim=True)
        # Far from every template, the logits shrink to zero and all classes become equal.
        unfamiliarity = (1 + (nearest / self.reach) ** _FADE).clamp(max=_MOST_FADED)
        return (nearest - distances) / unfamiliarity * (_LEAD / self.spacing)

    def step(self, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        logits = self.logits(images)
        return cross_entropy(logits, labels), logits

    def candidates(self, temperature: float) -> Iterator[Candidate]:
        graph, number = self.new_graph(), np.float32
        X = self.features.export(graph)
        relative = graph.Gemm(X, -2 * self.templates.T.numpy(), self.offsets.numpy())
        least = graph.ReduceMin(relative, axes=[1])
        nearest = graph.Add(least, graph.ReduceSumSquare(X, axes=[1]))
        beyond = graph.Pow(graph.Div(nearest, number(self.reach)), number(_FADE))
        unfamiliarity = graph.Min(graph.Add(beyond, number(1)), number(_MOST_FADED))
        sharpness = graph.Div(number(_LEAD / self.spacing / temperature), unfamiliarity)
        logits = graph.Mul(graph.Sub(least, relative), sharpness)
        yield Candidate(graph.finish(graph.Softmax(logits)))

    def remarks(self, labels: list[str]) -> list[str]:
        present = self.offsets < _NEVER
        collisions = ((self.gaps == 0) & present & present[:, None]).triu(diagonal=1).nonzero()
        return [
            f"Collision: {labels[a]} and {labels[b]} have the same features, "
            "so the model splits its confidence between them."
            for a, b in collisions.tolist()
        ]

    def parameter_count(self) -> int:
        return self.templates.numel()

    def weight_pictures(self) -> Tensor:
        return self.features.as_pictures(self.templates)
