"""Teaches the small backbone these classes and, given a teacher, its view of these photos."""

import io
import math
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sartor_core.allocator import keep_freed_memory
from sartor_core.cpus import in_parallel, usable_cpus
from sartor_core.datasets import Examples
from sartor_core.errors import BadInput
from sartor_core.files import write
from sartor_core.limits import MIB
from sartor_core.progress import remark, track
from sartor_training.fitting import devices, loop
from sartor_training.fitting.recipe import Recipe
from sartor_training.hub import networks
from sartor_training.pretrained.extractor import Extractor, cached_graphs, wrapped
from sartor_training.pretrained.stage import Stage

_RECIPE = Recipe(epochs=8, lr=1e-3, batch_size=32, weight_decay=0.02)
_LEAST_STEPS, _MOST_STEPS = 300, 2000
_UNTAUGHT, _LEAST_UNTAUGHT_STEPS = replace(_RECIPE, epochs=4, lr=2e-3), 100  # labels teach sooner
_CROP_SIDE, _CROP_AREAS = 160, (0.25, 0.85)  # so that things look as large as in the whole frame
_TEACHING = 4.0  # the weight of the teacher's features in the loss, beside the labels'
_FROZEN_STAGES = 3  # they see edges and textures, and would take two thirds of the time
_WARM_UP = 0.08  # of the steps


def fine_tuned(small: Stage, large: Stage | None, photos: Examples, settings: Recipe) -> Extractor:
    """Only the seed and the device are taken from `settings`, whose other values are the head's."""
    recipe = replace(_RECIPE if large else _UNTAUGHT, seed=settings.seed, device=settings.device)
    recipe = recipe.stretched_for(len(photos), _LEAST_STEPS if large else _LEAST_UNTAUGHT_STEPS)
    steps = math.ceil(len(photos) / recipe.batch_size)
    recipe = replace(recipe, epochs=min(recipe.epochs, max(2, _MOST_STEPS // steps)))
    source, shape = small.extractor.source, photos.images.shape[1:]

    def make(folder: Path) -> list[Extractor]:
        threads = torch.get_num_threads()
        torch.set_num_threads(usable_cpus())
        keep_freed_memory(32 * MIB, 512 * MIB)
        try:
            with tempfile.TemporaryFile() as store:
                student = Student(photos, small, large, recipe, _stored(photos, store))
                _train(student, photos, folder / "checkpoint")
        finally:
            torch.set_num_threads(threads)
            keep_freed_memory()
        model = networks.to_onnx(student.network.module.cpu(), shape, source.name)
        return [Extractor(source, wrapped(model, student.network.normalisation, shape))]

    teachers = [stage.extractor.digest.hex() for stage in (small, large) if stage]
    about = [teachers, photos.fingerprint(), repr(photos.preprocessing), asdict(recipe)]
    return cached_graphs(source, about, make)[0]


class Student(loop.Trainable):
    """Its inputs are positions among the photos, which would not all fit in memory."""

    def __init__(
        self,
        photos: Examples,
        small: Stage,
        large: Stage | None,
        recipe: Recipe,
        read: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__(photos, len(small.b), recipe)
        self._read, self._device = read, devices.device_named(recipe.device)
        self._random = torch.Generator().manual_seed(recipe.seed)
        self.network = networks.backbone(small.extractor.source, self.shape[0])
        self.on_step: Callable[[float], None] = lambda _: None

        # Both last layers start at their best for the frozen backbone, or they would wreck it.
        self._head = _linear(torch.from_numpy(small.W), torch.from_numpy(small.b))
        module: Any = self.network.module.requires_grad_(False)
        learning = [module.blocks[_FROZEN_STAGES:], module.conv_head, self._head]
        self._targets = None
        if large:
            own, taught = (
                torch.from_numpy(each.extractor.features(photos)) for each in (small, large)
            )
            self._targets = functional.normalize(taught - taught.mean(dim=0))
            self._projection = _linear(*_ridge(own, self._targets))
            learning.append(self._projection)
        self.parts = nn.ModuleList(learning).requires_grad_(True).to(self._device)
        module.to(self._device, memory_format=devices.memory_format_for(self._device))
        self.optimiser = torch.optim.AdamW(
            self.parts.parameters(), weight_decay=recipe.weight_decay, fused=True
        )

    def logits(self, positions: Tensor) -> Tensor:
        logits: Tensor = self._head(self.network.module.eval()(self._crops(positions)))
        return logits

    def step(self, positions: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        falling = (1 + math.cos(math.pi * progress)) / 2
        self.optimiser.param_groups[0]["lr"] = self.recipe.lr * min(progress / _WARM_UP, falling)
        self.parts.train()
        features = self.network.module(self._crops(positions))
        logits = self._head(features)
        loss = functional.cross_entropy(logits, labels.to(self._device), label_smoothing=0.1)
        if self._targets is not None:
            targets = self._targets[positions].to(self._device)
            likeness = torch.cosine_similarity(self._projection(features), targets).mean()
            loss += _TEACHING * (1 - likeness)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.on_step(progress)
        return loss.detach().cpu(), logits.detach().cpu()

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parts.parameters())

    def _crops(self, positions: Tensor) -> Tensor:
        """A random part of each photo, mirrored or not, as the network takes it."""
        area, aspect, x, y, mirror = torch.rand(5, len(positions), generator=self._random)
        side = (_CROP_AREAS[0] + area * (_CROP_AREAS[1] - _CROP_AREAS[0])).sqrt()
        width, height = (
            (side * (4 / 3) ** (sign * (aspect - 0.5))).clamp(max=1) for sign in (1, -1)
        )
        zero, signs = torch.zeros_like(side), torch.where(mirror < 0.5, -1, 1)
        rows = [
            width * signs,
            zero,
            (2 * x - 1) * (1 - width),
            zero,
            height,
            (2 * y - 1) * (1 - height),
        ]
        maps = torch.stack(rows, dim=1).view(-1, 2, 3).to(self._device)
        grid = functional.affine_grid(maps, [len(maps), 3, _CROP_SIDE, _CROP_SIDE], False)
        pixels = self._read(positions).to(self._device).permute(0, 3, 1, 2).float()
        crops = functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
        white, mean, std, _ = astuple(self.network.normalisation)
        mean, std = (crops.new_tensor(values).view(-1, 1, 1) for values in (mean, std))
        normalised: Tensor = (crops * (white / 255) - mean) / std
        return normalised.contiguous(memory_format=devices.memory_format_for(self._device))


def _train(student: Student, photos: Examples, checkpoint: Path) -> None:
    """Each epoch is saved, so that an interrupted run goes on from there."""
    done, recipe = 0, student.recipe
    with suppress(Exception):  # there is none, or it is damaged
        done, parts, optimiser = torch.load(checkpoint, weights_only=True)
        student.parts.load_state_dict(parts)
        student.optimiser.load_state_dict(optimiser)
    rest = f", from epoch {done + 1}" if done else ""
    remark(f"Fine-tuning the small backbone for {recipe.epochs} epochs{rest}.")
    positions = replace(photos, images=np.arange(len(photos)))
    with track("Fine-tuning", (recipe.epochs - done) * len(photos)) as show:
        student.on_step = lambda share: show(round((share * recipe.epochs - done) * len(photos)))
        for epoch in loop.fit(student, positions, first_epoch=done):
            state = [epoch.number, student.parts.state_dict(), student.optimiser.state_dict()]
            torch.save(state, file := io.BytesIO())
            with suppress(BadInput):  # the cache is not writable
                write(checkpoint, file.getvalue())


def _stored(photos: Examples, file: IO[bytes]) -> Callable[[Tensor], Tensor]:
    """Decodes each photo once, and returns the function that reads some of them back."""
    shape = photos.images.shape[1:]
    try:
        for pixels in in_parallel(lambda at: photos.images[at].tobytes(), range(len(photos))):
            file.write(pixels)
    except OSError as error:
        raise BadInput(
            f"cannot keep the photos in {tempfile.gettempdir()}: {error.strerror}"
        ) from error

    def read(positions: Tensor) -> Tensor:
        content = bytearray()
        for at in positions.tolist():
            file.seek(at * math.prod(shape))
            content += file.read(math.prod(shape))
        return torch.frombuffer(content, dtype=torch.uint8).view(-1, *shape)

    return read


def _ridge(X: Tensor, Y: Tensor) -> tuple[Tensor, Tensor]:
    """W and b of the linear map from X that comes close to Y."""
    centred = X - X.mean(dim=0)
    spread = centred.T @ centred
    W = torch.linalg.solve(
        spread + 0.3 * spread.diag().mean() * torch.eye(len(spread)), centred.T @ Y
    )
    return W, Y.mean(dim=0) - X.mean(dim=0) @ W


def _linear(W: Tensor, b: Tensor) -> nn.Linear:
    layer = nn.Linear(len(W), len(b))
    layer.load_state_dict({"weight": W.T, "bias": b})
    return layer
