import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import chain, islice
from pathlib import Path

import click

from sartor_client.classifier import Classifier
from sartor_client.commands import options
from sartor_client.commands.batch import names, output, pictures, rows, running
from sartor_client.commands.batch.names import STANDARD_INPUT
from sartor_client.inputs import FILES_PER_BATCH, Options
from sartor_client.results import ModelRef, Predictions
from sartor_core.arrays import Floats, Pixels
from sartor_core.console.terminal import OUT_FILE, SHARE, NamedOption, check_outputs, json_flag, say
from sartor_core.errors import BadInput, ModelChanged, ModelNotFound
from sartor_core.files import is_named_as_image, is_stream
from sartor_core.limits import MAX_FILE_BYTES
from sartor_core.progress import track
from sartor_core.text import counted

_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")


@click.command()
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option(
    "--files-from",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    help="A file with a path on each line, or - for standard input.",
)
@options.connection
@options.model
@options.version
@click.option(
    "--top",
    type=click.IntRange(1),
    default=1,
    help="Give the label and the next likeliest: so many.",
)
@click.option(
    "--min-confidence",
    type=SHARE,
    default=0.0,
    help="Mark answers below this confidence as uncertain.",
)
@click.option(
    "--pictures",
    "pictures_folder",
    cls=NamedOption,
    type=click.Path(file_okay=False, path_type=Path),
    help="Save what the model saw in this folder.",
)
@click.option(
    "--explain",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save each image in this folder, with a heat map of the parts that decided its label.",
)
@click.option("--out", type=OUT_FILE, help="Write the rows to this .csv or .jsonl file.")
@click.option("--resume", is_flag=True, help="Skip the files that --out already has rows for.")
@click.option("--csv", "as_csv", cls=NamedOption, is_flag=True, help="Print CSV.")
@json_flag
def classify(
    connect: options.Connect,
    paths: tuple[str, ...],
    files_from: str | None,
    model: str,
    version: int,
    top: int,
    min_confidence: float,
    pictures_folder: Path | None,
    explain: Path | None,
    out: Path | None,
    resume: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Label image files, folders of them, or standard input (-)."""
    if not (paths or files_from):
        if sys.stdin.isatty():
            raise click.UsageError("name some image files or folders")
        paths = (STANDARD_INPUT,)
    _check_usage(paths, files_from, out, resume, as_csv and as_json)
    if out and not (as_csv or as_json):
        as_csv, as_json = _format_of(out)
    given: Iterable[str] = chain(paths, names.listed_in(files_from) if files_from else [])
    asked = {"--pictures": pictures_folder, "--explain": explain}
    if folders := {flag: folder for flag, folder in asked.items() if folder}:
        given = list(given)
        check_outputs({flag: folder / "1-image.png" for flag, folder in folders.items()})
        for flag, folder in folders.items():
            pictures.check(flag, folder, map(Path, given))
    files = names.expanded(given, folders.values())
    if out:
        others = [*paths, *([files_from] if files_from else [])]
        check_outputs({"--out": out}, [*options.model_files(model), *map(Path, others)])

    classifier, name = options.open_model(connect, model)
    with classifier, ExitStack() as stack:
        ref, card = classifier.models(loaded_only=not version).find(name, version)
        least = (
            max(min_confidence, card.rule.min_confidence) if card.rule else min_confidence or None
        )
        wanted = rows.RowOptions(min(top, len(card.labels)), least)
        form: rows.Format = rows.Table(card.labels)
        if as_csv or as_json or out:
            form = stored = rows.Csv(wanted.top, card.labels) if as_csv else rows.JsonLines()
        write: Callable[[str], None] = _print
        earlier = count = failed = 0
        if out:
            file = stack.enter_context(output.opened(out, stored, resume))
            file.plan(files)
            file.resume(ref, wanted)
            files, write, earlier, failed = file.names(), file.write, file.done, file.failed
        else:
            write(form.header)
        show = stack.enter_context(track("Classifying", file.count() if out else 0))

        pinned = Options(model=ref.name, version=ref.version, digest=ref.digest)
        asking = pinned | Options(pictures=bool(folders))
        for batch, answers in _answered(classifier, ref, files, asking, one_by_one=bool(explain)):
            for at, source in enumerate(batch if folders else []):
                if at not in answers.errors and (seen := answers[at].picture) is not None:
                    number = earlier + count + at + 1
                    if pictures_folder:
                        pictures.save(pictures_folder, number, source, seen)
                    if explain:
                        shown = _explained(classifier, pinned, seen, answers[at].label_id)
                        pictures.save(explain, number, source, shown)
            write(form.text(wanted.rows(batch, answers)))
            count, failed = count + len(batch), failed + len(answers.errors)
            show(count)
    if not earlier + count:
        raise BadInput(f"there are no image files in {', '.join(paths) or files_from}")
    if out:
        say(
            f"{out} has {counted(earlier + count, 'row')}: {count:,} new, {failed:,} with an error."
        )
    if explain:
        say(f"The heat maps are in {explain}.")
    sys.exit(bool(failed))


def _check_usage(
    paths: tuple[str, ...], files_from: str | None, out: Path | None, resume: bool, both: bool
) -> None:
    if both:
        raise click.UsageError("choose --csv or --json, not both")
    if resume and not out:
        raise click.UsageError("--resume needs --out")
    if files_from == STANDARD_INPUT and STANDARD_INPUT in paths:
        raise click.UsageError("standard input can hold an image or a list of paths, not both")
    if out and (is_stream(out) or is_named_as_image(out)):
        raise click.UsageError(f"--out needs an ordinary .csv or .jsonl file, not {out}")


def _format_of(out: Path) -> tuple[bool, bool]:
    """Whether it is CSV, and whether it is JSON."""
    if out.suffix.lower() not in (".csv", *_JSON_SUFFIXES):
        raise click.UsageError("name --out .csv or .jsonl, or else give --csv or --json")
    return out.suffix.lower() == ".csv", out.suffix.lower() != ".csv"


def _print(text: str) -> None:
    click.echo(text, nl=False)


def _explained(classifier: Classifier, pinned: Options, image: Pixels, label: int) -> Pixels:
    from sartor_client.commands.batch.explaining import heat_map, overlaid

    def probabilities_of(images: Pixels) -> Floats:
        return classifier.classify_batch(images, **pinned).probabilities

    return overlaid(image, heat_map(image, label, probabilities_of))


def _answered(
    classifier: Classifier, model: ModelRef, files: Iterator[str], asking: Options, one_by_one: bool
) -> Iterator[tuple[list[str], Predictions]]:
    """The files in batches, each with this one model's answers."""
    sent: deque[str] = deque()
    piped = cache(lambda: sys.stdin.buffer.read(MAX_FILE_BYTES + 1))

    def batches() -> Iterator[running.Batch]:
        while batch := list(islice(files, 1 if one_by_one else FILES_PER_BATCH)):
            sent.extend(batch)
            yield [piped() if name == STANDARD_INPUT else name for name in batch]

    # A stream whose answers lie unread for long is cancelled.
    singly = (classifier.classify_batch(batch, **asking) for batch in batches())
    count = 0
    try:
        for answers in singly if one_by_one else running.answers_for(classifier, batches(), asking):
            yield [sent.popleft() for _ in range(len(answers))], answers
            count += len(answers)
    except (ModelChanged, ModelNotFound) as error:
        raise ModelChanged(
            f"{model} was withdrawn after {count:,} files, and the rest were not classified"
        ) from error
