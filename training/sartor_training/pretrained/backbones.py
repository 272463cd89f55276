"""Which backbone is used, and what it sees."""

from sartor_training.hub import sources
from sartor_training.hub.sources import Source

DEFAULT = "vit_small_patch14_dinov2.lvd142m"
_REVISIONS = {
    DEFAULT: "4610ca143709d58a633b6397a74412c2c3842454",
    "mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
}


def find(name: str | None, alternative: str = "") -> Source:
    name = name or DEFAULT
    return sources.find(name, f"give --backbone FOLDER{alternative}", _REVISIONS.get(name))


def side_for(source: Source) -> int:
    """In pixels. DINOv2 validates about as well at 196 as at 224, in a quarter less time."""
    return (
        196
        if "dinov2" in source.config.get("architecture", source.config.get("model_type", ""))
        else 224
    )
