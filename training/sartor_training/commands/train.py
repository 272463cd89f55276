from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sartor_core import datasets
from sartor_core.form import LARGEST_SMALL_SIDE, Framing
from sartor_core.terminal import (
    OUT_FILE,
    check_outputs,
    json_flag,
    names,
    print_json,
    say,
)
from sartor_core.text import shortened
from sartor_training import models, naming
from sartor_training.commands import options
from sartor_training.commands.options import POSITIVE, require_extra
from sartor_training.models import PRETRAINED
from sartor_training.pretrained import backbones

_APPLIES_TO = {
    "features": ["softmax", "logistic", "linear", "template"],
    "target": ["linear"],
    "width": ["cnn"],
    "device": ["cnn"],
    "backbone": [PRETRAINED],
    "colour": models.NAMES,
}
_WITHOUT_BACKBONE = ". Or train without a backbone, with --model cnn"


@click.command()
@click.option(
    "--model",
    type=click.Choice([*models.NAMES, PRETRAINED]),
    help="[default: pretrained for a folder of photos, else softmax]",
)
@options.backbone
@click.option(
    "--features",
    type=click.Choice(["pixels", "columns", "projections"]),
    help="What the model sees.  [default: pixels]",
)
@click.option("--recipe", type=click.Choice(["fast", "textbook"]), default="fast")
@options.data
@options.labels
@click.option("--classes", callback=names, help="Train on these alone, by name or number: a,b.")
@click.option("--resize", type=click.IntRange(2, 518), help="Train on images of this side.")
@click.option(
    "--colour/--grey",
    default=None,
    help="For models other than pretrained.  [default: grey for photos, else as the images are]",
)
@click.option(
    "--framing",
    type=click.Choice(["subject", "full"]),
    default="subject",
    help="For photos: cut the subject out (in colour, the middle square), or keep the whole frame.",
)
@options.transposed
@click.option("--out", type=OUT_FILE, help="[default: models/DATA-MODEL.onnx]")
@click.option("--plot", type=OUT_FILE, is_flag=False, flag_value="-", help="Draw the run.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option("--epochs", type=click.IntRange(1))
@click.option("--lr", type=POSITIVE, help="The learning rate.")
@click.option("--batch-size", type=click.IntRange(1))
@click.option("--target", type=click.Choice(["one-hot", "index"]), help="What `linear` regresses.")
@click.option("--width", type=POSITIVE, help="Multiplies the channels of `cnn`.")
@click.option("--device", help="Where `cnn` trains: cpu, cuda, mps.  [default: a GPU if any]")
@json_flag
def train(
    model: str | None,
    recipe: str,
    data: str,
    labels: list[str] | None,
    classes: list[str] | None,
    resize: int | None,
    framing: Framing,
    transposed: bool | None,
    out: Path | None,
    plot: Path | None,
    as_json: bool,
    **settings: Any,
) -> Path:
    """Fit a model and write it as one ONNX file."""
    require_extra("train")
    model = model or _default_model(data, recipe, resize, settings)
    if model == "cnn" and settings["features"] == "pixels":
        settings["features"] = None
    for setting, kinds in _APPLIES_TO.items():
        if settings[setting] is not None and model not in kinds:
            raise click.UsageError(f"--{setting} does not apply to --model {model}")
    backbone_name, colour = settings.pop("backbone"), settings.pop("colour")
    if model == PRETRAINED and recipe == "textbook":
        raise click.UsageError("--recipe textbook does not apply to --model pretrained")
    name = data if data in datasets.BUILT_IN else Path(data).resolve().stem
    variations = [
        backbone_name and backbone_name != backbones.DEFAULT and Path(backbone_name).resolve().name,
        {True: "colour", False: "grey"}.get(colour),
        *(recipe, framing, *(classes or [])),
    ]
    path = out or naming.default_path(
        name, model, [it for it in variations if it], resize, settings
    )
    picture = path.parent / f"{path.stem}.png" if plot == Path("-") else plot
    backbone = None
    if model == PRETRAINED:
        require_extra("backbone")
        backbone = backbones.find(backbone_name, _WITHOUT_BACKBONE)
    check_outputs({"--out": path, "--plot": picture}, backbone.files if backbone else [])
    if picture:
        from sartor_training import figures

        figures.check_path(picture, "--plot", data, is_default=picture != plot)
    from sartor_training import splits, training

    choices = splits.Choices(labels, classes, resize, framing, colour, transposed=transposed)
    if backbone:
        choices = replace(choices, side=resize or backbones.side_for(backbone), for_backbone=True)
    else:
        choices = replace(choices, least_held_out=training.model_class(model).least_held_out)
    parts = splits.prepare(data, name, choices)
    if not out:
        naming.check_replaceable(
            path,
            Path(data),
            lambda card: naming.is_same_data(card.data, parts.provenance, parts.source),
        )
    held_out = f"; {len(parts.held_out):,} held out" if len(parts.held_out) else ""
    say(f"Training {model} on {len(parts.training):,} images{held_out}.")
    say(f"Classes: {shortened(', '.join(parts.labels), 300)}")
    for note in parts.notes:
        say(note)
    chosen = training.recipe_for(model, recipe, len(parts.training), **settings)
    run = training.train(model, chosen, parts, path, backbone)
    if picture:
        figures.draw_run(picture, run, parts)
        say(f"Drew {picture}")

    accuracy, parameters = run.card.metrics["test_accuracy"], run.card.metrics["parameters"]
    if as_json:
        result = {
            "test_accuracy": accuracy,
            "parameters": parameters,
            "seconds": run.fitted.seconds,
        }
        print_json({"path": str(path)} | result)
    else:
        click.echo(
            f"Wrote {path}: {accuracy:.2%} on {len(parts.test):,} test images, "
            f"{parameters:,} parameters, fitted in {run.fitted.seconds:.1f} s."
        )
    return path


def _default_model(data: str, recipe: str, resize: int | None, settings: dict[str, Any]) -> str:
    """Flags that only the textbook models have, and a small size, ask for softmax."""
    if settings["backbone"]:
        return PRETRAINED
    is_textbook = recipe == "textbook" or settings["features"] or settings["colour"] is not None
    is_small = resize and resize <= LARGEST_SMALL_SIDE
    return "softmax" if is_textbook or is_small or not datasets.holds_photos(data) else PRETRAINED
