"""Trains the models that the benchmarks serve, once."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

from benchmarks.processes import SARTOR, WORK
from sartor_core import files
from sartor_core.inference.session import Session

SHOP = Path(__file__).parents[2] / "shared/data/clothing-shop"


def ensure(*kinds: str) -> None:
    for kind in kinds:
        if not (path := WORK / kind / "model.onnx").exists():
            own = [sys.executable, "-m", "benchmarks.models", kind]
            other = [*SARTOR, "train", "--model", kind, "--out", path]
            subprocess.run(own if kind in _WITH_FLOATS else other, check=True, stdout=sys.stderr)


def _train_cnn() -> None:
    """The served file, and the plain float export of the very same network."""
    from sartor_training import pipeline, splits
    from sartor_training.models.estimator import FromScratch

    cnn = FromScratch("cnn")
    data = splits.prepare("fashion-mnist", "fashion-mnist", cnn.adjusted(splits.Choices()))
    run = pipeline.train(cnn, data)
    plain = cnn.model.float_graph(run.card.recipe["temperature"]).SerializeToString()
    files.write(WORK / "cnn/model.onnx", run.content)
    files.write(WORK / "cnn-float/model.onnx", plain)
    exact = (Session(plain).run(data.test.images).argmax(axis=1) == data.test.labels).mean()
    print(f"Fitted in {cnn.seconds:.0f} s. As served: {run.card.metrics}. As float: {exact:.2%}")


def _train_photo() -> None:
    """The served file, and timm's own network in floats under a head fitted on its features.
    Only their speed matters, so the small part of the data will do."""
    from sartor_training import pipeline, splits
    from sartor_training.hub import networks
    from sartor_training.pretrained import backbones, estimator, extractor

    source = backbones.find(backbones.ANY_SIZE)
    pretrained = estimator.Pretrained([source])
    data = splits.prepare(str(SHOP / "validation"), "shop", pretrained.adjusted(splits.Choices()))
    shape = data.training.images.shape[1:]
    network = networks.backbone(source, shape[0])
    plain = networks.to_onnx(network.module, shape, source.name)
    for name, chosen in {
        "photo-float": extractor.Extractor(
            source, extractor.wrapped(plain, network.normalisation, shape)
        ),
        "photo": extractor.extractor_for(source, data.training),
    }.items():
        with mock.patch.object(estimator, "extractor_for", return_value=chosen):
            run = pipeline.train(estimator.Pretrained([source]), data)
        files.write(WORK / name / "model.onnx", run.content)
        print(f"{name}: {run.card.metrics}")


def _train_large_in_floats() -> None:
    """SigLIP 2 as its library has it. Only its speed matters, so a few photos will do."""
    from sartor_core import datasets
    from sartor_training import pipeline, splits
    from sartor_training.hub import networks
    from sartor_training.pretrained import backbones, estimator, extractor

    source, shape = backbones.find(backbones.LARGE), (backbones.SIDE, backbones.SIDE, 3)
    network, pretrained = networks.backbone(source, shape[0]), estimator.Pretrained([source])
    plain = networks.to_onnx(network.module, shape, source.name)
    chosen = extractor.Extractor(source, extractor.wrapped(plain, network.normalisation, shape))
    choices = pretrained.adjusted(splits.Choices())
    few = datasets.load(str(SHOP), "test", choices.for_photos)[::10]
    data = splits.prepare((few.pixels, few.labels % 2), "shop", choices)
    with mock.patch.object(estimator, "extractor_for", return_value=chosen):
        files.write(WORK / "large-float/model.onnx", pipeline.train(pretrained, data).content)


_WITH_FLOATS = {"cnn": _train_cnn, "photo": _train_photo, "large-float": _train_large_in_floats}

if __name__ == "__main__":
    _WITH_FLOATS[sys.argv[1]]()
