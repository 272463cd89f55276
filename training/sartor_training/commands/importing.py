from pathlib import Path
from typing import Any, get_args

import click

from sartor_core.console.terminal import (
    DATA_HELP,
    IN_FILE,
    OUT_FILE,
    check_outputs,
    data_option,
    json_flag,
    print_result,
    say,
)
from sartor_core.imaging.preprocessing import Interpolation
from sartor_training.commands import naming, options
from sartor_training.commands.extras import require_extra
from sartor_training.commands.flags import promises_in
from sartor_training.commands.options import POSITIVE
from sartor_training.hub import sources

_HUB = "hf:"
_FOR_THE_HUB = ["labels", "data", "promises"]  # its models' configuration settles the other flags


def _per_channel(
    _context: click.Context, option: click.Parameter, text: str | None
) -> list[float] | None:
    if text is None:
        return None
    kind: click.ParamType[float] = POSITIVE if option.name == "std" else click.FLOAT
    values = [kind.convert(part.strip(), option, _context) for part in text.split(",")]
    if len(values) not in (1, 3):
        raise click.BadParameter("give one number, or one for each of three channels")
    return values


@click.command("import")
@click.argument("source", metavar="FILE|hf:OWNER/NAME")
@click.option(
    "--input-max",
    type=POSITIVE,
    help="The value that stands for white, before --mean and --std: usually 1 or 255.",
)
@click.option(
    "--mean",
    callback=_per_channel,
    help="Subtracted from each scaled pixel: one number, or one for each channel.",
)
@click.option(
    "--std",
    callback=_per_channel,
    help="Divides each pixel after --mean: one number, or one for each channel.",
)
@click.option(
    "--bgr/--rgb",
    default=None,
    help="The model's order of channels, which --mean and --std follow.  "
    "[default: what suits --data, else RGB]",
)
@click.option(
    "--resize",
    type=click.IntRange(1, 4096),
    help="Scale a photo's shorter side to this, and crop its middle.",
)
@click.option(
    "--crop",
    type=click.IntRange(1, 2048),
    help="The side of that middle square.  [default: the model's size]",
)
@click.option(
    "--interpolation",
    type=click.Choice(get_args(Interpolation)),
    help="How photos are resized.  [default: bilinear]",
)
@options.labels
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
    help="Cut a photo's subject out (in colour, its middle), or keep the whole frame.  "
    "[default: what suits --data]",
)
@options.transposed
@options.recall
@options.answer_accuracy
@data_option(f"Measure and calibrate the model on this. {DATA_HELP}")
@click.option("--out", type=OUT_FILE, help="The file to write.  [default: models/FILE]")
@json_flag
def import_(source: str, out: Path | None, as_json: bool, **flags: Any) -> None:
    """Wrap someone else's classifier as a Sartor model.

    It is an ONNX file, or a timm or transformers model: from the Hugging Face hub, or in a folder.
    """
    file = Path(source)
    is_onnx = not (source.startswith(_HUB) or file.is_dir())
    require_extra("import" if is_onnx else "hub")
    from sartor_training.importing import foreign
    from sartor_training.importing.choices import Choices
    from sartor_training.importing.importer import import_model

    promises = promises_in(flags.pop("recall"), flags.pop("answer_accuracy"))
    if promises and not flags["data"]:
        raise click.UsageError("--recall and --answer-accuracy need --data to be fitted on")
    given = {name: value for name, value in flags.items() if value is not None}
    given["promises"] = promises
    if is_onnx:
        IN_FILE.convert(source, None, click.get_current_context())
        path = out or Path("models", file.stem + ".onnx")
        check_outputs({"--out": path}, [file, *foreign.weight_files(file)])
        original, choices = foreign.read(file, given)
    else:
        if extra := [name for name in given if name not in _FOR_THE_HUB]:
            flag = extra[0].replace("_", "-")
            raise click.UsageError(f"--{flag} does not apply: the model's configuration says that")
        found = sources.find(source, "import that folder")
        path = out or Path("models", f"{found.short_name}.onnx")
        check_outputs({"--out": path}, found.files)
        from sartor_training.importing import from_hub

        original, choices = from_hub.read(found, Choices(**given))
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
    print_result({"path": str(path)}, f"Wrote {path}", as_json)
