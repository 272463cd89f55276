from pathlib import Path

import click

from sartor_core import datasets
from sartor_core.console.terminal import (
    OUT_FILE,
    check_outputs,
    data_option,
    json_flag,
    print_result,
)
from sartor_core.errors import BadInput
from sartor_training.commands import options
from sartor_training.commands.extras import require_extra
from sartor_training.pretrained import backbones


@click.command()
@data_option(required=True)
@options.labels
@options.backbone
@click.option("--report", type=OUT_FILE, help="Write an HTML page that shows the images.")
@json_flag
def audit(
    data: datasets.Data,
    labels: list[str] | None,
    backbone: str | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Find wrong labels, duplicates and unreadable files.

    It changes nothing.
    """
    require_extra("hub")
    backbone = backbone or (backbones.LARGE if datasets.holds_photos(data) else None)
    source = backbones.find(backbone) if backbone else None
    check_outputs({"--report": report}, source.files if source else [])
    if report and datasets.would_join(data, report) and report.suffix != ".html":
        raise BadInput(f"{report} would become an image of the data set; choose another --report")
    from sartor_training import auditing
    from sartor_training.commands import audit_report

    found = auditing.examine(data, labels, source)
    result = audit_report.as_json(found)
    print_result(result, audit_report.text(result), as_json)
    if report:
        audit_report.write_report(report, str(data), found, result)
