"""Trains on photos beside fastai and timm: accuracy, time and the served rate.

python -m benchmarks.training FOLDER[:LABEL_COLUMN]...

Each trainer gets every core, the same splits and an empty cache of features.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import click

from benchmarks import models, peer_trainers
from benchmarks.processes import SARTOR, WORK, measured, sartor
from sartor_client import Client
from sartor_core import datasets
from sartor_core.arrays import evenly_spaced
from sartor_training import splits
from sartor_training.pretrained import backbones
from sartor_training.pretrained.estimator import Pretrained

OURS, PEERS = ["balance", "accuracy", "speed"], ["fastai", "timm"]
# Without their dependencies, so that fastai runs on the same torch.
_FASTAI = (
    "fastai==2.9.1 fastcore==2.3.50 fastdownload fasttransform fastprogress==1.0.5 plum-dispatch "
    "beartype"
)
_HOME = WORK / "training"
_SERVED, _TURNS = 100, 5  # photos


def ours(prefer: str, data: list[str], out: Path) -> tuple[float, str]:
    """After `balance`, the others find its features in the cache."""
    cost, text = measured("train", *data, "--prefer", prefer, "--out", out, "--json")
    result = json.loads(text)
    print(*(note for note in result["notes"] if "ms a photo" in note), sep="\n", file=sys.stderr)
    return result["test_accuracy"], cost


def theirs(peer: str, listing: Path, out: Path) -> tuple[float, str]:
    if not (packages := WORK / "fastai").exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", packages]
        subprocess.run([*pip, *_FASTAI.split()], check=True)
    exported = out.with_suffix(".own.onnx")
    command = [sys.executable, "-m", peer_trainers.__name__, peer, listing, exported]
    env = os.environ | {"PYTHONPATH": str(packages)}
    printed = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
    mean, std = (",".join(map(str, it)) for it in (peer_trainers.MEAN, peer_trainers.STD))
    flags = ["--input-max", "1", "--mean", mean, "--std", std, "--output", "logits", "--out", out]
    subprocess.run([*SARTOR, "import", exported, *flags], check=True, capture_output=True)
    result = json.loads(printed.splitlines()[-1])
    return result["test_accuracy"], f"{result['seconds']:.0f} s"


def write_splits(folder: str, column: str, path: Path) -> None:
    """As `train` makes them. A peer learns from the training part, as Sartor does."""
    estimator = Pretrained([backbones.find(backbones.SMALL)])
    data = datasets.as_data(folder, datasets.Hints(column or None))
    parts = splits.prepare(data, "", estimator.adjusted(splits.Choices()), estimator.features)
    train, test = (
        list(zip(part.image_names.tolist(), part.labels.tolist(), strict=True))
        for part in (parts.training, parts.test)
    )
    path.write_text(json.dumps({"train": train, "test": test, "classes": len(parts.labels)}))


def served_rates(files: dict[str, Path], photos: list[str]) -> dict[str, float]:
    """Image files a second, on one core. The servers take turns, so all meet the same machine."""
    seconds = dict.fromkeys(files, 0.0)
    with ExitStack() as running:
        servers = {
            name: running.enter_context(sartor(path.resolve())) for name, path in files.items()
        }
        clients = {name: running.enter_context(Client(it.target)) for name, it in servers.items()}
        for client in clients.values():
            client.classify_batch(photos[:2])
        for turn, (name, client) in product(range(_TURNS), clients.items()):
            started = time.perf_counter()
            client.classify_batch(photos[turn::_TURNS])
            seconds[name] += time.perf_counter() - started
    return {name: len(photos) / total for name, total in seconds.items()}


@click.command(help=__doc__)
@click.argument("sets", nargs=-1, required=True)
@click.option("--only", default=",".join(OURS + PEERS), help="The trainers to run again.")
@click.option("--baselines", is_flag=True, help="Also serve DINOv2, and SigLIP 2 in floats.")
def main(sets: tuple[str, ...], only: str, baselines: bool) -> None:
    models.ensure(*(beside := ["photo", "large-float"] * baselines))
    os.environ["SARTOR_CACHE"] = str(_HOME / "cache")
    for folder, _, column in (entry.partition(":") for entry in sets):
        (place := _HOME / Path(folder).resolve().name).mkdir(parents=True, exist_ok=True)
        data = ["--data", folder, *(["--label-column", column] if column else [])]
        listing = place / "splits.json"
        for name in filter(None, only.split(",")):
            out = place / f"{name}.onnx"
            if name == OURS[0]:
                shutil.rmtree(_HOME / "cache", ignore_errors=True)
            result = ours(name, data, out) if name in OURS else None
            if not listing.exists():
                write_splits(folder, column, listing)
            accuracy, cost = result or theirs(name, listing, out)
            print(f"{place.name}, {name}: {accuracy:.1%} in {cost}", flush=True)
        files = {name: path for name in OURS + PEERS if (path := place / f"{name}.onnx").exists()}
        files |= {name: WORK / name / "model.onnx" for name in beside}
        photos = [path for path, _ in json.loads(listing.read_text())["test"]]
        for name, rate in served_rates(files, evenly_spaced(photos, _SERVED)).items():
            print(f"{place.name}, {name}: {rate:.1f} photos a second", flush=True)


if __name__ == "__main__":
    main()
