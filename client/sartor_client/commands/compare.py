import re
import sys
from pathlib import Path
from typing import NamedTuple

import click

from sartor_client.client import Client
from sartor_client.commands import options
from sartor_client.commands.reports import summary
from sartor_client.evaluation import comparison, measuring
from sartor_core.console.terminal import (
    OUT_FILE,
    SHARE,
    check_outputs,
    json_flag,
    print_result,
    say,
)
from sartor_core.datasets import Data

_SIDE = re.compile(
    r"(?:(?P<target>[^/@]+:\d+)(?:/|$|(?=@)))?(?P<name>.*?)(?:@(?P<version>\d{1,18}))?"
)


class Side(NamedTuple):
    target: str | None
    name: str
    version: int


def _side(_context: click.Context, _argument: click.Parameter, text: str) -> Side:
    if options.model_files(text):
        return Side(None, text, 0)
    if not (parts := _SIDE.fullmatch(text)):
        raise click.BadParameter("expected [HOST:PORT/]NAME[@VERSION]")
    return Side(parts["target"], parts["name"], int(parts["version"] or 0))


@click.command()
@click.argument("a", callback=_side)
@click.argument("b", callback=_side)
@options.connection
@options.data
@options.batch_size
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help="Exit with 1 if B is worse by more than chance and --margin.",
)
@click.option(
    "--margin", type=SHARE, default=0.0, help="A loss of accuracy to tolerate, such as 0.005."
)
@click.option("--report", type=OUT_FILE, help="Write an HTML report, with the images that flipped.")
@json_flag
def compare(
    connect: options.Connect,
    a: Side,
    b: Side,
    data: Data | None,
    batch_size: int,
    fail_on_regression: bool,
    margin: float,
    report: Path | None,
    as_json: bool,
) -> None:
    """Say whether B is better than A on the same images.

    Each is FILE.onnx, NAME, NAME@VERSION, HOST:PORT or HOST:PORT/NAME@VERSION.
    """
    check_outputs({"--report": report}, options.model_files(a.name) + options.model_files(b.name))
    runs, places = [], []
    for side in (a, b):
        classifier, name = options.open_model(connect, side.name, side.target)
        places.append(classifier.target if isinstance(classifier, Client) else side.name)
        with classifier:
            runs.append(
                measuring.evaluate(
                    classifier, name, side.version, data, batch_size, drop_unknown=True
                )
            )
        data = data or measuring.default_data(runs[0].model)
    result = comparison.compare(pair := comparison.paired(*runs), places)
    print_result(result, summary.of_comparison(result), as_json)
    for note in result["notes"]:
        say(note)
    if report:
        from sartor_client.commands.reports.pages import write_comparison

        write_comparison(report, pair.a, pair.b, result)
    if fail_on_regression and comparison.is_regression(result, margin):
        sys.exit(1)
