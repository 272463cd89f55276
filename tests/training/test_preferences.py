"""`--prefer`, on tiny random networks. With --long, also on the real ones."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from sartor_core.datasets import Examples
from sartor_core.inference.session import Session
from sartor_training import splits
from sartor_training.export.graph import Graph
from sartor_training.fitting.validation import Validation
from sartor_training.hub import networks, sources
from sartor_training.pipeline import recipe_for
from sartor_training.pretrained import backbones, class_names, estimator, extractor, fine_tuning
from sartor_training.pretrained.cascade import Cascade, cheapest
from sartor_training.pretrained.estimator import Pretrained
from sartor_training.pretrained.familiarity import Familiarity, validated
from sartor_training.pretrained.head import Head
from sartor_training.pretrained.quantising import quantise
from sartor_training.pretrained.stage import Stage
from tests.harness import card_of, outside_data, sartor, sartor_json
from tests.shapes import COLOURS, picture

pytestmark = pytest.mark.filterwarnings("ignore")

SIDE = 72


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Photos of three colours, and the two networks."""
    import timm
    import tokenizers
    import transformers

    folder = tmp_path_factory.mktemp("preferences")
    torch.manual_seed(0)
    tiny = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    tiny["num_attention_heads"] = 2
    config = transformers.SiglipConfig(
        text_config=tiny, vision_config=tiny | {"image_size": SIDE, "patch_size": 12}
    )
    transformers.SiglipModel(config).save_pretrained(folder / "large")
    size = {"height": SIDE, "width": SIDE}
    transformers.SiglipImageProcessor(size=size).save_pretrained(folder / "large")
    vocabulary = {word: at for at, word in enumerate(["?", *COLOURS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?")
    tokenizer.save_pretrained(folder / "large")
    small = timm.create_model("test_efficientnet")
    for _ in range(30):  # or its untrained norms let the features fade away
        small(torch.randn(4, 3, SIDE, SIDE))
    timm.models.save_for_hf(small, folder / "small", safe_serialization=True)

    for at in range(450):
        (place := folder / "photos" / list(COLOURS)[at % 3]).mkdir(parents=True, exist_ok=True)
        picture(at, colour=COLOURS[place.name], size=(90, 80)).save(place / f"{at}.jpg")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SARTOR_CACHE", str(folder / "cache"))
        patch.setattr(backbones, "LARGE", str(folder / "large"))
        patch.setattr(backbones, "SMALL", str(folder / "small"))
        patch.setattr(fine_tuning, "_LEAST_STEPS", 1)
        patch.setattr(fine_tuning, "_LEAST_UNTAUGHT_STEPS", 1)
        patch.setattr(fine_tuning, "_CROP_SIDE", 48)
        yield folder


@pytest.fixture(scope="module")
def stages(home):
    found = [sources.find(str(home / name), "") for name in ("small", "large")]
    choices = Pretrained(found, "speed").adjusted(splits.Choices())
    data = splits.prepare(str(home / "photos"), "photos", choices)
    recipe = recipe_for(Head, len(data.training))
    return data, *(Stage(extractor.extractor_for(it, data.training), data, recipe) for it in found)


@pytest.mark.parametrize("prefer", ["accuracy", "balance", "speed"])
def test_each_preference_says_what_it_chose_and_serves_its_figures(home, prefer, tmp_path):
    flags = ["--data", home / "photos"]
    result = sartor_json("train", *flags, "--prefer", prefer, "--out", out := tmp_path / "m.onnx")
    [chosen] = [note for note in result["notes"] if note.startswith("The model is")]
    assert {"accuracy": "is large alone", "balance": "ms a photo", "speed": "is small"}[
        prefer
    ] in chosen
    assert any(note.startswith("Not chosen") for note in result["notes"])
    assert card_of(out).recipe["prefer"] == prefer
    assert (
        sartor_json("evaluate", "--model", out, *flags)["accuracy"] == result["test_accuracy"] > 0.9
    )


def test_where_neither_backbone_knows_the_classes_the_small_one_is_tuned(
    home, tmp_path, monkeypatch
):
    for at, photo in enumerate(sorted(home.glob("photos/*/*"))):
        name = "other" if at % 4 == 0 else photo.parent.name
        (tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name / photo.name).symlink_to(photo)
    monkeypatch.setattr(estimator, "ENOUGH", 30)
    flags, out = ["--data", tmp_path / "photos"], tmp_path / "m.onnx"
    result = sartor_json("train", *flags, "--out", out)
    [tuned] = [note for note in result["notes"] if "fine-tuned" in note]
    assert card_of(out).recipe["fine_tuned"] == tuned.startswith("The model is")
    assert sartor_json("evaluate", "--model", out, *flags)["accuracy"] == result["test_accuracy"]


def test_a_backbone_is_used_alone_and_excludes_a_preference(home, tmp_path):
    flags = ["train", "--data", home / "photos", "--backbone", home / "large"]
    result = sartor_json(*flags, "--out", tmp_path / "m.onnx")
    assert not any(note.startswith("Not chosen") for note in result["notes"])
    assert "leave out --backbone" in sartor(*flags, "--prefer", "speed", status=2).stderr


def test_the_streamlined_network_gives_its_librarys_features(home, stages):
    data, _, large = stages
    network = networks.backbone(large.extractor.source, SIDE)
    pixels = torch.from_numpy(data.test[:4].pixels).permute(0, 3, 1, 2) / 127.5 - 1
    expected = torch.nn.functional.normalize(network.module(pixels)).detach()
    np.testing.assert_allclose(large.extractor.features(data.test[:4]), expected, atol=0.02)


def test_a_cascades_graph_gives_each_photo_one_stages_answer_in_any_batch(stages):
    data, small, large = stages
    photos, (logits, _) = data.test[:12], small.scores(data.test[:12])
    cascade = Cascade(small, large, float(np.median(np.diff(np.sort(logits))[:, -1])))
    graph = Graph((SIDE, SIDE, 3), 3)
    content = graph.finish(*cascade.export(graph, "images")).SerializeToString()
    expected = cascade.scores(photos)
    assert 0 < (expected[0] == logits).all(axis=1).sum() < 12
    together = onnxruntime.InferenceSession(content).run(None, {"images": photos.pixels})
    for outputs in together, Session(content, chunk=1).outputs(photos.pixels):
        for actual, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-3, atol=1e-2)


def simulated(skill, seed, count=4000):
    """Both networks find the same images hard."""
    ease = np.random.default_rng(count).gamma(3, 1, count)
    logits = np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)
    logits[:, 0] += skill * ease
    found = Validation(logits, np.zeros(count, int), np.ones(count, bool), np.arange(count))
    return SimpleNamespace(validation=found, distances=np.zeros(count))


def test_only_as_much_is_passed_on_as_keeps_half_a_point():
    small, large = simulated(1.5, 0), simulated(5, 1)
    cascade = cheapest(small, large)
    assert 0.05 < cascade.passed_share < 0.5
    fresh = [
        Cascade(simulated(1.5, at), simulated(5, -at % 99), cascade.least_margin)
        for at in range(2, 12)
    ]
    losses = [it.large.validation.accuracy - it.validation.accuracy for it in fresh]
    assert np.mean(losses) < 0.008  # which allows for the luck of one validation
    assert cheapest(large, small) is large  # which here is asked first, and needs no help
    assert cheapest(simulated(9, 0, 50), few := simulated(9, 1, 50)) is few
    small.distances[:] = 2
    assert cheapest(small, large) is large


def test_int8_survives_a_token_that_dwarfs_the_others():
    random, graph = np.random.default_rng(0), Graph((8, 64), None)
    tokens = graph.Mul(graph.floats("images"), np.float32([[1000]] + [[1]] * 7))
    model = graph.finish(
        graph.Flatten(graph.MatMul(tokens, np.float32(random.normal(size=(64, 4)))))
    )
    model = onnx.compose.add_prefix(model, "own_", rename_inputs=False)
    model.opset_import[0].version = 20
    images = random.integers(0, 256, (1, 8, 64), np.uint8)
    exact = Session(model.SerializeToString()).run(images)[0, 4:]
    assert quantise(model)
    onnx.checker.check_model(model)
    assert (
        np.std(Session(model.SerializeToString()).run(images)[0, 4:] - exact) < 0.05 * exact.std()
    )


def test_names_count_only_if_they_mean_something_and_help(home, stages, monkeypatch):
    data, _, large = stages
    source, recipe = large.extractor.source, recipe_for(Head, 6)
    assert class_names.directions(source, list(COLOURS)).shape == (32, 3)
    for names in (["0", "1"], ["class_a", "class_b"], ["red", "Label 2"]):
        assert class_names.directions(source, names) is None

    features, labels = large.extractor.features(data.test), data.test.labels
    means = np.stack([features[labels == at].mean(axis=0) for at in range(3)], axis=1)
    two_each = np.concatenate([np.flatnonzero(data.training.labels == at)[:2] for at in range(3)])
    half_wrong = replace(data.training[two_each], labels=np.array([0, 1, 1, 2, 2, 0]))
    few = replace(data, training=half_wrong)
    for directions, helps in (means, True), (means[:, [1, 2, 0]], False):
        monkeypatch.setattr(class_names, "directions", lambda *_, it=directions: 300 * it)
        assert bool(Stage(large.extractor, few, recipe).name_weight) == helps


def test_what_lies_between_the_classes_is_unfamiliar():
    random, labels = np.random.default_rng(0), np.arange(900) % 3
    features = np.float32(random.normal(size=(900, 300)) + 9 * np.eye(300)[labels] + 3)
    known = Examples("", features, labels)
    bounds, distances = validated(known, known[:0], 100)
    assert np.mean(distances > 1) == pytest.approx(0.015, abs=0.005)
    between = np.float32(random.normal(size=(200, 300)) + 3 * np.eye(300)[:3].sum(axis=0) + 3)
    assert np.mean(Familiarity.of(known).in_units_of(bounds).distances(between) > 1) > 0.9


def test_interrupted_fine_tuning_goes_on_from_its_last_epoch(stages, monkeypatch):
    (data, small, large), steps, step = stages, [], fine_tuning.Student.step
    photos, recipe = data.training[:32], recipe_for(Head, 32, seed=7)

    def counted(*arguments, progress):
        steps.append(progress)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return step(*arguments, progress)

    monkeypatch.setattr(fine_tuning.Student, "step", counted)
    with pytest.raises(KeyboardInterrupt):
        fine_tuning.fine_tuned(small, large, photos, recipe)
    taught = fine_tuning.fine_tuned(small, large, photos, recipe)
    assert [8 * progress for progress in steps] == [0, 1, 2, 3, 4, 5, 5, 6, 7]
    assert fine_tuning.fine_tuned(small, large, photos, recipe).graph == taught.graph
    assert len(steps) == 9
    assert not np.allclose(taught.features(photos), small.extractor.features(photos), atol=1e-4)


@pytest.mark.long  # downloads 1.5 GB
def test_three_photos_a_class_with_the_real_networks(tmp_path, monkeypatch):
    monkeypatch.setattr(backbones, "LARGE", "google/siglip2-base-patch16-224")
    monkeypatch.setattr(backbones, "SMALL", "mobilenetv3_large_100.ra_in1k")
    shop = outside_data("clothing-shop")
    for folder in (shop / "train").iterdir():
        (place := tmp_path / "few/train" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:3]:
            shutil.copy(photo, place)
    (tmp_path / "few/test").symlink_to(shop / "validation")
    result = sartor_json("train", "--data", tmp_path / "few", "--out", tmp_path / "m.onnx")
    print(result)
    assert result["test_accuracy"] > 0.88
