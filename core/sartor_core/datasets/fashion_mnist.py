"""Fashion-MNIST (MIT, © Zalando SE): from the cache, Debian's package or a mirror."""

import hashlib
import struct
from pathlib import Path

import numpy as np

from sartor_core import files
from sartor_core.arrays import Pixels
from sartor_core.datasets import idx
from sartor_core.datasets.examples import Examples, Split
from sartor_core.errors import BadInput
from sartor_core.files import replacing

CLASSES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
MIRRORS = [
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
]
# Of the unzipped content, because Debian recompresses the files.
_SHA256 = {
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}


def load(split: Split) -> Examples:
    prefix = "train" if split == "train" else "t10k"
    images, labels = _obtain(f"{prefix}-images-idx3-ubyte"), _obtain(f"{prefix}-labels-idx1-ubyte")
    return Examples("fashion-mnist", images, labels, CLASSES)


def cache_folder() -> Path:
    return files.cache_folder() / "fashion-mnist"


def _obtain(name: str) -> Pixels:
    for folder in (cache_folder(), DEBIAN_FOLDER):
        for path in (folder / name, folder / f"{name}.gz"):
            try:
                return _read_verified(path, name)
            except (OSError, BadInput):
                continue
    return _download(name)


def _read_verified(path: Path, name: str) -> Pixels:
    array = idx.read_array(path)
    digest = hashlib.sha256(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape))
    digest.update(array.data)
    if digest.hexdigest() != _SHA256[name]:
        raise BadInput("its checksum is not Fashion-MNIST's")
    return np.asarray(array)


def _download(name: str) -> Pixels:
    from sartor_core.datasets.download import download

    faults = []
    for mirror in MIRRORS:
        try:
            with replacing(cache_folder() / f"{name}.gz") as draft:
                download(f"{mirror}{name}.gz", draft)
                return _read_verified(draft, name)
        except BadInput as error:
            faults.append(f"{mirror}: {error}")
    raise BadInput(
        f"cannot get Fashion-MNIST's {name}.gz ({'; '.join(faults)}). Put the four files from "
        f"github.com/zalandoresearch/fashion-mnist in {cache_folder()}, "
        "or run `apt-get install dataset-fashion-mnist`."
    )
