"""The root command. A subcommand's module is imported only when that subcommand is used."""

import io
import os
import sys
from importlib import import_module

import click

from sartor_core.console.terminal import Terminal
from sartor_core.errors import BadInput, SartorError
from sartor_core.progress import reporting_to
from sartor_core.text import printable

_COMMANDS = {
    "demo": "sartor_cli.demo:demo",
    "label": "sartor_labelling.commands:label",
    "train": "sartor_training.commands.train:train",
    "import": "sartor_training.commands.importing:import_",
    "show": "sartor_training.commands.show:show",
    "audit": "sartor_training.commands.audit:audit",
    "serve": "sartor_server.commands:serve",
    "publish": "sartor_server.commands:publish",
    "promote": "sartor_server.commands:promote",
    "rollback": "sartor_server.commands:rollback",
    "models": "sartor_client.commands.models:models",
    "health": "sartor_client.commands.models:health",
    "classify": "sartor_client.commands.classify:classify",
    "evaluate": "sartor_client.commands.evaluate:evaluate",
    "compare": "sartor_client.commands.compare:compare",
}
_INTERRUPTED = 130


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(module), name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            with reporting_to(Terminal()):
                return super().invoke(ctx)
        except SartorError as error:
            click.echo(f"Error: {printable(error)}", err=True)
            sys.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(_INTERRUPTED)


@click.group(
    cls=LazyGroup,
    context_settings={
        "auto_envvar_prefix": "SARTOR",
        "help_option_names": ["-h", "--help"],
        "show_default": True,
    },
)
@click.version_option(package_name="sartor")
def sartor() -> None:
    """Train an image classifier, serve it over gRPC and prove its accuracy."""


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its failures reach us as exceptions
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads only slow the start
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # on a busy machine, spinning stalls torch
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would give a file the local code page
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        try:
            sartor(prog_name="sartor")
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except OSError as error:  # such as a full disk behind standard output
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        if not isinstance(error, BrokenPipeError):
            action = f"use {error.filename}" if error.filename else "write the output"
            click.echo(printable(f"Error: cannot {action}: {error.strerror}"), err=True)
        sys.exit(BadInput.exit_status)
