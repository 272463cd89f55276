"""`sartor train`, `show` and `import`. Heavy libraries load only once a command runs."""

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
    check_outputs,
    json_flag,
    names,
    print_json,
    say,
)
from sartor_core.text import shortened
from sartor_training import models, naming

_POSITIVE = click.FloatRange(0, float("inf"), min_open=True, max_open=True)
_EXTRAS = {"train": ["torch", "onnx", "matplotlib"], "import": ["onnx"]}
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
_transposed_option = click.option(
    "--transposed/--upright",
    default=None,
    help="Whether the data's rows and columns are swapped.  [default: in EMNIST's files]",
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
@_transposed_option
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
    transposed: bool | None,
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
    name = data if data in datasets.BUILT_IN else Path(data).resolve().stem
    path = out or naming.default_path(
        name, model, [recipe, framing, *(classes or [])], resize, settings
    )
    picture = path.parent / f"{path.stem}.png" if plot == Path("-") else plot
    check_outputs({"--out": path, "--plot": picture})
    if picture:
        from sartor_training import figures

        figures.check_path(picture, "--plot", data, is_default=picture != plot)
    from sartor_training import splits, training

    least_held_out = training.model_class(model).least_held_out
    choices = splits.Choices(labels, classes, resize, framing, transposed, least_held_out)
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
    run = training.train(model, chosen, parts, path)
    if picture:
        figures.draw_run(picture, run, parts)
        say(f"Drew {picture}")

    accuracy, parameters = run.card.metrics["test_accuracy"], run.card.metrics["parameters"]
    if as_json:
        result = {"test_accuracy": accuracy, "parameters": parameters, "seconds": run.seconds}
        print_json({"path": str(path)} | result)
    else:
        click.echo(
            f"Wrote {path}: {accuracy:.2%} on {len(parts.test):,} test images, "
            f"{parameters:,} parameters, fitted in {run.seconds:.1f} s."
        )
    return path


@click.command()
@_data_option
@_labels_option
@click.option("--split", type=click.Choice(["train", "test"]), default="train")
@click.option("--count", type=click.IntRange(1, 200), default=30, help="How many images to draw.")
@click.option("--out", type=OUT_FILE, help="[default: images.png]")
def show(
    data: str, labels: list[str] | None, split: datasets.Split, count: int, out: Path | None
) -> None:
    """Draw a labelled grid of a data set's images."""
    require_extra("train")
    path = out or Path("images.png")
    check_outputs({"--out": path})
    from sartor_core.datasets import matching
    from sartor_core.imaging.describe import describe
    from sartor_training import figures

    figures.check_path(path, "--out", data, is_default=not out)
    examples = datasets.load(data, split)
    for note in examples.notes:
        say(note)
    if labels:
        numbers = matching.numbers_for(labels, matching.numbers_in(examples))
        examples = matching.with_classes(examples, labels, numbers)
    # Take the classes in turn, so that a data set sorted by class shows them all.
    members = [np.flatnonzero(examples.labels == label) for label in np.unique(examples.labels)]
    in_turn = [group[turn] for turn in range(count) for group in members if turn < len(group)]
    shown = examples[np.array(in_turn[:count])]
    titles = [shown.classes[label] if shown.classes else str(label) for label in shown.labels]
    form = examples.form or describe(examples.images, examples.transposed)
    figures.draw_images(path, form.as_shown(shown.images), titles)
    click.echo(f"Drew {path}")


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
@click.option("--scores", help="The output with the class scores, if that is not evident.")
@click.option("--size", type=(int, int), help="Height and width, if the file does not say.")
@click.option(
    "--fill",
    type=click.FloatRange(0.1, 1),
    help="How much of the frame a photo's subject should span.  [default: 0.71 for digits, else 1]",
)
@click.option(
    "--framing",
    type=click.Choice(["subject", "full"]),
    help="Cut a photo's subject out, or keep the whole frame.  [default: what suits --data]",
)
@_transposed_option
@click.option("--data", help=f"Measure and calibrate the model on this. {DATA_HELP}")
@click.option("--out", type=OUT_FILE, help="[default: models/FILE]")
@json_flag
def import_(file: Path, out: Path | None, as_json: bool, **flags: Any) -> None:
    """Wrap someone else's ONNX classifier of grey images as a Sartor model."""
    require_extra("import")
    from sartor_training.importing import foreign
    from sartor_training.importing.choices import Choices
    from sartor_training.importing.importer import import_model

    path, choices = out or Path("models", file.stem + ".onnx"), Choices(**flags)
    check_outputs({"--out": path}, foreign.weight_files(file))
    original = foreign.read(file, choices.size, choices.scores)
    if not out:
        naming.check_replaceable(
            path, file, lambda card: card.recipe.get("source_sha256") == original.digest
        )
    card = import_model(original, path, choices)
    if (accuracy := card.metrics.get("test_accuracy")) is not None:
        say(f"It gets {accuracy:.2%} of {card.metrics['test_images']:,} test images right.")
        if accuracy < 1.25 / len(card.labels):
            say("That is no better than guessing. Check --input-max, --mean, --std and --labels.")
    else:
        say("The model is unverified: pass --data to measure its accuracy.")
    if as_json:
        print_json({"path": str(path)})
    else:
        click.echo(f"Wrote {path}")
