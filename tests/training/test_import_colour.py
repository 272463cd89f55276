"""An imported colour model answers files as its own pipeline does."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

from sartor_core.datasets import Examples
from sartor_core.inference.session import Session
from sartor_training.hub import sources
from sartor_training.pretrained.extractor import extractor_for
from tests.harness import card_of, sartor
from tests.shapes import KINDS, picture, saved, write_shapes

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("here")]

MEAN, STD = [0.2, 0.5, 0.7], [0.1, 0.3, 0.2]
SIZES = [(320, 240), (241, 333), (90, 70), (640, 427)]
FILES = [saved(picture(at, KINDS[at % 3], size=size)) for at, size in enumerate(SIZES)]


def served(path):
    card = card_of(path)
    return Session(Path(path).read_bytes()).run(np.stack([card.pixels_of(it) for it in FILES]))


def own(network, pipeline):
    with torch.no_grad():
        batch = torch.stack([pipeline(Image.open(io.BytesIO(file))) for file in FILES])
        return network.eval()(batch).softmax(dim=1).numpy()


class ChannelsLast(nn.Sequential):
    def forward(self, x):
        return super().forward(x.permute(0, 3, 1, 2))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ([], [transforms.Resize((72, 72))]),
        (["--resize", 80, "--crop", 72], [transforms.Resize(80), transforms.CenterCrop(72)]),
        (
            ["--crop", 72, "--interpolation", "bicubic"],
            [transforms.Resize(72, 3), transforms.CenterCrop(72)],
        ),
    ],
)
def test_an_onnx_file(channels_last, flags, steps):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(324, 1001)]
    example = torch.zeros((1, 72, 72, 3) if channels_last else (1, 3, 72, 72))
    network = (ChannelsLast if channels_last else nn.Sequential)(*layers)
    torch.onnx.export(network, (example,), "net.onnx", dynamo=False)
    normalising = ["--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))]
    sartor("import", "net.onnx", "--input-max", 1, *normalising, *flags)
    pipeline = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    np.testing.assert_allclose(
        served("models/net.onnx"), own(nn.Sequential(*layers), pipeline), rtol=0.02
    )
    assert len(card_of("models/net.onnx").to_json()) < 100_000


def test_flags_that_cannot_fit_are_explained():
    torch.onnx.export(nn.Flatten(), (torch.zeros(1, 3, 8, 8),), "net.onnx", dynamo=False)
    for flags, message in [
        (["--crop", 9], "give a --crop that fits"),
        (["--resize", 4], "smaller than the model's 8×8 colour"),
        (["--mean", "1,2"], "each of three channels"),
        (["--fill", 0.5], "for grey models"),
    ]:
        assert message in sartor("import", "net.onnx", "--input-max", 1, *flags, status=2).stderr


def test_a_timm_model_from_the_hub():
    import timm

    sartor("import", "hf:timm/resnet18.a1_in1k")
    card = card_of(path := "models/resnet18.a1_in1k.onnx")
    assert (card.labels[1], card.recipe["licence"]) == ("goldfish, Carassius auratus", "apache-2.0")
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    pipeline = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    np.testing.assert_allclose(served(path), own(network, pipeline), atol=0.002)
    assert b"site-packages" not in Path(path).read_bytes()


@pytest.fixture
def transformers_model():
    import transformers

    torch.manual_seed(0)
    names = dict(enumerate(["crane", "heron", "crane"]))
    config = transformers.ResNetConfig(
        depths=[1], hidden_sizes=[8], embedding_size=8, id2label=names
    )
    (network := transformers.ResNetForImageClassification(config)).save_pretrained("birds")
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 72}, crop_pct=0.875)
    processor.save_pretrained("birds")
    return network, processor


def test_a_transformers_model_in_a_folder(transformers_model):
    network, processor = transformers_model
    sartor("import", "birds")
    assert card_of("models/birds.onnx").labels == ["crane", "heron", "crane (2)"]
    network.register_forward_hook(lambda _module, _input, output: output.logits)
    expected = own(network, lambda image: processor(image, return_tensors="pt")["pixel_values"][0])
    np.testing.assert_allclose(served("models/birds.onnx"), expected, atol=1e-3)
    assert "configuration says" in sartor("import", "birds", "--mean", 0, status=2).stderr


def answers_as_its_pipeline(network, processor, mode="RGB", **saving):
    network.save_pretrained("net", **saving)
    processor.save_pretrained("net")
    sartor("import", "net")
    network.register_forward_hook(lambda _module, _input, output: output.logits)
    expected = own(
        network, lambda image: processor(image.convert(mode), return_tensors="pt").pixel_values[0]
    )
    np.testing.assert_allclose(served("models/net.onnx"), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("MobileViT", {"size": {"shortest_edge": 80}, "crop_size": 64}),  # swaps red and blue
        ("EfficientNet", {"size": {"height": 72, "width": 72}, "rescale_offset": True}),
        ("ViT", {"size": 28, "image_mean": 0.3, "image_std": 0.2}),
        ("ConvNext", {"size": {"shortest_edge": 48}}),
    ],
)
def test_import_and_backbone_both_follow_the_pipeline(transformers_model, kind, settings, here):
    import transformers

    network, processor = transformers_model[0], getattr(transformers, f"{kind}ImageProcessor")
    answers_as_its_pipeline(network, processor := processor(**settings))

    image = Image.new("RGB", (64, 64), (200, 90, 30))
    with torch.no_grad():
        pixels = processor(image, return_tensors="pt").pixel_values
        expected = network.resnet(pixels[..., :1, :1].expand(1, 3, 64, 64)).pooler_output
    photos = Examples("", np.asarray(image)[None], np.zeros(1, int))
    features = extractor_for(sources.find("net", ""), photos).features(photos)
    np.testing.assert_allclose(features, expected.flatten(1), rtol=1e-3, atol=1e-3)


def test_a_small_grey_transformer_in_shards():
    import transformers

    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BeitConfig(
        image_size=32, patch_size=8, num_channels=1, use_relative_position_bias=True, **small
    )
    processor = transformers.ViTImageProcessor(size=32, image_mean=0.3, image_std=0.2)
    network = transformers.BeitForImageClassification(config)
    nn.init.normal_(network.classifier.weight)
    answers_as_its_pipeline(network, processor, "L", max_shard_size="100KB")
    assert not Path("net/model.safetensors").exists()


def test_preprocessing_that_we_cannot_repeat_is_refused_for_both(transformers_model, here):
    import transformers

    padding = {"size": 40, "do_center_crop": True, "crop_size": {"height": 72, "width": 72}}
    transformers.ViTImageProcessor(**padding).save_pretrained("birds")
    assert "cannot repeat" in sartor("import", "birds", status=2).stderr
    flags = ["--data", write_shapes(here / "shapes", 4), "--backbone", "birds"]
    assert "cannot repeat" in sartor("train", *flags, status=2).stderr


def test_labels_may_rename_a_models_classes_but_not_move_them(transformers_model):
    for names in ("heron,crane,stork", "Heron,b,c"):
        assert "contradicts" in sartor("import", "birds", "--labels", names, status=2).stderr
    sartor("import", "birds", "--labels", "Kranich,heron,Kran")
    assert card_of("models/birds.onnx").labels == ["Kranich", "heron", "Kran"]


@pytest.mark.parametrize(
    ("task", "reason"), [("multi_label_classification", "multi-label"), ("regression", "numbers")]
)
def test_other_tasks_are_refused(transformers_model, task, reason):
    transformers_model[0].config.problem_type = task
    transformers_model[0].save_pretrained("birds")
    assert reason in sartor("import", "birds", status=2).stderr


def test_a_thousand_classes_are_not_taken_for_imagenets():
    import timm

    timm.models.save_for_hf(timm.create_model("test_resnet"), "net", safe_serialization=True)
    sartor("import", "net")
    assert card_of("models/net.onnx").labels[:2] == ["0", "1"]


def test_pickles_and_a_models_own_code_never_run(transformers_model, here):
    (here / "birds/custom.py").write_text("open('ran', 'w')")
    own_code = {"AutoConfig": "custom.Config", "AutoModelForImageClassification": "custom.Model"}
    (here / "birds/config.json").write_text(json.dumps({"model_type": "x", "auto_map": own_code}))
    assert "cannot load birds" in sartor("import", "birds", status=2, input="y\n").stderr
    assert not (here / "ran").exists()
    (here / "birds/model.safetensors").rename("birds/pytorch_model.bin")
    assert "lacks model.safetensors" in sartor("import", "birds", status=2).stderr
