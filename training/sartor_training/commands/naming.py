"""Where a model goes when `--out` is not given, and whether it may replace what is there."""

import re
from collections.abc import Callable
from pathlib import Path

from sartor_core.errors import BadInput, SartorError
from sartor_core.files import read_at_most
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_core.model import model_file
from sartor_core.model.card import Card
from sartor_training.commands.flags import Flags

_USUAL = ("fast", "pixels", "one-hot", "subject", "balance")


def default_path(data: str, model: str, flags: Flags, classes: list[str]) -> Path:
    """An experiment gets its own name, so that it does not replace a model being served."""
    variations = [
        flags.get("features"),
        flags.get("target"),
        flags.get("prefer"),
        Path(flags["backbone"]).resolve().name if "backbone" in flags else None,
        {True: "colour", False: "grey", None: None}[flags.get("colour")],
        flags.get("recipe"),
        flags.get("framing"),
        *classes,
    ]
    parts = [
        data,
        model,
        *(variation for variation in variations if variation and variation not in _USUAL),
    ]
    if side := flags.get("resize"):
        parts.append(f"{side}x{side}")
    if flags.get("width", 1) != 1:
        parts.append(f"width{flags['width']:g}")
    return Path("models", re.sub(r"[^\w.-]+", "_", "-".join(parts)).lstrip(".") + ".onnx")


def card_in(path: Path) -> Card:
    return model_file.unseal(read_at_most(path, MAX_MODEL_BYTES))[0]


def check_replaceable(path: Path, source: Path, is_same: Callable[[Card], bool]) -> None:
    """A default name replaces only an earlier model from the same source."""
    if not path.exists():
        return
    try:
        if is_same(card_in(path)):
            return
    except SartorError:
        pass  # it is not ours, or not ours to judge
    other = path.with_name(f"{source.resolve().parent.name or 'new'}-{path.name}")
    raise BadInput(
        f"{path} holds a model that did not come from {source}. Give --out {other} to keep both, "
        f"or --out {path} to replace it"
    )
