"""Pictures of data and of a training run. They are saved to files and need no display."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure, SubFigure

from sartor_core import datasets
from sartor_core.arrays import Pixels
from sartor_core.console.outputs import SIGNATURE, is_our_picture
from sartor_core.console.tables import short_names
from sartor_core.errors import BadInput
from sartor_core.files import replacing
from sartor_core.model.card import Card

if TYPE_CHECKING:
    from sartor_training.fitting.loop import Epoch
    from sartor_training.models.image_model import ImageModel
    from sartor_training.pipeline import Run

matplotlib.rcParams["text.parse_math"] = False  # a class may be called "$5"
_NAME_LENGTH = 16
_COLUMNS = 10


def check_path(path: Path, flag: str, data: datasets.Data, is_default: bool) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise BadInput(f"cannot draw {path}: name it .png, .svg or .pdf")
    if is_default and path.exists() and not is_our_picture(path):
        raise BadInput(f"{path} is someone else's file; name another with {flag}, or that one")
    if datasets.would_join(data, path):
        raise BadInput(f"{path} would become an image of the data set; choose another {flag}")


def draw_images(path: Path, images: Pixels, labels: list[str]) -> None:
    figure = Figure((12, 1.45 * ceil(len(images) / _COLUMNS)), layout="constrained")
    names = short_names(labels, _NAME_LENGTH)
    for axes, image, label in zip(_grid(figure, len(images)), images, labels, strict=True):
        _show(axes, image, names[label])
    _save(figure, path)


def draw_run(path: Path, run: "Run") -> None:
    from sartor_training.models.image_model import ImageModel

    model = run.estimator.model if isinstance(run.estimator.model, ImageModel) else None
    figure = Figure((12, 9 if model else 7), layout="constrained")
    heights = [3, 2, 4] if model else [3, 4]
    panels = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    _draw_curves(panels[0], run.estimator.epochs)
    if model:
        _draw_weights(panels[1], model, run.card)
    _draw_answers(panels[-1], run)
    _save(figure, path)


def _draw_curves(panel: SubFigure, history: "list[Epoch]") -> None:
    loss, accuracy = panel.subplots(1, 2)
    epochs, marker = [epoch.number for epoch in history], "." if len(history) < 50 else ""
    loss.plot(epochs, [epoch.loss for epoch in history], marker=marker)
    loss.set(xlabel="epoch", title="Training loss")
    training = [epoch.training_accuracy for epoch in history]
    accuracy.plot(epochs, training, marker=marker, label="training")
    if history[0].held_out_accuracy is not None:
        held_out = [epoch.held_out_accuracy for epoch in history]
        accuracy.plot(epochs, held_out, marker=marker, label="held out")
    accuracy.set(xlabel="epoch", title="Accuracy")
    accuracy.legend()


def _draw_weights(panel: SubFigure, model: "ImageModel", card: Card) -> None:
    pictures = model.weight_pictures().numpy()
    per_class, names = card.model != "cnn", [*short_names(card.labels, _NAME_LENGTH).values()]
    panel.suptitle(f"{'Weights' if per_class else 'First-layer filters'}: red for, blue against")
    limit = float(np.quantile(abs(pictures), 0.998)) or 1
    for at, axes in enumerate(_grid(panel, min(len(pictures), 2 * _COLUMNS))):
        axes.imshow(pictures[at], cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set_title(names[at] if per_class else "", fontsize=9)


def _draw_answers(panel: SubFigure, run: "Run") -> None:
    data = run.data
    shown = np.unique(np.linspace(0, len(data.test) - 1, 2 * _COLUMNS).astype(int))
    test, predictions = data.test[shown], run.test_answers.label_ids[shown]
    names = [*short_names(data.labels, _NAME_LENGTH).values()]
    panel.suptitle("Test images: the true label over the predicted one")
    for axes, image, true, predicted in zip(
        _grid(panel, len(test)),
        data.preprocessing.as_shown(test.pixels),
        test.labels,
        predictions,
        strict=True,
    ):
        title = f"{names[true]}\n{names[predicted]}"
        _show(axes, image, title, "black" if true == predicted else "crimson")


def _grid(panel: Figure | SubFigure, count: int) -> Sequence[Axes]:
    grid = panel.subplots(ceil(count / _COLUMNS), min(count, _COLUMNS), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    return list(grid.flat)[:count]


def _show(axes: Axes, image: Pixels, title: str, colour: str = "black") -> None:
    axes.imshow(image, cmap="gray", vmin=0, vmax=255)
    axes.set_title(title, fontsize=9, color=colour)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=90, metadata=SIGNATURE if path.suffix.lower() == ".png" else None)
