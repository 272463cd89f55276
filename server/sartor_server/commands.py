"""`sartor serve`, and the commands that change its folder."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from sartor_core.console.terminal import (
    DATA_HELP,
    IN_FILE,
    SHARE,
    check_outputs,
    json_flag,
    print_result,
    say,
)
from sartor_core.cpus import usable_cpus
from sartor_core.errors import BadInput
from sartor_core.protocol.token import read_token
from sartor_server.process import logs
from sartor_server.process.ports import with_free_ports
from sartor_server.settings import Gate, Settings

log = logging.getLogger(__name__)

_PORT, _COUNT = click.IntRange(0, 65535), click.IntRange(1)
_SECONDS = click.FloatRange(0.01, 1e6)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_folder = click.argument("folder", type=_FOLDER, default="models")
_name = click.option("--name", help="The model.  [default: the only one in FOLDER]")


def _model_checks(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--allow-changes",
            is_flag=True,
            help="Let a new version have another image size or other labels.",
        ),
        click.option(
            "--min-accuracy", type=SHARE, help="Refuse a model below this accuracy on --gate-data."
        ),
        click.option(
            "--gate-data", help=f"Test each model on this data before using it. {DATA_HELP}"
        ),
    ):
        command = option(command)
    return command


def _worker_count(_context: click.Context, _option: click.Parameter, text: str) -> int:
    # Only Linux spreads the connections to one port over several processes.
    if text == "auto":
        return usable_cpus() if sys.platform == "linux" else 1
    if not text.isdecimal() or int(text) < 1:
        raise click.BadParameter("expected a positive number, or auto")
    if int(text) > 1 and sys.platform != "linux":
        raise click.BadParameter("several workers need Linux")
    return int(text)


def _percent(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if 0 < (number := float(text.removesuffix("%"))) <= 100:
            return number
    raise click.BadParameter(f"{text} is not a percentage above 0 and up to 100, such as 5")


@click.command()
@click.argument("path", type=click.Path(path_type=Path), default="models")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=_PORT, default=50051, help="The gRPC port. 0 picks a free one.")
@click.option(
    "--http-port", type=_PORT, default=8000, help="The port for HTTP, metrics and the web page."
)
@click.option(
    "--grpc-stack",
    type=click.Choice(["h2corn", "grpcio"]),
    default="h2corn",
    help="The gRPC server. grpcio is the slower reference.",
)
@click.option(
    "--workers",
    default="1",
    callback=_worker_count,
    help="How many processes serve, or auto for one on each CPU.",
)
@click.option("--default-model", help="The model for requests that name none.")
@_model_checks
@click.option(
    "--poll-interval",
    type=_SECONDS,
    default=0.5,
    help="Seconds between checks of PATH for changes.",
)
@click.option("--token-file", type=IN_FILE, help="Require this token. Or set SARTOR_TOKEN.")
@click.option("--tls-cert", type=IN_FILE, help="The server's PEM certificate chain.")
@click.option("--tls-key", type=IN_FILE, help="The PEM key for --tls-cert.")
@click.option("--tls-client-ca", type=IN_FILE, help="Require client certificates from this CA.")
@click.option("--probe-port", type=_PORT, help="With TLS: a plaintext port for gRPC health alone.")
@click.option(
    "--allow-host",
    multiple=True,
    help="A host name by which browsers reach this server or its proxy.",
)
@click.option(
    "--http10/--no-http10",
    default=None,
    help="Also accept HTTP/1.0, which slows HTTP.  [default: on with --allow-host]",
)
@click.option(
    "--max-queued-mb",
    type=_COUNT,
    default=96,
    help="MiB of requests and answers that a worker may hold.",
)
@click.option(
    "--max-decode-mb",
    type=_COUNT,
    default=440,
    help="MiB that a worker may use to decode image files.",
)
@click.option(
    "--max-connections",
    type=_COUNT,
    default=1024,
    help="Connections that a worker keeps open on each port.",
)
@click.option("--max-calls", type=_COUNT, default=512, help="Calls that a worker takes at once.")
@click.option("--max-streams", type=_COUNT, default=64, help="Streams that a worker keeps open.")
@click.option(
    "--connection-age",
    type=_SECONDS,
    default=60.0,
    help="Seconds after which gRPC clients are asked to reconnect.",
)
@click.option(
    "--notice", type=_SECONDS, default=0.3, help="Seconds to go on serving after SIGTERM."
)
@click.option("--grace", type=_SECONDS, default=8.0, help="Seconds to finish work when stopping.")
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="The log's format."
)
@click.option(
    "--access-log", is_flag=True, help="Log every request, not only failed and slow ones."
)
@click.option(
    "--slow-seconds", type=_SECONDS, default=1.0, help="Log requests that take longer than this."
)
@click.option("--capture", type=_FOLDER, help="Keep doubtful and unfamiliar image files here.")
@click.option(
    "--capture-below", type=SHARE, default=0.7, help="An answer below this confidence is doubtful."
)
@click.option(
    "--capture-mb", type=_COUNT, default=1024, help="MiB that the --capture folder may hold."
)
def serve(
    gate_data: str | None, min_accuracy: float | None, token_file: Path | None, **options: Any
) -> None:
    """Serve a model file, or every model in a folder."""
    gate, token = Gate.of(gate_data, min_accuracy), read_token(token_file)
    settings = Settings(gate=gate, token=token, **options)
    if not settings.path.exists():
        raise BadInput(f"{settings.path} does not exist; make a model with `sartor train`")
    if settings.capture:
        check_outputs({"--capture": settings.capture / ".probe"})
    settings = with_free_ports(settings)
    logs.configure(settings.log_format)

    def announce() -> None:
        ports = {name: getattr(settings, name) for name in ("port", "http_port", "probe_port")}
        log.info(
            "Serving gRPC on %s and the web page on %s://%s",
            settings.address(settings.port),
            "https" if settings.tls_cert else "http",
            settings.address(settings.http_port),
            extra={"fields": ports},
        )

    if settings.workers > 1:
        from sartor_server.process.workers import supervise

        supervise(settings, announce)
    else:
        from sartor_server.models.handover import Handover
        from sartor_server.process import server

        server.run(settings, Handover(), announce)


@click.command()
@click.argument("file", type=IN_FILE)
@_folder
@click.option("--name", help="The name to serve it under.  [default: the file's stem]")
@click.option(
    "--traffic",
    metavar="PERCENT",
    callback=_percent,
    help="Give it only this share of the requests, as a canary.",
)
@click.option(
    "--shadow", is_flag=True, help="Only run it on copies of the live version's requests."
)
@click.option(
    "--allow-worse", is_flag=True, help="Publish it even if it tests worse than the live version."
)
@_model_checks
@json_flag
def publish(
    file: Path,
    folder: Path,
    name: str | None,
    traffic: float | None,
    shadow: bool,
    gate_data: str | None,
    min_accuracy: float | None,
    as_json: bool,
    **allowances: bool,
) -> None:
    """Check a model file and add it to FOLDER as the next version."""
    from sartor_server.models import publishing
    from sartor_server.models.rollout import Rollout

    if traffic and shadow:
        raise click.UsageError("choose --traffic or --shadow, not both")
    name = name or file.stem
    trial = Rollout("shadow") if shadow else Rollout("canary", traffic) if traffic else None
    checks = publishing.Checks(Gate.of(gate_data, min_accuracy), **allowances)
    path = publishing.publish(file, folder, name, trial, checks)
    version = int(path.parent.name)
    part = ", a shadow" if shadow else f", with {traffic:g}% of the traffic" if traffic else ""
    text = f"Published {name} version {version} as {path}{part}"
    print_result({"path": str(path), "model": name, "version": version}, text, as_json)


@click.command()
@_folder
@_name
@click.option(
    "--traffic",
    metavar="PERCENT",
    callback=_percent,
    help="Make it a canary with this share of the requests, not live.",
)
@json_flag
def promote(folder: Path, name: str | None, traffic: float | None, as_json: bool) -> None:
    """Make the canary or the shadow the live version."""
    from sartor_server.models import publishing

    model, version = publishing.promote(folder, name, traffic)
    outcome = f"gets {traffic:g}% of the traffic" if traffic else "is live"
    text = f"{model} version {version} {outcome}."
    print_result({"model": model, "version": version}, text, as_json)


@click.command()
@_folder
@_name
@json_flag
def rollback(folder: Path, name: str | None, as_json: bool) -> None:
    """End the canary or the shadow, or else go back one version. No model is deleted."""
    from sartor_server.models import publishing

    undone, (model, version) = publishing.roll_back(folder, name)
    text = f"Rolled back {model} version {undone.version}. Servers go to version {version}."
    print_result({"model": model, "version": version, "rolled_back": undone.version}, text, as_json)
    say(
        f"A server with a gate changes over once version {version} has passed it. "
        "`sartor models` shows whether the servers have followed, and if not, why."
    )
