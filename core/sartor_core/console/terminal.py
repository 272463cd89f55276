"""What all commands share: common flags, results and progress bars."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from sartor_core.console import outputs
from sartor_core.files import read_names
from sartor_core.progress import Listener
from sartor_core.text import printable

IN_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUT_FILE = click.Path(dir_okay=False, path_type=Path)
DATA_HELP = "fashion-mnist, glyphs, or a path: image files, a table, .npz, .npy or IDX files."
_FIRST_LINE, _NEXT_LINES = 3, 10  # seconds
_OTHER_INPUTS, _DATA = "sartor.inputs", "sartor.data"

Command = Callable[..., None]


class Share(click.FloatRange):
    """A number from 0 to 1. Unlike its base it refuses NaN, which would pass any gate."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not 0 <= (number := click.FLOAT.convert(value, param, ctx)) <= 1:
            self.fail(f"{value} is not a share from 0 to 1, such as 0.85", param, ctx)
        return number


SHARE = Share(0, 1)


class NamedOption(click.Option):
    """An option whose environment variable follows its flag, not its parameter's name."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        flag_name = self.opts[0].lstrip("-").replace("-", "_").upper()
        self.envvar = f"{ctx.auto_envvar_prefix}_{flag_name}"
        return super().resolve_envvar_value(ctx)


class SectionedCommand(click.Command):
    """Its help lists the flags under headings. Those in no section come last."""

    def __init__(self, *arguments: Any, sections: Mapping[str, str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._sections = {heading: flags.split() for heading, flags in sections.items()}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {option.opts[0]: option.get_help_record(ctx) for option in self.get_params(ctx)}
        sections = {title: [*map(records.pop, flags)] for title, flags in self._sections.items()}
        for heading, rows in {**sections, "Other options": [*records.values()]}.items():
            with formatter.section(heading):
                formatter.write_dl(list(filter(None, rows)))


json_flag = click.option(
    "--json", "as_json", cls=NamedOption, is_flag=True, help="Print JSON on standard output."
)


_HINTS = [
    click.option("--label-column", help="In a table, the labels' heading or position from 1."),
    click.option("--group-column", help="Images with the same value there stay on one side."),
    click.option(
        "--label-folder",
        type=click.Choice(["outer", "inner", "both"]),
        help="In folders within folders, those that are the classes.",
    ),
]


def with_hints(command: Command) -> Command:
    """Adds the flags that say how to read a data set. The command gets them as `hints`."""

    @wraps(command)
    def gathered(*arguments: Any, **others: Any) -> None:
        from sartor_core.datasets import Hints

        hints = Hints(*(others.pop(name) for name in Hints._fields))
        command(*arguments, hints=hints, **others)

    for option in reversed(_HINTS):
        option(gathered)
    return gathered


def data_option(text: str = DATA_HELP, **settings: Any) -> Callable[[Command], Command]:
    """Adds --data and those flags. The command gets them all as `data`: a list, if `multiple`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_data(*arguments: Any, data: Any, hints: Any, **others: Any) -> None:
            from sartor_core.datasets import as_several

            is_list = isinstance(data, tuple)
            found = as_several(data if is_list else [data], hints) if data else []
            click.get_current_context().meta[_DATA] = found
            command(*arguments, data=found if is_list else next(iter(found), None), **others)

        kind = click.Path(readable=False)  # so that a variable's value is not split at spaces
        option = click.option("--data", type=kind, metavar="DATA", help=text, **settings)
        return option(with_hints(with_data))

    return decorate


def names(context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    if text is None:
        return None
    found, files = read_names(text)
    context.meta.setdefault(_OTHER_INPUTS, []).extend(files)
    return found


def check_outputs(paths: Mapping[str, Path | None], more_inputs: Iterable[Path] = ()) -> None:
    """Refuse outputs, given by flag, that would replace each other or what the command reads."""
    context = click.get_current_context()

    def inputs() -> Iterator[Path]:
        from sartor_core import datasets

        yield from context.meta.get(_OTHER_INPUTS, [])
        for parameter in context.command.params:
            value = context.params.get(parameter.name or "")
            if value and parameter.type is IN_FILE:
                yield value
        for data in context.meta.get(_DATA, []):
            yield from datasets.files_of(data)
        yield from more_inputs

    outputs.check(paths, inputs())


def say(message: str) -> None:
    """Tell the user something that is not the command's result."""
    click.echo(printable(message), err=True)


def print_result(result: object, text: str, as_json: bool) -> None:
    click.echo(json.dumps(result, allow_nan=False) if as_json else text)


class Terminal(Listener):
    """Shows the library's remarks and progress on standard error."""

    def remark(self, text: str) -> None:
        say(text)

    @contextmanager
    def track(self, title: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """As a bar, or in a log as the odd line."""
        if not sys.stderr.isatty() or total == 0:
            yield _progress_lines(title, total)
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bars:
            task = bars.add_task(escape(printable(title)), total=total)
            yield lambda done: bars.update(task, completed=done)


def _progress_lines(title: str, total: int | None) -> Callable[[int], None]:
    started = time.monotonic()
    due = started + _FIRST_LINE

    def show(done: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due and total and 0 < done < total:
            due, left = now + _NEXT_LINES, (now - started) * (total - done) / done
            say(f"{title}: {done:,} of {total:,}, about {left:,.0f} s left")

    return show
