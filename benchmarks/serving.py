"""Sartor against its peers: one core for the server and another for the load.

python -m benchmarks.serving [ROW...] [--write] [--against COMMIT]
"""

import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import click

from benchmarks import earlier, loads, models, peers, results
from benchmarks.contests import ROWS, Entry, Row
from benchmarks.processes import CLIENT_CORE, Server
from benchmarks.results import Line, Score
from sartor_core.allocator import keep_freed_memory

_ISOLATED = "SARTOR_BENCHMARK_ISOLATED"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--rounds", default=9)
@click.option("--seconds", default=1.0, help="Of each run.")
@click.option("--write", is_flag=True, help="Replace the table and the chart in the docs.")
@click.option("--against", metavar="COMMIT", help="Take this commit as the only peer.")
def main(names: tuple[str, ...], rounds: int, seconds: float, write: bool, against: str) -> None:
    names = names or tuple(ROWS)
    if _ISOLATED not in os.environ:
        if not against:
            peers.install()
        models.ensure("softmax", *{"cnn"} & set(names))
        if {"photo", "photo-large"} & set(names):
            models.ensure("photo")
        _restart_with_loopback_alone()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.sched_setaffinity(0, {CLIENT_CORE})
    keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped

    lines, remarks = [], [f"Medians of {rounds} alternating runs of {seconds:g} s."]
    for name in names:
        row = earlier.against(against, ROWS[name]) if against else ROWS[name]
        played, limits = _play(row, rounds, seconds)
        print("\n".join(map(results.progress_line, played)), file=sys.stderr)
        lines += played
        if limits:
            share = statistics.median(
                score.value / limit for score, limit in zip(played[0].ours, limits, strict=True)
            )
            remarks.append(
                f"{ROWS[name].work} reached {share:.0%} of the limit, which was "
                f"{statistics.median(limits):,.0f} images a second."
            )
    text = results.markdown(lines, remarks)
    print(text)
    if write:
        results.write_docs(text, lines)


def _restart_with_loopback_alone() -> None:
    """Some peers listen on every address, so they run where there is no other."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", "--net", *as_root, sys.executable, "-m", __spec__.name, *sys.argv[1:]]
    os.execvpe("unshare", command, os.environ | {_ISOLATED: "1"})


def _play(row: Row, rounds: int, seconds: float) -> tuple[list[Line], list[float]]:
    with ExitStack() as running:
        servers: dict[tuple, Server] = {}

        def run(entry: Entry, seconds: float) -> Score:
            if not entry.load:
                return _start_afresh(entry, row.unit)
            key = entry.start, entry.model, entry.settings
            if key not in servers:
                servers[key] = running.enter_context(
                    entry.start(entry.model, **dict(entry.settings))
                )
                run(entry, seconds / 5)  # to warm it
            try:
                return _under_load(servers[key], entry, seconds)
            except Exception:
                time.sleep(2)
                if entry in row.ours or servers[key].process.poll() is None:
                    raise
                print(f"{servers.pop(key).name} crashed, and is started again", file=sys.stderr)
                return run(entry, seconds)

        def best_of(entries: list[Entry]) -> Entry:
            best = min if row.lower_is_better else max
            trials = [[run(entry, seconds / 3).value for entry in entries] for _ in range(3)]
            typical = map(statistics.median, zip(*trials, strict=True))
            return best(zip(typical, entries, strict=True), key=lambda pair: pair[0])[1]

        chosen = [best_of(entries) for entries in (row.ours, *row.peers.values())]
        runs, limits = [], []
        for _ in range(rounds):
            runs.append([run(entry, seconds) for entry in chosen])
            if row.has_limit:
                limits.append(loads.limit(chosen[0].model, seconds / 2))
    ours, *theirs = map(list, zip(*runs, strict=True))
    own_settings = f"; ours: {chosen[0]}" if len(row.ours) > 1 else ""
    return [
        Line(row, ours, peer, scores, f"{entry}{own_settings}")
        for peer, scores, entry in zip(row.peers, theirs, chosen[1:], strict=True)
    ], limits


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
            sum(name.ru_utime + name.ru_stime for name in own),
        )

    before = clocks()
    value = entry.load(server, entry.model, seconds)
    wall, serving, loading = (end - start for start, end in zip(before, clocks(), strict=True))
    return Score(value, serving / wall, loading / wall)


if __name__ == "__main__":
    main()
