import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sartor_client.commands import options
from sartor_client.commands.reports import summary
from sartor_core.console.terminal import (
    OUT_FILE,
    SHARE,
    check_outputs,
    json_flag,
    print_result,
    say,
)

if TYPE_CHECKING:
    from sartor_core.datasets import Data


@click.command()
@options.connection
@options.model
@options.version
@options.data
@options.batch_size
@click.option(
    "--min-accuracy", type=SHARE, help="Exit with 1 if the accuracy is below this, such as 0.84."
)
@click.option("--report", type=OUT_FILE, help="Write an HTML report.")
@click.option("--predictions", type=OUT_FILE, help="Write a CSV row for each image.")
@json_flag
def evaluate(
    connect: options.Connect,
    model: str,
    version: int,
    data: "Data | None",
    batch_size: int,
    min_accuracy: float | None,
    report: Path | None,
    predictions: Path | None,
    as_json: bool,
) -> None:
    """Measure a served model, or a model file, on a test set."""
    check_outputs({"--report": report, "--predictions": predictions}, options.model_files(model))
    classifier, name = options.open_model(connect, model)
    with classifier:
        run = classifier.evaluate(data, model=name, version=version, batch_size=batch_size)
    result = run.to_dict()
    print_result(result, summary.of_evaluation(result), as_json)
    for note in run.notes:
        say(note)
    if predictions:
        summary.write_predictions(predictions, run)
    if report:
        from sartor_client.commands.reports.pages import write_evaluation

        write_evaluation(report, run, result)
    if min_accuracy is not None and (reason := run.missed_gate(min_accuracy)):
        say(f"It misses the gate: {reason}.")
        sys.exit(1)
