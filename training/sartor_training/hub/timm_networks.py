"""Networks in timm's layout."""

import math
from typing import Any

import timm
from timm.data import ImageNetInfo, create_transform, infer_imagenet_subset
from timm.data.config import resolve_model_data_config

from sartor_core.imaging.preprocessing import Preprocessing, Scaling, shape_of
from sartor_training.hub.networks import Network
from sartor_training.hub.pipelines import normalisation_of
from sartor_training.hub.sources import Source


def classifier(source: Source) -> Network:
    model = _create(source)
    return _described(model, source, _labels(model, source))


def backbone(source: Source, side: int) -> Network:
    is_fixed = source.config.get("pretrained_cfg", {}).get("fixed_input_size")
    model = _create(source, num_classes=0, **({"img_size": side} if is_fixed else {}))
    return _described(model, source)


def _create(source: Source, **changes: Any) -> Any:
    overlay = {"custom_load": False}  # which would read another format than safetensors
    name = f"local-dir:{source.folder}"
    return timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay=overlay, **changes
    ).eval()


def _described(model: Any, source: Source, labels: list[str] | None = None) -> Network:
    config = resolve_model_data_config(model)
    channels, height, width = config["input_size"]
    resize = [math.floor(side / config["crop_pct"]) for side in (height, width)]
    keeps_aspect = config["crop_mode"] != "squash"
    scaling = Scaling.faithful([max(resize)] if keeps_aspect else resize, config["interpolation"])
    preprocessing = Preprocessing.whole(shape_of(height, width, channels), scaling)
    normalisation = normalisation_of(create_transform(**config), preprocessing, source.name)
    return Network(model, preprocessing, normalisation, labels)


def _labels(model: Any, source: Source) -> list[str]:
    config, count = model.pretrained_cfg, model.num_classes
    if names := config.get("label_names"):
        if isinstance(names, dict):
            names = [names.get(str(at), at) for at in range(count)]
        descriptions = config.get("label_descriptions") or {}
        return [str(descriptions.get(name, name)) for name in names]
    # timm goes by the number of classes alone. A fine-tuned copy keeps its parent's tag, so the
    # tag counts only for timm's own weights.
    if _is_timms_own(source) and (subset := infer_imagenet_subset(model)):
        return list(map(ImageNetInfo(subset).index_to_description, range(count)))
    return list(map(str, range(count)))


def _is_timms_own(source: Source) -> bool:
    """Or a copy of them, whose README says that they were trained on ImageNet."""
    return source.name.startswith("hf:timm/") or "imagenet-" in source.front_matter
