from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

from sartor_core import datasets
from sartor_core.datasets import Examples
from sartor_core.errors import BadInput
from sartor_core.inference.session import Session
from sartor_training import pipeline, splits
from sartor_training.fitting.loop import fit, logits_of
from sartor_training.fitting.muon import orthogonalised
from sartor_training.fitting.photo_augmentation import snapshots
from sartor_training.fitting.sampling import HardFirst
from sartor_training.fitting.validation import softmax
from sartor_training.models.cnn import CNN
from sartor_training.models.estimator import FromScratch


def fitted(examples: Examples, classes: int, **settings: Any) -> CNN:
    model = CNN(examples, classes, replace(CNN.default_recipe, device="cpu", **settings))
    list(fit(model, examples, examples[:0]))
    return model


def arrows(count: int, size: tuple[int, int]) -> Examples:
    """Noisy ramps that brighten to the right or to the left: each class mirrors the other."""
    labels = np.arange(count) % 2
    ramp = np.linspace(0, 200, size[1])
    noise = np.random.default_rng(0).integers(0, 50, (count, *size))
    images = np.where(labels[:, None, None], ramp, ramp[::-1]) + noise
    return Examples("arrows", images.astype(np.uint8), labels)


@pytest.fixture(scope="module")
def fashion() -> Examples:
    try:
        return datasets.load("fashion-mnist", "train")
    except BadInput as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def model(fashion: Examples) -> CNN:
    return fitted(fashion[:6000], 10, epochs=1, batch_size=64)


def test_a_short_run_learns_with_under_100k_parameters(model: CNN, fashion: Examples) -> None:
    unseen = fashion[-1000:]
    assert np.mean(logits_of(model, unseen.images).argmax(1) == unseen.labels) > 0.8
    assert model.parameter_count() == 96_730


def test_both_graphs_follow_the_network(model: CNN, fashion: Examples) -> None:
    images = fashion.images[-1000:]
    expected = softmax(logits_of(model, images) / 0.8)
    int8, plain = (Session(it.graph.SerializeToString()) for it in model.candidates(0.8))
    assert abs(plain.run(images) - expected).max() < 1e-4
    assert np.mean(int8.run(images).argmax(1) == expected.argmax(1)) >= 0.99
    assert abs(int8.run(images) - expected).mean() < 0.002
    assert (
        abs(np.vstack([int8.run(it[None]) for it in images[:50]]) - int8.run(images[:50])).max()
        < 1e-6
    )


def test_the_int8_graph_is_standard_and_cannot_overflow(model: CNN) -> None:
    graph = next(model.candidates(1)).graph.graph
    constants = {constant.name: constant for constant in graph.initializer}
    kernels = [constants[node.input[3]] for node in graph.node if node.op_type == "QLinearConv"]
    assert [abs(np.frombuffer(it.raw_data, np.int8)).max() for it in kernels] == [63] * 4
    assert {node.domain for node in graph.node} == {""}
    assert not {"BatchNormalization", "DynamicQuantizeLinear"} & {it.op_type for it in graph.node}


def test_the_seed_decides_the_model(fashion: Examples) -> None:
    first, again, other = (
        logits_of(fitted(fashion[:256], 10, epochs=1, seed=seed), fashion.images[:8])
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other, atol=1e-3)


@pytest.mark.parametrize("size", [(1, 2), (6, 6), (9, 31), (28, 28), (100, 45)])
def test_any_size_trains_and_exports_without_mirroring(size: tuple[int, int]) -> None:
    examples = arrows(33, size)  # the last batch is one image
    model = fitted(examples, 2, epochs=20, batch_size=16, width=0.3)
    for candidate in model.candidates(1):
        answers = Session(candidate.graph.SerializeToString()).run(examples.images)
        assert answers.argmax(1).tolist() == examples.labels.tolist()


def test_the_glyphs_are_learned_through_the_whole_run(tmp_path: Path) -> None:
    data = splits.prepare("glyphs", "glyphs")
    run = pipeline.train(FromScratch("cnn"), data, epochs=60, device="cpu")
    assert run.card.metrics["test_accuracy"] == 1


def test_doubted_images_are_drawn_more_often() -> None:
    sampler, labels = HardFirst(torch.zeros(4000), 100, seed=0), torch.zeros(4000, dtype=torch.long)
    logits = torch.tensor([[0.0, 0.0]] * 1000 + [[9.0, 0.0]] * 3000)
    sampler.observe(torch.arange(4000), logits, labels)
    draws = torch.cat(list(sampler.epoch())).bincount(minlength=4000).float()
    assert (int(draws.sum()), int(draws.max())) == (4000, 2)
    assert draws[:1000].mean() > 1.9
    assert 0.6 < draws[1000:].mean() < 0.7


def test_a_missing_device_is_explained() -> None:
    with pytest.raises(BadInput, match="try --device cpu"):
        CNN(arrows(4, (6, 6)), 2, replace(CNN.default_recipe, device="abacus"))


def test_snapshots_fill_the_frame_and_keep_their_labels(model: CNN, fashion: Examples) -> None:
    images, labels = next(snapshots(fashion, 64, torch.Generator().manual_seed(0)))
    occupied = images[:, 0] > 0.05
    spans = torch.maximum(occupied.any(1).sum(1), occupied.any(2).sum(1))
    assert spans.median() == 28
    assert (images.amax(dim=(1, 2, 3)) == 1).all()
    answers = logits_of(model, (images[:, 0] * 255).byte().numpy()).argmax(1)
    assert (answers == labels.numpy()).mean() > 0.45


@pytest.mark.parametrize("shape", [(24, 9), (48, 216)])
def test_orthogonalising_evens_out_the_singular_values(shape: tuple[int, int]) -> None:
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    values = torch.linalg.svdvals(orthogonalised(matrix * torch.linspace(1, 9, shape[1])))
    assert 0.6 < values.min() <= values.max() < 1.25
