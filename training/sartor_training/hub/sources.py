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
from sartor_core.progress import remark
from sartor_core.text import cause_of, quoted

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_SHARDS = f"{WEIGHTS}.index.json"  # lists the files of weights that are too large for one
_NO_PICKLES = "Weights in other formats are not loaded, since those can run code"
_README, _PREPROCESSING = "README.md", "preprocessor_config.json"
_TOKENIZER = ["tokenizer.json", "tokenizer_config.json"]
_NAME = re.compile(r"(?P<repository>\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(?P<revision>[\w./-]+))?")
_LICENCE = re.compile(r"^license: *['\"]?([\w.+-]+)", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    folder: Path
    name: str  # hf:OWNER/NAME, or the folder's own name
    revision: str | None = None

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read(self.folder / CONFIG)

    @property
    def settings(self) -> list[dict[str, Any]]:
        """All that decides its answers, besides its weights."""
        return [self.config] if self.is_timm else [self.config, _read(self.folder / _PREPROCESSING)]

    @cached_property
    def front_matter(self) -> str:
        """The head of its README, where the hub keeps licences, tags and data sets."""
        with suppress(OSError, IndexError):
            return (self.folder / _README).read_text("utf-8", "replace").split("---")[1]
        return ""

    @property
    def weights(self) -> list[str]:
        if (self.folder / WEIGHTS).exists() or not (self.folder / _SHARDS).exists():
            return [WEIGHTS]
        return sorted(set(_read(self.folder / _SHARDS).get("weight_map", {}).values()))

    @cached_property
    def digest(self) -> str:
        whole = hashlib.sha256()
        for name in self.weights:
            with (self.folder / name).open("rb") as file:
                hashlib.file_digest(file, lambda: whole)
        return whole.hexdigest()

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def is_timm(self) -> bool:
        """Or else it is for transformers."""
        return "architecture" in self.config

    @property
    def reads_text(self) -> bool:
        """SigLIP has a second network, which turns words into features like those of images."""
        return self.config.get("model_type") == "siglip"

    @property
    def has_tokenizer(self) -> bool:
        return self.reads_text and all((self.folder / name).exists() for name in _TOKENIZER)

    @property
    def files(self) -> list[Path]:
        return [
            self.folder / name for name in (CONFIG, _README, _PREPROCESSING, _SHARDS, *self.weights)
        ]

    def credit(self) -> dict[str, str | None]:
        """What a model's card records of it."""
        # The README is the one that publishers keep current: DINOv2's config has an older licence.
        licence = self.config.get("pretrained_cfg", {}).get("license", "unknown")
        if stated := _LICENCE.search(self.front_matter):
            licence = stated[1]
        return {
            "source": self.name,
            "revision": self.revision,
            "licence": licence,
            "source_sha256": self.digest,
        }


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(f"cannot read {path}: {error}") from error


def find(name: str, advice: str, revision: str | None = None) -> Source:
    """`name` is a folder, a timm name or OWNER/NAME, the last two with an optional @REVISION."""
    if (folder := Path(name).expanduser()).is_dir():
        source = Source(folder, folder.resolve().name)
        if missing := [name for name in (CONFIG, *source.weights) if not (folder / name).is_file()]:
            raise BadInput(f"{folder} lacks {' and '.join(missing)}. {_NO_PICKLES}")
        return source
    if not (parts := _NAME.fullmatch(name.removeprefix("hf:"))):
        raise BadInput(f"{quoted(name)} is neither a folder nor a name on the Hugging Face hub")
    repository = parts["repository"] if "/" in parts["repository"] else _on_hub(parts["repository"])
    try:
        return _download(repository, parts["revision"] or revision)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        raise BadInput(
            f"cannot get {repository} from the Hugging Face hub: {_explained(error, advice)}"
        ) from error


def _explained(error: Exception, advice: str) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on the hub, and set HF_TOKEN to your access token"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such model. If it is private, set HF_TOKEN to your access token"
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        name = error.response.url.path.rpartition("/")[2]
        return f"it has no {WEIGHTS}. {_NO_PICKLES}" if WEIGHTS in name else f"it has no {name}"
    return (
        f"{cause_of(error, 200).rstrip('.')}. If the name is right and there is no network, copy "
        f"its {CONFIG} and {WEIGHTS} from the hub to a folder, and {advice}"
    )


def _on_hub(timm_name: str) -> str:
    if "." not in timm_name:  # timm knows which of an architecture's weights is its default
        import timm

        if config := timm.models.get_pretrained_cfg(timm_name):
            return str(config.hf_hub_id or timm_name).removesuffix("/")
    return f"timm/{timm_name}"


def _download(repository: str, revision: str | None) -> Source:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    from huggingface_hub import errors, hf_hub_download

    folder = Path(hf_hub_download(repository, CONFIG, revision=revision)).parent
    source = Source(folder, f"hf:{repository}", commit := folder.name)

    def get(name: str) -> None:
        """From the same commit as the rest."""
        if not (folder / name).exists() and name.endswith(".safetensors"):
            size = hf_hub_download(repository, name, revision=commit, dry_run=True).file_size or 0
            remark(f"Downloading {size / 1e6:,.0f} MB of {repository}, which is done once.")
        hf_hub_download(repository, name, revision=commit)

    try:
        get(WEIGHTS)
    except errors.RemoteEntryNotFoundError:
        get(_SHARDS)
        for name in source.weights:
            get(name)
    if not source.is_timm:
        get(_PREPROCESSING)
    for name in [_README, *(_TOKENIZER if source.reads_text else [])]:
        with suppress(Exception):  # the model works without it
            get(name)
    return source
