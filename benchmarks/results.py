"""The contests' results, as a table and a chart for the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.contests import Row

DOCS = Path(__file__).parents[1] / "docs"


class Score(NamedTuple):
    value: float
    server_cpu: float  # shares of a core
    client_cpu: float

    def cpu(self) -> str:
        return f"{100 * self.server_cpu:.0f}/{100 * self.client_cpu:.0f}" if self.server_cpu else ""


class Line(NamedTuple):
    row: Row
    ours: list[Score]  # one for each round
    peer: str
    theirs: list[Score]
    settings: str

    @property
    def ratios(self) -> list[float]:
        """Each round's, in rising order. Above one, Sartor is ahead."""
        power = -1 if self.row.lower_is_better else 1
        pairs = zip(self.ours, self.theirs, strict=True)
        return sorted((ours.value / theirs.value) ** power for ours, theirs in pairs)

    @property
    def ratio(self) -> float:
        return median(self.ratios)


def progress_line(line: Line) -> str:
    return " | ".join(_cells(line))


def _cells(line: Line) -> list[str]:
    unit = "" if line.row.unit == "images/s" else f" {line.row.unit}"
    ours, theirs = (
        Score(*map(median, zip(*scores, strict=True))) for scores in (line.ours, line.theirs)
    )
    return [
        f"{line.row.work} (whole product)" if line.row.whole_product else line.row.work,
        f"{ours.value:,.{int(ours.value < 50)}f}{unit}",
        line.peer,
        f"{theirs.value:,.{int(theirs.value < 50)}f}{unit}",
        f"**{line.ratio:.2f}×**",
        f"{line.ratios[0]:.2f}–{line.ratios[-1]:.2f}",
        ours.cpu(),
        theirs.cpu(),
        line.settings,
    ]


def markdown(lines: list[Line], remarks: list[str]) -> str:
    header = ["Work", "Sartor", "Peer", "Peer's", "Ratio", "Spread", "Our CPU", "Its CPU"]
    rows = table([*header, "Best settings"], "<><>>><<<", map(_cells, lines))
    return "\n".join([rows, "", *remarks])


def table(header: list[str], align: str, rows: Iterable[Sequence[str]]) -> str:
    rule = [{"<": "---", ">": "--:"}[side] for side in align]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def replace_block(page: Path, name: str, text: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`."""
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text()))


def write_docs(text: str, lines: list[Line]) -> None:
    from matplotlib.figure import Figure

    replace_block(DOCS / "performance.md", "versus", text)
    figure = Figure((9, 0.34 * len(lines) + 1), layout="constrained")
    axes, places = figure.subplots(), range(len(lines))
    ratios = [line.ratio for line in lines]
    colours = ["#2358c4" if ratio >= 1 else "#c4532a" for ratio in ratios]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.secondary_yaxis("right").set_yticks(
        places, [f"{ratio:.2f}×" for ratio in ratios], fontsize=9
    )
    spreads = [
        [line.ratio - line.ratios[0] for line in lines],
        [line.ratios[-1] - line.ratio for line in lines],
    ]
    axes.errorbar(ratios, places, xerr=spreads, fmt="none", color="k", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(places, [f"{line.row.work}: {line.peer}" for line in lines], fontsize=9)
    axes.set(xlabel="Sartor's lead on one core, and its spread", ylim=(len(lines) - 0.4, -0.6))
    figure.savefig(DOCS / "images/versus.png", dpi=100)
