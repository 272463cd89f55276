"""`sartor train`, `show` and `import`. Heavy libraries load only once a command runs."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import numpy as np

from sartor_core import datasets
from sartor_core.errors import BadInput
from sartor_core.form import Framing
from sartor_core.terminal import (
    DATA_HELP,
    IN_FILE,
    OUT_FILE,
    json_flag,
    names,
    print_json,
    say,
)
from sartor_core.text import shortened
from sartor_training import models

_POSITIVE = click.FloatRange(0, float("inf"), min_open=True, max_open=True)
_EXTRAS = {"train": ["torch", "onnx", "matplotlib"], "import": ["onnx"]}
_USUAL = (None, "fast", "pixels", "one-hot", "subject")
_APPLIES_TO = {
    "features": ["softmax", "logistic", "linear", "template"],
    "target": ["linear"],
    "width": ["cnn"],
    "device": ["cnn"],
}

_data_option = click.option("--data", default="fashion-mnist", help=DATA_HELP)
_labels_option = click.option(
    "--labels", callback=names, help="Names for numbered classes: a,b,c or a file of them."
)


def require_extra(extra: str) -> None:
    if missing := [package for package in _EXTRAS[extra] if not find_spec(package)]:
        raise BadInput(
            f"this command needs the `{extra}` extra, sartor[{extra}], for {', '.join(missing)}. "
            f"In Sartor's folder, run: pip install '.[{extra}]'"
        )


@click.command()
@click.option("--model", type=click.Choice(models.NAMES), default="softmax")
@click.option(
    "--features",
    type=click.Choice(["pixels", "columns", "projections"]),
    help="What the model sees.  [default: pixels]",
)
@click.option("--recipe", type=click.Choice(["fast", "textbook"]), default="fast")
@_data_option
@_labels_option
@click.option("--classes", callback=names, help="Train on these alone, by name or number: a,b.")
@click.option("--resize", type=click.IntRange(2, 256), help="Train on images of this side.")
@click.option(
    "--framing",
    type=click.Choice(["subject", "full"]),
    default="subject",
    help="For a folder of photos: cut the subject out, or keep the whole frame.",
)
@click.option("--out", type=OUT_FILE, help="[default: models/DATA-MODEL.onnx]")
@click.option("--plot", type=OUT_FILE, is_flag=False, flag_value="-", help="Draw the run.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option("--epochs", type=click.IntRange(1))
@click.option("--lr", type=_POSITIVE, help="The learning rate.")
@click.option("--batch-size", type=click.IntRange(1))
@click.option("--target", type=click.Choice(["one-hot", "index"]), help="What `linear` regresses.")
@click.option("--width", type=_POSITIVE, help="Multiplies the channels of `cnn`.")
@click.option("--device", help="Where `cnn` trains: cpu, cuda, mps.  [default: a GPU if any]")
@json_flag
def train(
    model: str,
    recipe: str,
    data: str,
    labels: list[str] | None,
    classes: list[str] | None,
    resize: int | None,
    framing: Framing,
    out: Path | None,
    plot: Path | None,
    as_json: bool,
    **settings: Any,
) -> Path:
    """Fit a model and write it as one ONNX file."""
    require_extra("train")
    if model == "cnn" and settings["features"] == "pixels":
        settings["features"] = None
    for setting, kinds in _APPLIES_TO.items():
        if settings[setting] is not None and model not in kinds:
            raise click.UsageError(f"--{setting} does not apply to --model {model}")
    from sartor_training import splits, training

    name = data if data in datasets.BUILT_IN else Path(data).resolve().stem
    out = out or _default_path(name, model, [recipe, framing, *(classes or [])], resize, settings)
    if plot:
        from sartor_training import figures

        plot = out.with_suffix(".png") if plot == Path("-") else plot
        figures.check_format(plot)

    parts = splits.prepare(data, name, labels, classes, resize, framing)
    say(f"Training {model} on {len(parts.training):,} images; {len(parts.held_out):,} held out.")
    say(f"Classes: {shortened(', '.join(parts.labels), 300)}")
    for note in parts.notes:
        say(note)
    chosen = training.recipe_for(model, recipe, len(parts.training), **settings)
    run = training.train(model, chosen, parts, out)
    if plot:
        figures.draw_run(plot, run, parts)
        say(f"Drew {plot}")

    accuracy, parameters = run.card.metrics["test_accuracy"], run.card.metrics["parameters"]
    if as_json:
        result = {"test_accuracy": accuracy, "parameters": parameters, "seconds": run.seconds}
        print_json({"path": str(out)} | result)
    else:
        click.echo(
            f"Wrote {out}: {accuracy:.2%} on {len(parts.test):,} test images, "
            f"{parameters:,} parameters, fitted in {run.seconds:.1f} s."
        )
    return out


def _default_path(
    data: str,
    model: str,
    choices: list[str],
    side: int | None,
    settings: dict[str, Any],
) -> Path:
    """An experiment gets its own name, so that it does not replace a model being served."""
    variations = [settings["features"], settings["target"], *choices]
    parts = [
        data,
        model,
        *(it for it in variations if it not in _USUAL),
    ]
    if side:
        parts.append(f"{side}x{side}")
    if settings["width"] not in (None, 1):
        parts.append(f"width{settings['width']:g}")
    return Path("models", re.sub(r"[^\w.-]+", "_", "-".join(parts)).lstrip(".") + ".onnx")


@click.command()
@_data_option
@_labels_option
@click.option("--split", type=click.Choice(["train", "test"]), default="train")
@click.option("--count", type=click.IntRange(1, 200), default=30, help="How many images to draw.")
@click.option("--out", type=OUT_FILE, default="images.png")
def show(data: str, labels: list[str] | None, split: datasets.Split, count: int, out: Path) -> None:
    """Draw a labelled grid of a data set's images."""
    require_extra("train")
    from sartor_core.datasets.matching import with_classes
    from sartor_training import figures

    figures.check_format(out)
    examples = datasets.load(data, split)
    examples = with_classes(examples, labels) if labels else examples
    # Take the classes in turn, so that a data set sorted by class shows them all.
    members = [np.flatnonzero(examples.labels == label) for label in np.unique(examples.labels)]
    in_turn = [group[turn] for turn in range(count) for group in members if turn < len(group)]
    shown = examples[np.array(in_turn[:count])]
    titles = [shown.classes[label] if shown.classes else str(label) for label in shown.labels]
    figures.draw_images(out, shown.images, titles)
    click.echo(f"Drew {out}")


@click.command("import")
@click.argument("file", type=IN_FILE)
@click.option(
    "--input-max",
    type=_POSITIVE,
    required=True,
    help="The value that stands for white, before --mean and --std: usually 1 or 255.",
)
@click.option("--mean", type=float, default=0.0, help="Subtracted from each scaled pixel.")
@click.option("--std", type=_POSITIVE, default=1.0, help="Divides each pixel after --mean.")
@_labels_option
@click.option(
    "--output",
    type=click.Choice(["logits", "log-probabilities", "probabilities"]),
    help="What the model returns, if that is not evident.",
)
@click.option("--size", type=(int, int), help="Height and width, if the file does not say.")
@click.option(
    "--fill",
    type=click.FloatRange(0.1, 1),
    help="How much of the frame a photo's subject should span.  [default: 0.71 for digits, else 1]",
)
@click.option("--data", help=f"Measure the model on this. {DATA_HELP}")
@click.option("--out", type=OUT_FILE, help="[default: models/FILE]")
@json_flag
def import_(file: Path, out: Path | None, as_json: bool, **choices: Any) -> None:
    """Wrap someone else's ONNX classifier of grey images as a Sartor model."""
    require_extra("import")
    from sartor_training.importing import Choices, import_model

    out = out or Path("models", file.stem + ".onnx")
    if out.exists() and out.samefile(file):
        raise BadInput(f"importing would replace {file} itself; choose another --out")
    card = import_model(file, out, Choices(**choices))
    if (accuracy := card.metrics.get("test_accuracy")) is not None:
        say(f"It gets {accuracy:.2%} of {card.metrics['test_images']:,} test images right.")
        if accuracy < 1.25 / len(card.labels):
            say("That is no better than guessing. Check --input-max, --mean, --std and --labels.")
    else:
        say("The model is unverified: pass --data to measure its accuracy.")
    if as_json:
        print_json({"path": str(out)})
    else:
        click.echo(f"Wrote {out}")
