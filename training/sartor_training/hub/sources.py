"""Finds a pretrained network's files. It takes safetensors and JSON, never pickles or code."""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sartor_core.errors import BadInput
from sartor_core.text import quoted, shortened

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_README, _PREPROCESSING = "README.md", "preprocessor_config.json"
_NAME = re.compile(r"(?P<repository>\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(?P<revision>[\w.-]+))?")
_LICENCE = re.compile(r"^license: *['\"]?([\w.+-]+)", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    folder: Path
    name: str  # hf:OWNER/NAME, or the folder's own name
    revision: str | None = None

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / CONFIG).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise BadInput(f"cannot read {self.folder / CONFIG}: {error}") from error

    @cached_property
    def digest(self) -> str:
        with (self.folder / WEIGHTS).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def is_timm(self) -> bool:
        """Or else it is for transformers."""
        return "architecture" in self.config

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in (CONFIG, WEIGHTS, _README, _PREPROCESSING)]

    def credit(self) -> dict[str, str | None]:
        """What a model's card records of it."""
        # The README is the one that publishers keep current: DINOv2's config has an older licence.
        licence = self.config.get("pretrained_cfg", {}).get("license", "unknown")
        with suppress(OSError):
            if stated := _LICENCE.search((self.folder / _README).read_text("utf-8", "replace")):
                licence = stated[1]
        return {
            "source": self.name,
            "revision": self.revision,
            "licence": licence,
            "source_sha256": self.digest,
        }


def find(name: str, advice: str, revision: str | None = None) -> Source:
    """`name` is a folder, a timm name or OWNER/NAME, the last two with an optional @REVISION."""
    if (folder := Path(name).expanduser()).is_dir():
        if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
            raise BadInput(
                f"{folder} lacks {' and '.join(missing)}. Weights in other formats are not "
                "loaded, since those can run code"
            )
        return Source(folder, folder.resolve().name)
    if not (parts := _NAME.fullmatch(name.removeprefix("hf:"))):
        raise BadInput(f"{quoted(name)} is neither a folder nor a name on the Hugging Face hub")
    repository = parts["repository"] if "/" in parts["repository"] else _on_hub(parts["repository"])
    try:
        return _download(repository, parts["revision"] or revision)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        reason = shortened(str(error).strip().partition("\n")[0], 200)
        raise BadInput(
            f"cannot get {repository} from the Hugging Face hub ({reason}). "
            f"If the name is right and there is no network, copy its {CONFIG} and {WEIGHTS} "
            f"from the hub to a folder, and {advice}"
        ) from error


def _on_hub(timm_name: str) -> str:
    if "." not in timm_name:  # timm knows which of an architecture's weights is its default
        import timm

        if config := timm.models.get_pretrained_cfg(timm_name):
            return str(config.hf_hub_id or timm_name).removesuffix("/")
    return f"timm/{timm_name}"


def _download(repository: str, revision: str | None) -> Source:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    from huggingface_hub import hf_hub_download

    folder = Path(hf_hub_download(repository, CONFIG, revision=revision)).parent
    commit = folder.name  # so that all the files are of one revision
    hf_hub_download(repository, WEIGHTS, revision=commit)
    source = Source(folder, f"hf:{repository}", commit)
    if not source.is_timm:
        hf_hub_download(repository, _PREPROCESSING, revision=commit)
    with suppress(Exception):  # not every model has one
        hf_hub_download(repository, _README, revision=commit)
    return source
