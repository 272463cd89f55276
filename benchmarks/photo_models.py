"""Reproduces the figures of docs/your-photos.md, through the commands and a real server.

python -m benchmarks.photo_models SHOP OTHERS [PART...]

SHOP has train/ and validation/, and `benchmarks.other_things` fills OTHERS.
"""

import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageOps

from benchmarks.conversion import phone_sized
from benchmarks.processes import SARTOR, sartor
from sartor_client import Client, load


def run(*arguments: object) -> tuple[dict, str]:
    """A command's JSON, and its time and peak memory."""
    started = time.perf_counter()
    command = [*SARTOR, *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    return json.loads(
        output
    ), f"{time.perf_counter() - started:.0f} s, {usage.ru_maxrss / 1e3:,.0f} MB"


@contextmanager
def serving(model: Path) -> Iterator[tuple[str, Client]]:
    with sartor(model, pinned=False) as server, Client(server.target, timeout=120) as client:
        yield server.target, client


def train_and_measure(title: str, data: Path, others: Path, work: Path, *flags: object) -> None:
    _, cost = run("train", "--data", data, "--out", work / "model.onnx", *flags)
    with serving(work / "model.onnx") as (target, client):
        result, _ = run("evaluate", "--target", target, "--data", data)
        marked = client.classify_batch(sorted(others.iterdir())).unfamiliar
    click.echo(
        f"{title}: {result['accuracy']:.2%}, calibration error {result['calibration_error']:.1%}, "
        f"unfamiliar {result['unfamiliar'] / result['total']:.1%} "
        f"and of others {marked.mean():.1%}; {cost}"
    )


def linked(shop: Path, folder: Path, moves: dict[Path, str]) -> Path:
    """A data set with these training photos under these classes, and the same validation photos."""
    for file, name in moves.items():
        (folder / "train" / name).mkdir(parents=True, exist_ok=True)
        (folder / "train" / name / file.name).symlink_to(file)
    (folder / "validation").symlink_to(shop / "validation")
    return folder


def default(shop: Path, others: Path, work: Path) -> None:
    train_and_measure("Default", shop, others, work)
    photos = {photo: photo.parent.name for photo in sorted(shop.glob("train/*/*"))}
    for photo in list(photos)[:: len(photos) // 50]:
        ImageOps.crop(Image.open(photo), 40).save(added := work / f"new-{photo.name}")
        photos[added] = photos[photo]
    flags = ["--data", linked(shop, work / "more", photos), "--out", work / "model.onnx"]
    click.echo(f"With 50 photos more: {run('train', *flags)[1]}")


def few(shop: Path, others: Path, work: Path) -> None:
    classes = sorted((shop / "train").iterdir())
    for seed, counts in enumerate([[3] * 10, [10] * 10, [100, 5] * 5]):
        chosen = {
            file: folder.name
            for folder, count in zip(classes, counts, strict=True)
            for file in random.Random(seed).sample(sorted(folder.iterdir()), count)
        }
        title = f"{' or '.join(map(str, sorted(set(counts))))} photos a class"
        train_and_measure(title, linked(shop, work / f"few{seed}", chosen), others, work)


def near_misses(shop: Path, _others: Path, work: Path) -> None:
    """Three classes are left out in turn, and their validation photos are shown to the model."""
    names, marked = sorted(folder.name for folder in (shop / "train").iterdir()), []
    for name in names[1 :: len(names) // 3][:3]:
        kept = ",".join(other for other in names if other != name)
        run("train", "--data", shop, "--classes", kept, "--out", work / f"{name}.onnx")
        model = load(work / f"{name}.onnx")
        marked += model.classify_batch(
            sorted(shop.glob(f"validation/{name}/*"))
        ).unfamiliar.tolist()
    click.echo(f"Near misses: {sum(marked)} of {len(marked)} are unfamiliar")


def audit(shop: Path, _others: Path, work: Path) -> None:
    chance, labels = (
        random.Random(0),
        {photo: photo.parent.name for photo in sorted(shop.glob("train/*/*"))},
    )
    names, planted = sorted(set(labels.values())), chance.sample(list(labels), 100)
    labels |= {
        photo: chance.choice([name for name in names if name != labels[photo]]) for photo in planted
    }
    result, cost = run("audit", "--data", linked(shop, work / "planted", labels))
    first = {Path(suspect["path"]).name for suspect in result["suspects"][:100]}
    click.echo(
        f"Audit: {len(first & {photo.name for photo in planted})} of 100 planted labels; {cost}"
    )


def imports(shop: Path, others: Path, work: Path) -> None:
    import timm
    import torch
    import transformers

    photos = [*sorted(shop.glob("validation/*/*"))[::2], *sorted(others.iterdir())]
    for at, photo in enumerate(photos[:: len(photos) // 20]):
        (work / f"{at}.jpg").write_bytes(phone_sized(photo))
    photos += sorted(work.glob("*.jpg"))
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    pipeline = transformers.pipeline("image-classification", "microsoft/resnet-50")
    own_answers = {
        "timm/resnet18.a1_in1k": lambda photo: network(prepare(photo)[None]),
        "microsoft/resnet-50": lambda photo: pipeline.model(**pipeline.preprocess(photo)).logits,
    }
    for name, answer in own_answers.items():
        _, cost = run("import", f"hf:{name}", "--out", work / "model.onnx")
        with serving(work / "model.onnx") as (_, client):
            ours = client.classify_batch(photos).label_ids
        with torch.no_grad():
            upright = (
                ImageOps.exif_transpose(Image.open(photo)).convert("RGB") for photo in photos
            )
            same = np.array([int(answer(photo).argmax()) for photo in upright]) == ours
        click.echo(f"{name}: its own label for {same.sum()} of {len(same)} photos; {cost}")


def memory(shop: Path, _others: Path, work: Path) -> None:
    """30,000 different photos, as crops of the shop's."""
    for file in sorted(shop.glob("train/*/*")):
        (folder := work / "many" / file.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(file) as photo:
            for margin in range(10):
                ImageOps.crop(photo, margin).save(folder / f"{margin}-{file.name}")
    flags = ["--backbone", "mobilenetv3_large_100.ra_in1k", "--out", work / "model.onnx"]
    click.echo(f"Ten times the photos: {run('train', '--data', work / 'many', *flags)[1]}")


PARTS = {part.__name__: part for part in (default, few, near_misses, audit, imports, memory)}
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("shop", type=_FOLDER)
@click.argument("others", type=_FOLDER)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(shop: Path, others: Path, parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        with tempfile.TemporaryDirectory() as work:
            PARTS[name](shop, others, Path(work))


if __name__ == "__main__":
    main()
