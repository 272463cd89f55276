"""`sartor demo`: the whole product in one command."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import click

from sartor_client.commands.evaluate import evaluate
from sartor_core.console.terminal import json_flag, say
from sartor_core.errors import ServerFault
from sartor_training import models
from sartor_training.commands.extras import require_extra
from sartor_training.commands.train import train

_SARTOR = [sys.executable, "-m", "sartor_cli"]


@click.command()
@click.option(
    "--model", type=click.Choice(models.NAMES), default="softmax", help="The kind of model."
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Decides the random choices."
)
@json_flag
@click.pass_context
def demo(context: click.Context, model: str, seed: int, as_json: bool) -> None:
    """Train, serve and evaluate on Fashion-MNIST.

    The server takes a free port, and is stopped afterwards. No model is left behind.
    """
    require_extra("train")
    with tempfile.TemporaryDirectory(prefix="sartor-") as folder:
        path = Path(folder, f"fashion-mnist-{model}.onnx")
        with redirect_stdout(sys.stderr):
            context.invoke(train, model=model, seed=seed, out=path)
        with _serving(path) as target:
            say(f"Serving it on {target}, and streaming the test set to it.")
            context.invoke(evaluate, target=target, as_json=as_json)
    say("To keep a model and serve it: sartor train && sartor serve")


@contextmanager
def _serving(path: Path) -> Iterator[str]:
    flags = ["--host", "127.0.0.1", "--port", "0", "--http-port", "0", "--log-format", "json"]
    with subprocess.Popen([*_SARTOR, "serve", path, *flags], stderr=subprocess.PIPE) as server:
        try:
            yield f"127.0.0.1:{_port_of(server)}"
        finally:
            server.terminate()


def _port_of(server: "subprocess.Popen[bytes]") -> int:
    line = b""
    for line in server.stderr or ():
        if line.startswith(b"{") and (port := json.loads(line).get("port")):
            return int(port)
    raise ServerFault(f"the server did not start: {line.decode(errors='replace').strip()}")
