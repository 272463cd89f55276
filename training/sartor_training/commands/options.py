"""The flags and checks that several of these commands share."""

from importlib.util import find_spec

import click

from sartor_core.errors import BadInput
from sartor_core.terminal import DATA_HELP, names

POSITIVE = click.FloatRange(0, float("inf"), min_open=True, max_open=True)
# Each need's extra, and its packages.
_NEEDS = {
    "train": ("train", ["torch", "onnx", "matplotlib"]),
    "backbone": ("train", ["torch", "onnx", "onnxscript", "torchvision", "timm"]),
    "hub": ("train", ["torch", "onnx", "onnxscript", "torchvision", "timm", "transformers"]),
    "import": ("import", ["onnx"]),
}

data = click.option("--data", default="fashion-mnist", help=DATA_HELP)
labels = click.option(
    "--labels", callback=names, help="Names for numbered classes: a,b,c or a file of them."
)
transposed = click.option(
    "--transposed/--upright",
    default=None,
    help="Whether the data's rows and columns are swapped.  [default: in EMNIST's files]",
)
backbone = click.option(
    "--backbone",
    help="A timm name, OWNER/NAME on Hugging Face, or a folder.  [default: DINOv2 small]",
)


def require_extra(need: str) -> None:
    extra, packages = _NEEDS[need]
    if missing := [package for package in packages if not find_spec(package)]:
        raise BadInput(
            f"this command needs the `{extra}` extra, sartor[{extra}], for {', '.join(missing)}. "
            f"In Sartor's folder, run: pip install '.[{extra}]'"
        )
