"""Makes an earlier commit the peer, to show that no row has become slower."""

import os
import subprocess
import sys
import tarfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import loads
from benchmarks.contests import Entry, Row
from benchmarks.processes import CLIENT_CORE, SARTOR, SERVER_CORE, WORK, Server

ROOT = Path(__file__).parents[1]
_SDK_STREAM = f"""
import os, pathlib, sys, types
os.sched_setaffinity(0, [{SERVER_CORE}, {CLIENT_CORE}])  # the import expects both
from benchmarks import loads
os.sched_setaffinity(0, [{CLIENT_CORE}])
from sartor_core.allocator import keep_freed_memory
keep_freed_memory()
server, model = types.SimpleNamespace(target=sys.argv[1]), pathlib.Path(sys.argv[2])
for seconds in (0.1, float(sys.argv[3])):
    rate = loads.sdk_stream(server, model, seconds, batch=int(sys.argv[4]))
print(rate)
"""


def against(commit: str, row: Row) -> Row:
    if not (tree := WORK / f"commit-{commit}").exists():
        git = subprocess.Popen(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE)
        with git, tarfile.open(fileobj=git.stdout, mode="r|") as archive:
            archive.extractall(tree, filter="data")
    ours, theirs = ([_from(place, entry) for entry in row.ours] for place in (ROOT, tree))
    return replace(row, ours=ours, peers={commit: theirs}, has_limit=False)


def _from(tree: Path, entry: Entry) -> Entry:
    """With that tree's server, and its SDK too where the load uses one."""
    load = entry.load
    if getattr(load, "func", None) is loads.sdk_stream:
        load = partial(partial(_sdk_stream, tree), **load.keywords)
    return replace(entry, start=_STARTERS.setdefault(tree, partial(_serve, tree)), load=load)


_STARTERS: dict[Path, partial] = {}  # equal entries share a server


def _environment(tree: Path) -> dict[str, str]:
    return {"PYTHONPATH": ":".join(str(package.parent) for package in tree.glob("*/sartor*"))}


def _serve(tree: Path, model: Path) -> Server:
    command = [*SARTOR, "serve", model, "--port", "{grpc}", "--http-port", "{http}"]
    return Server(f"Sartor-{tree.name}", command, "/v2/health/ready", _environment(tree))


def _sdk_stream(tree: Path, server: Server, model: Path, seconds: float, batch: int) -> float:
    command = [sys.executable, "-c", _SDK_STREAM, server.target, model, str(seconds), str(batch)]
    return float(subprocess.check_output(command, cwd=tree, env=os.environ | _environment(tree)))
