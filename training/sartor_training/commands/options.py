"""The flags that several of these commands share."""

import click

from sartor_core.console.terminal import data_option, names

POSITIVE = click.FloatRange(0, float("inf"), min_open=True, max_open=True)

data = data_option(default="fashion-mnist")
LABELS_HELP = "Names for numbered classes: a,b,c or a file of them."
labels = click.option("--labels", callback=names, help=LABELS_HELP)
transposed = click.option(
    "--transposed/--upright",
    default=None,
    help="Whether the data's rows and columns are swapped.  [default: in EMNIST's files]",
)
backbone = click.option(
    "--backbone",
    help="A timm name, OWNER/NAME on Hugging Face, or a folder: the network that turns photos "
    "into features.",
)


def _one(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> str | None:
    if len(given) > 1:
        raise click.BadParameter("a rule guards one class")
    return given[0] if given else None


recall = click.option(
    "--recall",
    metavar="CLASS=SHARE",
    multiple=True,
    callback=_one,
    help="Move the decision until this class is caught so often, such as defect=0.95.",
)
answer_accuracy = click.option(
    "--answer-accuracy",
    type=float,
    metavar="SHARE",
    help="Mark enough answers as uncertain that the rest are right so often, such as 0.95.",
)
