"""The table of models, and the fit against its two yardsticks.

python -m benchmarks.model_table [--write]
"""

import json
import os
import statistics
import subprocess
import time
import warnings
from pathlib import Path

import click

from benchmarks import loads, results
from benchmarks.processes import CLIENT_CORE, SARTOR, WORK, sartor
from sartor_core import datasets
from sartor_core.allocator import keep_freed_memory

FAMILY = {
    "`template`": (["--model", "template"], 1),
    "`linear --target index`": (["--model", "linear", "--target", "index"], 1),
    "`linear`": (["--model", "linear"], 1),
    "`logistic`": (["--model", "logistic"], 1),
    "`softmax --features projections`": (["--features", "projections"], 1),
    "`softmax --recipe textbook`": (["--recipe", "textbook"], 1),
    "`softmax`": ([], 3),
    "`cnn`": (["--model", "cnn"], 1),
}


@click.command(help=__doc__)
@click.option("--write", is_flag=True, help="Replace the table in the docs.")
@click.option("--reuse", is_flag=True, help="Keep the fits of an earlier run.")
def main(write: bool, reuse: bool) -> None:
    fits = {
        name: [_fit(flags, seed, reuse) for seed in range(seeds)]
        for name, (flags, seeds) in FAMILY.items()
    }
    ours = statistics.median(fit["seconds"] for fit in fits["`softmax`"])
    yardsticks = [
        f"{name} took {seconds:.1f} s for {accuracy:.2%}, {seconds / ours:.1f}× as long."
        for name, (seconds, accuracy) in {
            "Beside the default fit, the textbook recipe through a DataLoader": _data_loader_fit(),
            "scikit-learn's LogisticRegression with its defaults": _scikit_learn_fit(),
        }.items()
    ]
    os.sched_setaffinity(0, {CLIENT_CORE})
    keep_freed_memory()
    header = [
        "Model",
        "Accuracy",
        "Calibration error",
        "Parameters",
        "Fit",
        "File",
        "Served, images/s",
    ]
    rows = [[name, *_cells(runs)] for name, runs in fits.items()]
    text = "\n".join([results.table(header, "<>>>>>>", rows), "", *yardsticks])
    print(text)
    if write:
        results.replace_block(results.DOCS / "models.md", "family", text)


def _fit(flags: list[str], seed: int, reuse: bool) -> dict:
    path = WORK / "family" / "-".join([*flags[1::2], str(seed)]) / "model.onnx"
    if not (reuse and path.with_suffix(".json").exists()):
        command = [*SARTOR, "train", *flags, "--seed", str(seed), "--out", path, "--json"]
        path.with_suffix(".json").write_bytes(subprocess.check_output(command))
    return json.loads(path.with_suffix(".json").read_text())


def _cells(fits: list[dict]) -> list[str]:
    measured = []
    for path in (Path(fit["path"]) for fit in fits):
        with sartor(path) as server:
            evaluate = [*SARTOR, "evaluate", "--target", server.target, "--json"]
            measured.append(json.loads(subprocess.check_output(evaluate)))
            rate = statistics.median(loads.sdk_stream(server, path, 0.5) for _ in range(3))
    accuracies = [result["accuracy"] for result in measured]
    each = f" ({', '.join(f'{100 * accuracy:.2f}' for accuracy in accuracies)})" * (len(fits) > 1)
    return [
        f"{statistics.mean(accuracies):.2%}{each}",
        f"{max(result['calibration_error'] for result in measured):.1%}",
        f"{fits[0]['parameters']:,}",
        f"{statistics.median(fit['seconds'] for fit in fits):.1f} s",
        f"{path.stat().st_size / 1000:.0f} kB",
        f"{float(f'{rate:.2g}'):,.0f}",
    ]


def _data_loader_fit() -> tuple[float, float]:
    """The same model and plain SGD, with each image passing through Pillow and ToTensor."""
    import torch
    from PIL import Image
    from torchvision.transforms import ToTensor

    from sartor_training.models.softmax import cross_entropy

    training, test = (datasets.load("fashion-mnist", split) for split in ("train", "test"))

    class Images(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(training)

        def __getitem__(self, at: int) -> tuple:
            return ToTensor()(Image.fromarray(training.images[at])), int(training.labels[at])

    torch.manual_seed(0)
    started = time.perf_counter()
    W, b = torch.normal(0, 0.01, (784, 10), requires_grad=True), torch.zeros(10, requires_grad=True)
    sgd = torch.optim.SGD([W, b], lr=0.1)
    for _ in range(10):
        for X, y in torch.utils.data.DataLoader(Images(), batch_size=256, shuffle=True):
            sgd.zero_grad()
            cross_entropy(X.flatten(1) @ W + b, y).backward()
            sgd.step()
    seconds, logits = (
        time.perf_counter() - started,
        torch.tensor(test.images).flatten(1) / 255 @ W + b,
    )
    return seconds, (logits.argmax(dim=1).numpy() == test.labels).mean()


def _scikit_learn_fit() -> tuple[float, float]:
    from sklearn.linear_model import LogisticRegression

    parts = (datasets.load("fashion-mnist", split) for split in ("train", "test"))
    training, test = ((part.images.reshape(-1, 784) / 255, part.labels) for part in parts)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # its default of 100 iterations stops early
        model = LogisticRegression().fit(*training)
    return time.perf_counter() - started, model.score(*test)


if __name__ == "__main__":
    main()
