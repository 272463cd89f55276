"""Sartor against its peers: one core for the server and another for the load.

python -m benchmarks.versus [ROW...] [--write]
"""

import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cache

import click

from benchmarks import loads, models, results, rivals
from benchmarks.processes import CLIENT_CORE, Server
from benchmarks.results import Line, Score
from benchmarks.rows import ROWS, Entry, Row
from sartor_core.allocator import keep_freed_memory

_ISOLATED = "SARTOR_BENCHMARK_ISOLATED"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--rounds", default=5)
@click.option("--seconds", default=1.5, help="Of each run.")
@click.option("--write", is_flag=True, help="Replace the table and the chart in the docs.")
def main(names: tuple[str, ...], rounds: int, seconds: float, write: bool) -> None:
    names = names or tuple(ROWS)
    if _ISOLATED not in os.environ:
        rivals.install()
        models.ensure("softmax", *{"cnn"} & set(names))
        _restart_with_loopback_alone()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.sched_setaffinity(0, {CLIENT_CORE})
    keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped

    lines = []
    for name in names:
        lines += (played := _play(ROWS[name], rounds, seconds))
        print("\n".join(map(results.progress_line, played)), file=sys.stderr)
    limit = statistics.median(loads.loopback_limit(seconds / 3) for _ in range(rounds))
    text = results.markdown(lines, limit, rounds, seconds)
    print(text)
    if write:
        results.write_docs(text, lines)


def _restart_with_loopback_alone() -> None:
    """Some peers listen on every address, so they run where there is no other."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", "--net", *as_root, sys.executable, "-m", __spec__.name, *sys.argv[1:]]
    os.execvpe("unshare", command, os.environ | {_ISOLATED: "1"})


def _play(row: Row, rounds: int, seconds: float) -> list[Line]:
    with ExitStack() as running:

        @cache
        def server_for(start, model, settings) -> Server:
            return running.enter_context(start(model, **dict(settings)))

        def run(entry: Entry, seconds: float) -> Score:
            if not entry.load:
                return _start_afresh(entry, row.unit)
            return _under_load(server_for(entry.start, entry.model, entry.settings), entry, seconds)

        def best_of(entries: list[Entry]) -> Entry:
            for entry in entries:
                run(entry, seconds / 5)  # to warm it
            best = min if row.lower_is_better else max
            return best(entries, key=lambda it: len(entries) > 1 and run(it, seconds * 2 / 3).value)

        chosen = [best_of(row.ours), *(best_of(entries) for entries, _ in row.peers.values())]
        runs = [[run(entry, seconds) for entry in chosen] for _ in range(rounds)]
    ours, *theirs = (
        Score(*map(statistics.median, zip(*it, strict=True))) for it in zip(*runs, strict=True)
    )
    return [
        Line(row, ours, peer, score, str(entry), target)
        for (peer, (_, target)), score, entry in zip(
            row.peers.items(), theirs, chosen[1:], strict=True
        )
    ]


def _start_afresh(entry: Entry, unit: str) -> Score:
    with entry.start(entry.model) as server:
        time.sleep(0.3)
        return Score(server.megabytes() if unit == "MB" else 1000 * server.seconds_to_ready, 0, 0)


def _under_load(server: Server, entry: Entry, seconds: float) -> Score:
    def clocks() -> tuple[float, float, float]:
        own = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return (
            time.perf_counter(),
            server.cpu_seconds(),
            sum(it.ru_utime + it.ru_stime for it in own),
        )

    before = clocks()
    value = entry.load(server, entry.model, seconds)
    wall, serving, loading = (end - start for start, end in zip(before, clocks(), strict=True))
    return Score(value, serving / wall, loading / wall)


if __name__ == "__main__":
    main()
