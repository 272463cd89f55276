from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from sartor_core import datasets
from sartor_training import pipeline
from sartor_training.fitting import loop
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.sgd import SGD
from sartor_training.fitting.validation import best_temperature
from sartor_training.models.estimator import FromScratch
from sartor_training.models.features import Features
from sartor_training.models.softmax import cross_entropy, softmax

GLYPHS = datasets.load("glyphs", "train")


def new_model(kind, examples=GLYPHS, classes=10, **settings):
    kind = FromScratch(kind).kind
    return kind(examples, classes, pipeline.recipe_for(kind, len(examples), **settings))


@pytest.mark.parametrize("scale", [1, 1000])
def test_softmax_loss_and_gradient_match_torch(scale):
    torch.manual_seed(0)
    logits = (torch.randn(50, 10).clamp(-1, 1) * scale).requires_grad_()
    y = torch.randint(10, (50,))
    ours, theirs = cross_entropy(logits, y), functional.cross_entropy(logits, y)
    assert ours.isfinite()
    torch.testing.assert_close(softmax(logits), logits.softmax(dim=1))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits)
    )


def test_sgd_matches_torch():
    ours, theirs = torch.ones(3), torch.ones(3)
    settings = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}
    sgd, reference = (
        SGD([ours], Recipe(anneal=False, **settings)),
        torch.optim.SGD([theirs], **settings),
    )
    for step in range(5):
        theirs.grad = torch.tensor([1.0, -2.0, step])
        sgd.descend([theirs.grad], progress=step / 5)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def torchs_loss(kind, outputs, y):
    targets = functional.one_hot(y).float()[:, -outputs.shape[1] :]
    if kind == "softmax":
        return functional.cross_entropy(outputs, y)
    if kind == "linear":
        return functional.mse_loss(outputs, targets, reduction="sum") / (2 * len(y))
    return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="sum") / len(y)


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("kind", ["softmax", "logistic", "linear"])
def test_a_step_follows_autograds_gradient(kind, classes):
    torch.manual_seed(0)
    X, y = torch.randn(30, 5), torch.arange(30) % classes
    model = FromScratch(kind).kind.kind(5, classes, Recipe().as_textbook())
    W, b = (it.normal_().clone().requires_grad_() for it in (model.W, model.b))
    reference = torchs_loss(kind, X @ W + b, y)
    reference.backward()
    torch.testing.assert_close(model.step(X, y, progress=0)[0], reference.detach())
    torch.testing.assert_close([model.W, model.b], [W - 0.1 * W.grad, b - 0.1 * b.grad])


@pytest.mark.parametrize("features", ["pixels", "columns"])
@pytest.mark.parametrize("target", ["one-hot", "index"])
def test_least_squares_reaches_the_closed_form(features, target):
    model = new_model("linear", features=features, target=target)
    list(loop.fit(model, GLYPHS, GLYPHS[:0]))
    images, _ = loop.tensors(GLYPHS)
    X = np.hstack([model.features(images).double().numpy(), np.ones((10, 1))])
    T = np.eye(10) if target == "one-hot" else np.arange(10.0)[:, None]
    closed_form = X @ np.linalg.lstsq(X, T, rcond=1e-6)[0]
    np.testing.assert_allclose(model.raw_predictions(images), closed_form, atol=1e-3)


def test_features_of_the_glyphs_and_of_a_blank():
    images = torch.from_numpy(np.concatenate([GLYPHS.images[[2, 8]], np.zeros((1, 6, 6), "u1")]))
    assert Features("columns", (6, 6), False)(images).tolist() == [[0, 2, 3, 3, 2, 0]] * 2 + [
        [0] * 6
    ]
    shares = torch.tensor([[0, 2, 3, 3, 2, 0, 2, 2, 1, 1, 4, 0], [0] * 12]) / 10
    torch.testing.assert_close(Features("projections", (6, 6), True)(images)[[0, 2]], shares)


def test_calibration_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(20_000, 5)
    labels = torch.multinomial(logits.softmax(dim=1), 1)[:, 0]
    assert best_temperature(3 * logits.numpy(), labels.numpy()) == pytest.approx(3, rel=0.03)


def test_the_textbook_recipe_is_plain_sgd():
    recipe = pipeline.recipe_for(FromScratch("softmax").kind, 57_000, "textbook")
    assert replace(recipe, name="") == Recipe(
        "", 10, 0.1, 256, 0, 0, anneal=False, standardise=False
    )
