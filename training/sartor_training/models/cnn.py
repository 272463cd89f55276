"""A compact convolutional network, for when accuracy matters more than a few seconds."""

from collections.abc import Iterator
from math import ceil

import torch
from onnx import ModelProto
from torch import Tensor
from torch.nn import functional

from sartor_core.allocator import keep_freed_memory
from sartor_core.datasets import Examples
from sartor_core.limits import MIB
from sartor_training.export.writing import Candidate
from sartor_training.fitting.augment import BatchRandom, resampled, shifted
from sartor_training.fitting.devices import device_named, has_fast_bf16, memory_format_for
from sartor_training.fitting.muon import Muon
from sartor_training.fitting.outliers import outliers
from sartor_training.fitting.photo_augmentation import snapshots
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.sampling import HardFirst
from sartor_training.models.convnet import ConvNet
from sartor_training.models.convnet_graphs import float_graph, int8_graph
from sartor_training.models.image_model import ImageModel

_LABEL_SMOOTHING = 0.1
_WARM_UP, _COOL_DOWN = 0.02, 0.7  # shares of the run
_ADAM_LR = 1 / 3  # for the biases and the last layer, relative to the kernels' rate
_UNSHIFTED = 0.1  # the share of the run, at its end, that sees images in their own place
_LEAST_SHIFTED_SIDE = 16  # in smaller images a pixel's move can change the class
_RESAMPLED = 0.1  # of each batch
_SNAPSHOTS = 0.25  # added to each batch of Fashion-MNIST
_OUTLIERS = 0.1  # likewise
_RANGE_SAMPLE = 1024


class CNN(ImageModel):
    default_recipe = Recipe(epochs=12, lr=0.04, batch_size=192, weight_decay=0.06)
    sampler = HardFirst
    threaded = True
    least_held_out, folds = 10, 2  # each fold takes as long as the fit itself

    def __init__(self, training: Examples, classes: int, recipe: Recipe) -> None:
        super().__init__(training, classes, recipe)
        keep_freed_memory(block=32 * MIB, total=512 * MIB)  # each step needs the same maps again
        self.generator = torch.Generator().manual_seed(recipe.seed)
        self.device = device_named(recipe.device)
        self.bf16 = has_fast_bf16(self.device)
        self.network = ConvNet(self.shape, classes, recipe.width, self.generator)
        self.network.to(self.device, memory_format=memory_format_for(self.device))  # type: ignore[call-overload]
        self.muon = Muon(self.network.kernels(), recipe.momentum, recipe.weight_decay)
        self.adam = torch.optim.AdamW(self.network.other_parameters(), betas=(0.9, 0.99))
        self.sample = torch.tensor(training.pixels[:: ceil(len(training) / _RANGE_SAMPLE)])

        self.garment_extras = None
        if training.source == "fashion-mnist":
            batch_size = min(recipe.batch_size, len(training))
            self.garment_extras = zip(
                snapshots(training, ceil(_SNAPSHOTS * batch_size), self.generator),
                outliers(training.images.shape[1], ceil(_OUTLIERS * batch_size), self.generator),
                strict=True,
            )

    def logits(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network.eval()(_scaled(images).to(self.device))
        return logits.cpu()

    def step(self, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        X, y = (part.to(self.device) for part in self._augmented(images, labels, progress))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            logits = self.network.train()(X).float()
        loss = functional.cross_entropy(logits, y, label_smoothing=_LABEL_SMOOTHING)
        self.network.zero_grad()
        torch.autograd.backward(loss)

        lr = self.recipe.lr
        if self.recipe.anneal:
            lr *= min(0.1 + progress / _WARM_UP, 1, (1 - progress) / _COOL_DOWN)
        self.muon.step(lr)
        self.adam.param_groups[0]["lr"] = lr * _ADAM_LR
        self.adam.step()
        return loss.detach(), logits.detach()[: len(labels)]

    def _augmented(self, images: Tensor, y: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """The batch, varied, and followed by any extra examples. Its targets are [N, C]."""
        X, random = _scaled(images), BatchRandom(len(images), self.generator)
        if progress < 1 - _UNSHIFTED and min(self.shape[:2]) >= _LEAST_SHIFTED_SIDE:
            X = shifted(X, random)
        if count := int(_RESAMPLED * len(X)):  # the batch is shuffled, so these are a random few
            X[:count] = resampled(X[:count], BatchRandom(count, self.generator))
        if self.garment_extras is None:
            return X, functional.one_hot(y, self.classes).float()
        # A mirrored shirt is a shirt, but a mirrored b is a d.
        X = torch.where(random.chance(0.5), X.flip(3), X)
        (photos, photo_labels), others = next(self.garment_extras)
        targets = functional.one_hot(torch.cat([y, photo_labels]), self.classes)
        unsure = torch.full((len(others), self.classes), 1 / self.classes)
        return torch.cat([X, photos, others]), torch.cat([targets, unsure])

    def candidates(self, temperature: float) -> Iterator[Candidate]:
        sample = _scaled(self.sample).to(self.device)
        int8 = int8_graph(self.new_graph(), self.network.eval(), temperature, sample)
        # Rounding flips only near ties, about as often to the right answer as away from it.
        yield Candidate(int8, agreement=0.99, tolerance=0.25)
        yield Candidate(self.float_graph(temperature))

    def float_graph(self, temperature: float) -> ModelProto:
        """The plain export of the same network."""
        return float_graph(self.new_graph(), self.network, temperature)

    def parameter_count(self) -> int:
        return sum(part.numel() for part in self.network.parameters() if part.requires_grad)

    def weight_pictures(self) -> Tensor:
        """The first layer's kernels."""
        return self.network.kernels()[0].detach().cpu().mean(dim=1)


def _scaled(images: Tensor) -> Tensor:
    """[N, channels, H, W] in 0–1."""
    return (images.unsqueeze(1) if images.ndim == 3 else images.permute(0, 3, 1, 2)) / 255
