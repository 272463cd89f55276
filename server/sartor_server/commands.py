"""`sartor serve` and `sartor publish`."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from sartor_core.cpus import usable_cpus
from sartor_core.errors import BadInput
from sartor_core.terminal import DATA_HELP, IN_FILE, SHARE, json_flag, print_json
from sartor_core.token import read_token
from sartor_server.process import logs
from sartor_server.process.ports import with_free_ports
from sartor_server.settings import Gate, Settings

log = logging.getLogger(__name__)

_PORT, _COUNT = click.IntRange(0, 65535), click.IntRange(1)
_SECONDS = click.FloatRange(0.01, 1e6)


def _model_checks(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--allow-changes", is_flag=True, help="Accept another image size or other labels."
        ),
        click.option("--min-accuracy", type=SHARE, help="What a model needs on --gate-data."),
        click.option("--gate-data", help=f"Test each model on this first. {DATA_HELP}"),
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


@click.command()
@click.argument("path", type=click.Path(path_type=Path), default="models")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=_PORT, default=50051, help="For gRPC. 0 picks a free port.")
@click.option("--http-port", type=_PORT, default=8000, help="For REST, metrics and the web page.")
@click.option(
    "--grpc-stack",
    type=click.Choice(["h2corn", "grpcio"]),
    default="h2corn",
    help="The gRPC server. grpcio is the slower reference.",
)
@click.option("--workers", default="1", callback=_worker_count, help="Processes, or auto.")
@click.option("--default-model", help="The model for requests that name none.")
@_model_checks
@click.option("--poll-interval", type=_SECONDS, default=0.5, help="Seconds between looks at PATH.")
@click.option("--token-file", type=IN_FILE, help="Require this token. Or set SARTOR_TOKEN.")
@click.option("--tls-cert", type=IN_FILE, help="The server's PEM certificate chain.")
@click.option("--tls-key", type=IN_FILE, help="Its PEM key.")
@click.option("--tls-client-ca", type=IN_FILE, help="Require client certificates from this CA.")
@click.option("--probe-port", type=_PORT, help="With TLS: a plaintext port for gRPC health alone.")
@click.option("--allow-host", multiple=True, help="A name of this server, or of its proxy.")
@click.option(
    "--http10/--no-http10",
    default=None,
    help="Also take HTTP/1.0, which slows HTTP.  [default: with --allow-host]",
)
@click.option("--max-queued-mb", type=_COUNT, default=96, help="Messages held, in each worker.")
@click.option("--max-decode-mb", type=_COUNT, default=440, help="For decoding, in each worker.")
@click.option("--max-connections", type=_COUNT, default=1024, help="On each port of each worker.")
@click.option("--max-calls", type=_COUNT, default=512, help="Calls in progress, in each worker.")
@click.option("--max-streams", type=_COUNT, default=64, help="Open streams, in each worker.")
@click.option("--connection-age", type=_SECONDS, default=60.0, help="Seconds until a reconnect.")
@click.option("--grace", type=_SECONDS, default=8.0, help="Seconds to finish work when stopping.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text")
def serve(
    gate_data: str | None, min_accuracy: float | None, token_file: Path | None, **options: Any
) -> None:
    """Serve a model file, or every model in a folder."""
    gate, token = Gate.of(gate_data, min_accuracy), read_token(token_file)
    settings = Settings(gate=gate, token=token, **options)
    if not settings.path.exists():
        raise BadInput(f"{settings.path} does not exist; make a model with `sartor train`")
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
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="models")
@click.option("--name", help="The name to serve it under.  [default: the file's stem]")
@_model_checks
@json_flag
def publish(
    file: Path,
    folder: Path,
    name: str | None,
    gate_data: str | None,
    min_accuracy: float | None,
    allow_changes: bool,
    as_json: bool,
) -> None:
    """Check a model file and add it to FOLDER as the next version."""
    from sartor_server.models import publishing

    name = name or file.stem
    path = publishing.publish(file, folder, name, Gate.of(gate_data, min_accuracy), allow_changes)
    if as_json:
        print_json({"path": str(path), "model": name, "version": int(path.parent.name)})
    else:
        click.echo(f"Published {name} version {path.parent.name} as {path}")
