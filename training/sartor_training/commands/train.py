from typing import Unpack

import click

from sartor_core.terminal import OUT_FILE, json_flag, print_json
from sartor_training import job
from sartor_training.commands import options
from sartor_training.flags import CHOICES, Flags


@click.command()
@click.option(
    "--model",
    type=click.Choice(CHOICES["model"]),
    help="The kind of model.  [default: pretrained for a folder of photos, else softmax]",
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
    default="fast",
    help="How to train: fast, or textbook for plain SGD.",
)
@options.data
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
    default="subject",
    help="For photos: cut the subject out (in colour, the middle square), or keep the whole frame.",
)
@options.transposed
@click.option("--out", type=OUT_FILE, help="The file to write.  [default: models/DATA-MODEL.onnx]")
@click.option(
    "--plot",
    type=OUT_FILE,
    is_flag=False,
    flag_value="-",
    help="Draw the loss, the weights and some answers.  [default name: beside the model]",
)
@click.option("--seed", type=int, default=0, help="Decides the random choices.")
@click.option("--epochs", type=int, help="How many passes to make over the training images.")
@click.option("--lr", type=float, help="The learning rate.")
@click.option("--batch-size", type=int, help="Images in each step.")
@click.option(
    "--target",
    type=click.Choice(CHOICES["target"]),
    help="What `linear` predicts: an output for each class, or the class number.",
)
@click.option("--width", type=float, help="Multiplies the channels of `cnn`.")
@click.option("--device", help="Where `cnn` trains: cpu, cuda, mps.  [default: a GPU if any]")
@json_flag
def train(data: str, as_json: bool, **flags: Unpack[Flags]) -> None:
    """Fit a model and write it as one ONNX file."""
    run, path = job.train(data, flags, always_write=True)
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
            f"Wrote {path}: {accuracy:.2%} on {run.card.metrics['test_images']:,} test images, "
            f"{parameters:,} parameters, fitted in {run.fitted.seconds:.1f} s."
        )
