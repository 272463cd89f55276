"""Which backbones are used, and what they see."""

from typing import Literal

from sartor_training.hub import sources
from sartor_training.hub.sources import Source

Preference = Literal["accuracy", "balance", "speed"]

LARGE, SMALL = "google/siglip2-base-patch16-224", "mobilenetv3_large_100.ra_in1k"
ANY_SIZE = "vit_small_patch14_dinov2.lvd142m"  # the large one fails at any size but its own
SIDE = 224
_REVISIONS = {
    LARGE: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    SMALL: "96f46a1c52932f27492dff66c72378eb99b443a7",
    ANY_SIZE: "4610ca143709d58a633b6397a74412c2c3842454",
}


def find(name: str, alternative: str = "") -> Source:
    return sources.find(name, f"give --backbone FOLDER{alternative}", _REVISIONS.get(name))


def side_for(source: Source) -> int:
    """In pixels. DINOv2 validates about as well at 196 as at 224, in a quarter less time."""
    if source.reads_text:
        return int(source.config.get("vision_config", {}).get("image_size", SIDE))
    kind = source.config.get("architecture", source.config.get("model_type", ""))
    return 196 if "dinov2" in kind else SIDE
