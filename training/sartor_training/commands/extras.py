"""Names the extra to install when a package is missing."""

from importlib.util import find_spec

from sartor_core.errors import BadInput

# Each need's extra, and its packages.
_NEEDS = {
    "train": ("train", ["torch", "onnx", "matplotlib"]),
    "hub": ("train", ["torch", "onnx", "onnxscript", "torchvision", "timm", "transformers"]),
    "import": ("import", ["onnx"]),
}


def require_extra(need: str) -> None:
    extra, packages = _NEEDS[need]
    if missing := [package for package in packages if not find_spec(package)]:
        raise BadInput(
            f"this needs the `{extra}` extra, sartor[{extra}], for {', '.join(missing)}. "
            f"In Sartor's folder, run: pip install '.[{extra}]'"
        )
