"""Trains the models that the benchmarks serve, once."""

import subprocess
import sys

from benchmarks.processes import SARTOR, WORK


def ensure(*kinds: str) -> None:
    for kind in kinds:
        if not (path := WORK / kind / "model.onnx").exists():
            cnn = [sys.executable, "-m", "benchmarks.models"]
            other = [*SARTOR, "train", "--model", kind, "--out", path]
            subprocess.run(cnn if kind == "cnn" else other, check=True, stdout=sys.stderr)


def _train_cnn() -> None:
    """The served file, and the plain float export of the very same network."""
    from sartor_core.runtime import Session
    from sartor_training import splits, training
    from sartor_training.export import writing

    data = splits.prepare("fashion-mnist", "fashion-mnist")
    recipe = training.recipe_for("cnn", "fast", len(data.training))
    run = training.train("cnn", recipe, data, WORK / "cnn/model.onnx")
    plain = run.fitted.model.float_graph(run.card.recipe["temperature"]).SerializeToString()
    (WORK / "cnn-float").mkdir(exist_ok=True)
    (WORK / "cnn-float/model.onnx").write_bytes(plain)
    served, exact = (
        run.card.metrics,
        writing.measure(data.test, Session(plain).run(data.test.images)),
    )
    print(f"Fitted in {run.fitted.seconds:.0f} s. As served: {served}. As float: {exact}")


if __name__ == "__main__":
    _train_cnn()
