from typing import Any, Unpack

import click

from sartor_core.console.terminal import (
    DATA_HELP,
    IN_FILE,
    OUT_FILE,
    NamedOption,
    SectionedCommand,
    data_option,
    json_flag,
    print_result,
)
from sartor_core.datasets import Data
from sartor_core.statistics.metrics import wilson_interval
from sartor_training.commands import job, options
from sartor_training.commands.flags import CHOICES, Flags

_SECTIONS = {
    "Data and result": "--data --out --classes --from --use-all",
    "Photos": "--prefer --backbone --framing",
    "Decisions": "--recall --answer-accuracy",
    "Reading the data": "--label-column --group-column --label-folder --labels --transposed",
    "Models from scratch": "--model --recipe --features --resize --colour --target --width",
    "Fitting": "--seed --epochs --lr --batch-size --device --plot",
}


@click.command(cls=SectionedCommand, sections=_SECTIONS)
@click.option(
    "--model",
    type=click.Choice(CHOICES["model"]),
    help="The kind of model.  [default: pretrained for a folder of photos, else softmax]",
)
@click.option(
    "--prefer",
    type=click.Choice(CHOICES["prefer"]),
    help="For photos: a large network, a small one that asks the large one when in doubt, or a "
    "small one alone.  [default: balance]",
)
@options.backbone
@click.option(
    "--features",
    type=click.Choice(CHOICES["features"]),
    help="What the model sees: pixels, column sums, or column and row sums.  [default: pixels]",
)
@click.option(
    "--recipe",
    type=click.Choice(CHOICES["recipe"]),
    help="How to train: fast, or textbook for plain SGD.  [default: fast]",
)
@data_option(
    f"{DATA_HELP} Give it again to add more.  [default: fashion-mnist]",
    multiple=True,
    default=["fashion-mnist"],
    show_default=False,
)
@click.option("--labels", help=options.LABELS_HELP)
@click.option("--classes", help="Train on only these classes, by name or number: a,b.")
@click.option("--resize", type=int, help="Resize the images to this many pixels a side.")
@click.option(
    "--colour/--grey",
    default=None,
    help="Train in colour or in grey; pretrained is always in colour.  "
    "[default: grey for photos, else as the images are]",
)
@click.option(
    "--framing",
    type=click.Choice(CHOICES["framing"]),
    help="For photos: cut the subject out (in colour, the middle square), or keep the whole frame."
    "  [default: subject in grey, full in colour]",
)
@options.transposed
@options.recall
@options.answer_accuracy
@click.option(
    "--from",
    "from_model",
    cls=NamedOption,
    type=IN_FILE,
    help="Keep this model's label ids, settings, rule and test images, and append any new classes.",
)
@click.option("--use-all", is_flag=True, help="After measuring, fit again on every image.")
@click.option("--out", type=OUT_FILE, help="The file to write.  [default: models/DATA-MODEL.onnx]")
@click.option(
    "--plot",
    type=OUT_FILE,
    is_flag=False,
    flag_value="-",
    help="Draw the loss, the weights and some answers.  [default name: beside the model]",
)
@click.option("--seed", type=int, help="Decides the random choices.  [default: 0]")
@click.option("--epochs", type=int, help="How many passes to make over the training images.")
@click.option("--lr", type=float, help="The learning rate.")
@click.option("--batch-size", type=int, help="Images in each step.")
@click.option(
    "--target",
    type=click.Choice(CHOICES["target"]),
    help="What `linear` predicts: an output for each class, or the class number.",
)
@click.option("--width", type=float, help="Multiplies the channels of `cnn`.")
@click.option(
    "--device",
    help="For `cnn` and fine-tuning: cpu, cuda, mps.  [default: a GPU if any]",
)
@json_flag
def train(data: list[Data], as_json: bool, **flags: Unpack[Flags]) -> None:
    """Fit a model and write it as one ONNX file."""
    run, path = job.train(data, flags, always_write=True)
    metrics, seconds = run.card.metrics, run.estimator.seconds
    accuracy, worth = metrics["test_accuracy"], metrics["independent_test_images"]
    low, high = wilson_interval(accuracy * worth, worth)
    result: dict[str, Any] = {
        "path": str(path),
        "classes": run.card.labels,
        "training_images": len(run.data.training),
        **{name: metrics[name] for name in ("test_images", "test_accuracy", "parameters")},
        "test_interval": [low, high],
        "rule": run.promised,
        "seconds": seconds,
        "notes": run.data.notes,
    }
    text = (
        "Wrote {path}: {test_accuracy:.2%} on {test_images:,} test images (95% interval {low:.1%} "
        "to {high:.1%}), {parameters:,} parameters, fitted in {seconds:.1f} s."
    ).format(**result, low=low, high=high)
    print_result(result, text, as_json)
