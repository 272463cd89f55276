"""Networks in the layout of the transformers library."""

from typing import Any, cast

import transformers
from PIL import Image
from torch import Tensor, nn

from sartor_core.errors import BadModel
from sartor_core.imaging.preprocessing import Interpolation, Preprocessing, Scaling
from sartor_training.hub.networks import Network
from sartor_training.hub.sources import Source

_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
_CONVNEXT_STRETCHES_FROM = 384  # pixels


class _OneOutput(nn.Module):
    def __init__(self, model: nn.Module, output: str) -> None:
        super().__init__()
        self.model, self.output = model, output

    def forward(self, pixels: Tensor) -> Tensor:
        result: Tensor = getattr(self.model(pixel_values=pixels), self.output)
        return result.flatten(1)


def classifier(source: Source) -> Network:
    model, missing = _create(transformers.AutoModelForImageClassification, source)
    if missing:
        raise BadModel(f"{source.name} has no trained classifier; it can be a --backbone")
    labels = [model.config.id2label[at] for at in range(model.config.num_labels)]
    return _described(_OneOutput(model, "logits"), source, labels)


def backbone(source: Source, _side: int) -> Network:
    model, missing = _create(transformers.AutoModel, source)
    if missing and hasattr(model, "pooler"):  # a classifier's file has no weights for that
        model.pooler = _FirstToken()
    if any("pooler" not in name for name in missing):
        raise BadModel(f"{source.name} lacks the weights {sorted(missing)[:3]}")
    return _described(_OneOutput(model, "pooler_output"), source, [])


class _FirstToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


def _create(kind: Any, source: Source) -> tuple[Any, list[str]]:
    transformers.logging.disable_progress_bar()
    model, loading = kind.from_pretrained(
        source.folder, use_safetensors=True, output_loading_info=True, **_SAFELY
    )
    return model.float().eval(), [
        name for name in loading["missing_keys"] if "num_batches" not in name
    ]


def _described(module: nn.Module, source: Source, labels: list[str]) -> Network:
    processor = transformers.AutoImageProcessor.from_pretrained(source.folder, **_SAFELY)
    config = processor.to_dict()

    def pipeline(image: Image.Image) -> Tensor:
        pixels: Tensor = processor(image, return_tensors="pt")["pixel_values"][0]
        return pixels

    channels, height, width = pipeline(Image.new("RGB", (640, 480))).shape
    interpolation = cast(Interpolation, Image.Resampling(config["resample"]).name.lower())
    preprocessing = Preprocessing.whole(
        (height, width, channels), Scaling(_resize(config), interpolation, "down")
    )
    white = 255 * config["rescale_factor"] if config.get("do_rescale") else 255
    if not config.get("do_normalize"):
        return Network(module, preprocessing, white, [0.0], [1.0], labels, pipeline)
    mean, std = list(config["image_mean"]), list(config["image_std"])
    return Network(module, preprocessing, white, mean, std, labels, pipeline)


def _resize(config: dict[str, Any]) -> list[int]:
    size, kept = config["size"], config.get("crop_pct") or 1
    if not (side := size.get("shortest_edge")):
        return [int(size["height"] / kept), int(size["width"] / kept)]
    return [side, side] if kept < 1 and side >= _CONVNEXT_STRETCHES_FROM else [int(side / kept)]
