"""Networks in the layout of the transformers library."""

from typing import Any, cast

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from sartor_core.errors import BadModel
from sartor_core.imaging.preprocessing import Interpolation, Preprocessing, Scaling, shape_of
from sartor_training.hub.networks import Network
from sartor_training.hub.pipelines import normalisation_of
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
    return _described(model, "logits", source, labels)


def backbone(source: Source, _side: int) -> Network:
    kind = transformers.SiglipVisionModel if source.reads_text else transformers.AutoModel
    model, missing = _create(kind, source)
    if missing and hasattr(model, "pooler"):  # a classifier's file has no weights for that
        model.pooler = _FirstToken()
    if any("pooler" not in name for name in missing):
        raise BadModel(f"{source.name} lacks the weights {sorted(missing)[:3]}")
    return _described(model, "pooler_output", source)


def text_features(source: Source, texts: list[str]) -> Tensor:
    """[N, F], which point the same way as the features of the images that they describe."""
    model, _ = _create(transformers.SiglipTextModel, source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, **_SAFELY)
    length = model.config.max_position_embeddings  # it learned from texts padded to that
    tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True)
    batches = torch.tensor(tokens["input_ids"]).split(32)
    with torch.no_grad():
        return torch.cat([model(batch).pooler_output for batch in batches])


class _FirstToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


def _create(kind: Any, source: Source) -> tuple[Any, list[str]]:
    transformers.logging.disable_progress_bar()
    model, loading = kind.from_pretrained(
        source.folder,
        use_safetensors=True,
        output_loading_info=True,
        attn_implementation="eager",  # the others do not all export
        **_SAFELY,
    )
    return model.float().eval(), [
        name for name in loading["missing_keys"] if "num_batches" not in name
    ]


def _described(model: Any, output: str, source: Source, labels: list[str] | None = None) -> Network:
    processor = transformers.AutoImageProcessor.from_pretrained(source.folder, **_SAFELY)
    config, is_grey = processor.to_dict(), getattr(model.config, "num_channels", 3) == 1

    def pipeline(image: Image.Image) -> Tensor:
        options = {"do_convert_rgb": False} if is_grey else {}
        pixels: Tensor = processor(image, return_tensors="pt", **options)["pixel_values"][0]
        return pixels

    channels, height, width = pipeline(Image.new("L" if is_grey else "RGB", (640, 480))).shape
    interpolation = cast(Interpolation, Image.Resampling(config["resample"]).name.lower())
    scaling = Scaling.faithful(_resize(config), interpolation, "down")
    preprocessing = Preprocessing.whole(shape_of(height, width, channels), scaling)
    normalisation = normalisation_of(pipeline, preprocessing, source.name)
    return Network(_OneOutput(model, output), preprocessing, normalisation, labels)


def _resize(config: dict[str, Any]) -> list[int]:
    size, kept = config["size"], config.get("crop_pct") or 1
    if not (side := size.get("shortest_edge")):
        return [int(size["height"] / kept), int(size["width"] / kept)]
    return [side, side] if kept < 1 and side >= _CONVNEXT_STRETCHES_FROM else [int(side / kept)]
