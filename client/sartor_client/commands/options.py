"""The flags by which every client command reaches a server."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from sartor_client import local
from sartor_client.classifier import Classifier
from sartor_client.client import TARGET, Client
from sartor_client.inputs import BATCH_SIZE
from sartor_client.transport.connection import Tls
from sartor_core.allocator import keep_freed_memory
from sartor_core.console.terminal import DATA_HELP, IN_FILE, data_option
from sartor_core.limits import MAX_IMAGES_PER_REQUEST
from sartor_core.protocol.token import read_token

Connect = Callable[[str | None], Client]  # to the given target, or else to --target

model = click.option(
    "--model",
    default="",
    show_default=False,
    help="A served model, or an .onnx file to run here.  [default: the server's default model]",
)
version = click.option(
    "--version",
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    help="The model's version. 0 means the live one.",
)
data = data_option(f"{DATA_HELP}  [default: the model's, if built in]")
batch_size = click.option(
    "--batch-size",
    type=click.IntRange(1, MAX_IMAGES_PER_REQUEST),
    default=BATCH_SIZE,
    help="Images in each message.",
)

_CONNECTION = [
    click.option(
        "--target", default=TARGET, help="The server, as HOST:PORT. Separate several with commas."
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0.001, 1e6),
        default=30.0,
        help="Seconds to wait for each answer.",
    ),
    click.option(
        "--streams",
        type=click.IntRange(1, 16),
        default=2,
        help="The least number of connections to open.",
    ),
    click.option("--token-file", type=IN_FILE, help="The server's token. Or set SARTOR_TOKEN."),
    click.option(
        "--tls", is_flag=True, help="Use TLS, and trust the public certificate authorities."
    ),
    click.option("--tls-ca", type=IN_FILE, help="Use TLS, and trust this certificate authority."),
    click.option("--tls-cert", type=IN_FILE, help="A client certificate, for mutual TLS."),
    click.option("--tls-key", type=IN_FILE, help="The key for --tls-cert."),
]


def model_files(model: str) -> list[Path]:
    """The file that `model` names, if it does."""
    return [Path(model)] if model.lower().endswith(".onnx") else []


def open_model(connect: Connect, model: str, target: str | None = None) -> tuple[Classifier, str]:
    """What runs this model, and the name to ask it for."""
    return (local.load(model), "") if model_files(model) else (connect(target), model)


def connection(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags, and passes the command a `connect` function in their place."""

    @wraps(command)
    def with_connect(
        target: str,
        timeout: float,
        streams: int,
        token_file: Path | None,
        tls: bool,
        tls_ca: Path | None,
        tls_cert: Path | None,
        tls_key: Path | None,
        **others: Any,
    ) -> None:
        def connect(other: str | None) -> Client:
            secure = (
                Tls(tls_ca, tls_cert, tls_key) if tls or tls_ca or tls_cert or tls_key else None
            )
            token = read_token(token_file)
            return Client(
                other or target, token=token, tls=secure, timeout=timeout, streams=streams
            )

        keep_freed_memory()
        command(connect, **others)

    for option in reversed(_CONNECTION):
        option(with_connect)
    return with_connect
