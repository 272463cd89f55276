import csv
import sys
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from sartor_client.commands import options, pictures
from sartor_client.inputs import FILES_PER_BATCH
from sartor_client.results import Predictions
from sartor_core.errors import BadInput, ModelChanged, ModelNotFound
from sartor_core.files import files_under, is_named_as_image
from sartor_core.limits import MAX_FILE_BYTES
from sartor_core.terminal import SHARE, NamedOption, json_flag, print_json, say
from sartor_core.text import cell, printable, shortened

Row = dict[str, Any]

_LABEL_WIDTH = 24


@click.command()
@click.argument("paths", nargs=-1, metavar="PATH...")
@options.connection
@options.model
@options.version
@click.option("--top", type=click.IntRange(1), default=1, help="How many labels to give.")
@click.option("--min-confidence", type=SHARE, default=0.0, help="Below this, answer uncertain.")
@click.option(
    "--pictures",
    "pictures_folder",
    cls=NamedOption,
    type=click.Path(file_okay=False, path_type=Path),
    help="Save what the model saw in this folder.",
)
@click.option("--csv", "as_csv", cls=NamedOption, is_flag=True, help="Print CSV.")
@json_flag
def classify(
    connect: options.Connect,
    paths: tuple[str, ...],
    model: str,
    version: int,
    top: int,
    min_confidence: float,
    pictures_folder: Path | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Label image files, the images in folders, or standard input (-)."""
    if as_csv and as_json:
        raise click.UsageError("choose --csv or --json, not both")
    if not paths and sys.stdin.isatty():
        raise click.UsageError("name some image files or folders")
    paths = paths or ("-",)
    if pictures_folder:
        pictures.check(pictures_folder, map(Path, paths))
    piped = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if "-" in paths else b""
    sent: deque[str] = deque()

    def batches() -> Iterator[list[str | bytes]]:
        names = _expand(paths, pictures_folder)
        while batch := list(islice(names, FILES_PER_BATCH)):
            sent.extend(batch)
            yield [piped if name == "-" else name for name in batch]

    count = failed = 0
    with connect(None) as client:
        served, card = client.models(loaded_only=not version).find(model, version)
        top = min(top, len(card.labels))
        show = print_json if as_json else _csv(top) if as_csv else _table(card.labels)
        origin = {"model": served.name, "version": served.version, "digest": served.digest}
        stream = client.stream(
            batches(),
            model=served.name,
            version=served.version,
            digest=served.digest,
            pictures=bool(pictures_folder),
        )
        try:
            for answers in stream:
                for at in range(len(answers)):
                    count, name = count + 1, sent.popleft()
                    show({"path": name} | _row(answers, at, top, min_confidence) | origin)
                    if (
                        pictures_folder
                        and answers.pictures is not None
                        and at not in answers.errors
                    ):
                        pictures.save(pictures_folder, count, name, answers.pictures[at])
                failed += len(answers.errors)
        except (ModelChanged, ModelNotFound) as error:
            raise ModelChanged(
                f"{served} was withdrawn after {count:,} files, and the rest were not classified"
            ) from error
    if not count:
        raise BadInput(f"there are no image files in {', '.join(paths)}")
    sys.exit(bool(failed))


def _expand(paths: tuple[str, ...], pictures_folder: Path | None) -> Iterator[str]:
    skipped = 0
    for path in paths:
        if path == "-" or not Path(path).is_dir():
            yield path
            continue
        try:
            for file in pictures.without_pictures(files_under(Path(path)), pictures_folder):
                if is_named_as_image(file):
                    yield str(file)
                else:
                    skipped += 1
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}") from error
    if skipped:
        say(f"Files skipped because they are not named as images: {skipped}")


def _row(answers: Predictions, at: int, top: int, min_confidence: float) -> Row:
    if error := answers.errors.get(at):
        return {"error": str(error)}
    answer = answers[at]
    row: Row = {"label": answer.label, "label_id": answer.label_id, "confidence": answer.confidence}
    row["unfamiliar"] = answer.unfamiliar
    if min_confidence:
        row["uncertain"] = answer.confidence < min_confidence
        if row["uncertain"]:
            row |= {"label": None, "label_id": None}
    if top > 1:
        row["top"] = [{"label": label, "confidence": share} for label, share in answer.top(top)]
    return row


def _table(labels: list[str]) -> Callable[[Row], None]:
    """The widths come from the model's labels, so that rows can be printed as they arrive."""
    width = max(len(shortened(label, _LABEL_WIDTH)) for label in [*labels, "uncertain"])

    def column(entry: Row) -> str:
        label = shortened(entry["label"] or "uncertain", _LABEL_WIDTH)
        return f"{label:<{width}} {entry['confidence']:>6.1%}"

    def show(row: Row) -> None:
        if "error" in row:
            line = f"{'error':<{width + 7}}  {row['path']}: {row['error']}"
        else:
            line = "  ".join([*map(column, [row, *row.get("top", [])[1:]]), row["path"]])
            line += "  (unfamiliar)" if row["unfamiliar"] else ""
        click.echo(printable(line))

    return show


def _csv(top: int) -> Callable[[Row], None]:
    others = [f"{name}_{rank}" for rank in range(2, top + 1) for name in ("label", "confidence")]
    header = ["path", "label", "label_id", "confidence", *others, "uncertain", "error"]
    header += ["model", "version", "digest", "unfamiliar"]
    writer = csv.DictWriter(sys.stdout, header, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()

    def show(row: Row) -> None:
        for rank, entry in enumerate(row.get("top", [])[1:], 2):
            row |= {f"{name}_{rank}": value for name, value in entry.items()}
        writer.writerow({key: cell(it) if isinstance(it, str) else it for key, it in row.items()})

    return show
