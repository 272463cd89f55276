"""Trains the models that the benchmarks serve, once."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

from benchmarks.processes import SARTOR, WORK
from sartor_core import files

SHOP = Path(__file__).parents[2] / "shared/data/clothing-shop"


def ensure(*kinds: str) -> None:
    for kind in kinds:
        if not (path := WORK / kind / "model.onnx").exists():
            own = [sys.executable, "-m", "benchmarks.models", kind]
            other = [*SARTOR, "train", "--model", kind, "--out", path]
            subprocess.run(own if kind in _WITH_FLOATS else other, check=True, stdout=sys.stderr)


def _train_cnn() -> None:
    """The served file, and the plain float export of the very same network."""
    from sartor_core.runtime import Session
    from sartor_training import splits, training
    from sartor_training.export import writing

    data = splits.prepare("fashion-mnist", "fashion-mnist")
    recipe = training.recipe_for("cnn", "fast", len(data.training))
    run = training.train("cnn", recipe, data)
    files.write(WORK / "cnn/model.onnx", run.content)
    plain = run.fitted.model.float_graph(run.card.recipe["temperature"]).SerializeToString()
    (WORK / "cnn-float").mkdir(exist_ok=True)
    (WORK / "cnn-float/model.onnx").write_bytes(plain)
    served, exact = (
        run.card.metrics,
        writing.measure(data.test, Session(plain).run(data.test.images)),
    )
    print(f"Fitted in {run.fitted.seconds:.0f} s. As served: {served}. As float: {exact}")


def _train_photo() -> None:
    """The served file, and timm's own network in floats under a head fitted on its features."""
    from sartor_training import splits, training
    from sartor_training.hub import networks
    from sartor_training.pretrained import backbones, extractor, fitting

    source = backbones.find(None)
    side = backbones.side_for(source)
    data = splits.prepare(str(SHOP), "shop", splits.Choices(side=side, for_backbone=True))
    recipe = training.recipe_for("pretrained", "fast", len(data.training))
    network, shape = networks.backbone(source, side), (side, side, 3)
    plain = extractor.wrapped(networks.to_onnx(network.module, shape, source.name), network, shape)
    for name in ("photo-float", "photo"):
        candidates = (
            [extractor.Extractor(plain, False)]
            if name == "photo-float"
            else extractor.extractors(source, shape)
        )
        with mock.patch.object(fitting, "extractors", return_value=candidates):
            run = training.train("pretrained", recipe, data, source)
        files.write(WORK / name / "model.onnx", run.content)
        print(f"{name}: {run.card.metrics}")


_WITH_FLOATS = {"cnn": _train_cnn, "photo": _train_photo}

if __name__ == "__main__":
    _WITH_FLOATS[sys.argv[1]]()
