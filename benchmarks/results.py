"""The contests' results, as a table and a chart for the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.rows import Row

DOCS = Path(__file__).parents[1] / "docs"


class Score(NamedTuple):
    value: float
    server_cpu: float  # shares of a core
    client_cpu: float

    def cpu(self) -> str:
        return f"{100 * self.server_cpu:.0f}/{100 * self.client_cpu:.0f}" if self.server_cpu else ""


class Line(NamedTuple):
    row: Row
    ours: Score
    peer: str
    theirs: Score
    settings: str
    target: float | None

    @property
    def ratio(self) -> float:
        """Above one, Sartor is ahead."""
        return (self.ours.value / self.theirs.value) ** (-1 if self.row.lower_is_better else 1)

    @property
    def missed(self) -> bool:
        return self.ratio < (self.target or 0)


def progress_line(line: Line) -> str:
    return " | ".join(_cells(line))


def _cells(line: Line) -> list[str]:
    unit = "" if line.row.unit == "images/s" else f" {line.row.unit}"
    return [
        line.row.work + " (whole product)" * line.row.whole_product,
        f"{line.ours.value:,.0f}{unit}",
        line.peer,
        f"{line.theirs.value:,.0f}{unit}",
        f"**{line.ratio:.2f}×**",
        f"{line.target:g}×, {'missed' if line.missed else 'met'}" if line.target else "",
        line.ours.cpu(),
        line.theirs.cpu(),
        line.settings,
    ]


def markdown(lines: list[Line], limit: float, rounds: int, seconds: float) -> str:
    header = [
        "Work",
        "Sartor",
        "Peer",
        "Peer's",
        "Ratio",
        "Target",
        "Our CPU",
        "Its CPU",
        "Its best settings",
    ]
    note = f"Medians of {rounds} alternating runs of {seconds:g} s. "
    note += f"A bare loopback socket carried {limit:,.0f} images a second"
    streamed = [line.ours.value for line in lines if line.row.work == "ClassifyStream"]
    note += f"; ClassifyStream reached {streamed[0] / limit:.0%} of that." if streamed else "."
    return "\n".join([table(header, "<><>><<<<", map(_cells, lines)), "", note])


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
    axes.barh(places, ratios, color=["#2358c4" if it >= 1 else "#c4532a" for it in ratios])
    axes.secondary_yaxis("right").set_yticks(places, [f"{it:.2f}×" for it in ratios], fontsize=9)
    axes.scatter([line.target for line in lines], places, marker="|", s=220, c="k", label="target")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(places, [f"{line.row.work}: {line.peer}" for line in lines], fontsize=9)
    axes.set(xlabel="Sartor's lead on one core (1 is level)", ylim=(len(lines) - 0.4, -0.6))
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "images/versus.png", dpi=100)
