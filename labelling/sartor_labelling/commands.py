import json
import os
import shlex
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sartor_core.console.terminal import (
    IN_FILE,
    OUT_FILE,
    check_outputs,
    json_flag,
    names,
    say,
    with_hints,
)
from sartor_core.errors import BadInput
from sartor_core.files import is_named_as_image, read_at_most
from sartor_core.limits import MAX_MODEL_BYTES
from sartor_core.text import counted, printable
from sartor_training.commands import options
from sartor_training.commands.extras import require_extra
from sartor_training.pretrained import backbones

if TYPE_CHECKING:  # these load torch, which `--help` should not wait for
    from sartor_core.datasets import Hints
    from sartor_labelling.session import Session


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--classes", callback=names, help="Their names: a,b,c or a file of them.")
@click.option("--model", type=IN_FILE, help="Start from this model file's classes and answers.")
@click.option("--out", type=OUT_FILE, help="Where the labels go.  [default: PHOTOS/labels.csv]")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8100, help="The page's port; 0 for any."
)
@click.option("--suggest", is_flag=True, help="Print the best label for each photo, with no page.")
@with_hints
@options.backbone
@json_flag
def label(
    photos: Path,
    classes: list[str] | None,
    model: Path | None,
    out: Path | None,
    port: int,
    suggest: bool,
    hints: "Hints",
    backbone: str | None,
    as_json: bool,
) -> None:
    """Label a folder of photos on a page, with a model's help.

    It changes no photo. What you confirm goes to labels.csv, which `sartor train` reads.
    """
    require_extra("hub")
    from sartor_core.datasets.finding.confirmed import path_in
    from sartor_core.datasets.given import reading
    from sartor_labelling.folder import checked_name, open_folder

    if as_json and not suggest:
        raise click.UsageError("--json goes with --suggest")
    if out and (is_named_as_image(out) or not out.parent.is_dir()):
        raise click.UsageError(f"--out needs a .csv file in a folder that exists, not {out}")
    check_outputs({} if suggest else {"--out": out or path_in(photos)})

    runner = None
    if model:
        from sartor_core.inference.checks import load_checked

        runner = load_checked(read_at_most(model, MAX_MODEL_BYTES))
    root, stated = photos.resolve(), [checked_name(name) for name in classes or []]
    path = out.parent.resolve() / out.name if out else path_in(root)
    with reading(str(photos)):
        folder = open_folder(root, path, hints, stated, runner.card.labels if runner else [])
    source = backbones.find(backbone or backbones.LARGE)

    from sartor_labelling.photos import Photos
    from sartor_labelling.session import Session

    session = Session(folder, Photos(folder.files, runner), source)
    if suggest:
        _print_suggestions(session, photos, as_json)
        return
    _serve(session, port)
    if labels := folder.label_file.labels:
        flags = [
            f"--{name.replace('_', '-')}={hint}" for name, hint in hints._asdict().items() if hint
        ]
        data = shlex.join([str(photos), *flags] if path == path_in(root) else [str(out)])
        say(f"{path} has {counted(len(labels), 'photo')}. Next: sartor train --data {data}")


def _serve(session: "Session", port: int) -> None:
    from sartor_labelling.web import ADDRESS, Server

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Server(session, port) as server, suppress(KeyboardInterrupt):
        serving = threading.Thread(target=server.serve_forever, daemon=True)
        serving.start()
        url = f"http://{ADDRESS}:{server.server_port}/"
        say(f"Label the photos at {url} and press Ctrl-C here when you are done.")
        has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        if sys.stderr.isatty() and has_screen:
            click.launch(url)
        session.prepare()
        while serving.is_alive():
            serving.join(1)  # without a timeout, Windows would not notice Ctrl-C


def _print_suggestions(session: "Session", typed: Path, as_json: bool) -> None:
    folder, photos, labels = session.folder, session.photos, session.labels
    session.read()
    rows = dict(zip(photos.ready.tolist(), session.probabilities(photos.ready), strict=True))
    if not any(labels.values()) and all(row.max() == row.min() for row in rows.values()):
        raise BadInput("there is nothing to suggest from: confirm some photos, or give --model")
    for at, file in enumerate(folder.files):
        path = str(typed / file.relative_to(folder.root))
        if at not in rows:
            line = {"path": path, "error": photos.unreadable[at]}
            click.echo(json.dumps(line) if as_json else printable(f"error  {path}"))
            continue
        name = labels.get(at, folder.classes[rows[at].argmax()]) or None
        confidence = 1.0 if at in labels else float(rows[at].max())
        entry = {"path": path, "label": name, "confidence": confidence, "confirmed": at in labels}
        mark = "confirmed" if at in labels else f"{confidence:.0%}"
        text = printable(f"{name or '(set aside)':<24} {mark:>9}  {path}")
        click.echo(json.dumps(entry) if as_json else text)
    if rows.keys() - labels.keys():
        say("These confidences only rank the suggestions. `sartor train` measures a model.")
