import gzip
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torchvision

from sartor_core.datasets import download, fashion_mnist
from sartor_core.errors import BadInput
from tests.core.forms import idx_bytes, write_idx

LABELS = "t10k-labels-idx1-ubyte"


def test_it_equals_torchvision_pixel_for_pixel(tmp_path):
    raw = tmp_path / "FashionMNIST/raw"
    raw.mkdir(parents=True)
    ours = {split: fashion_mnist.load(split) for split in ("train", "test")}
    for folder in (fashion_mnist.cache_folder(), fashion_mnist.DEBIAN_FOLDER):
        for file in folder.glob("*.gz"):
            (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    for split, count in [("train", 60_000), ("test", 10_000)]:
        theirs = torchvision.datasets.FashionMNIST(tmp_path, train=split == "train")
        assert ours[split].images.shape == (count, 28, 28)
        assert np.array_equal(ours[split].images, theirs.data)
        assert np.array_equal(ours[split].labels, theirs.targets)
        assert ours[split].classes == theirs.classes


class Mirror(BaseHTTPRequestHandler):
    def __init__(self, labels, released, *arguments):
        self.labels, self.released = labels, released
        super().__init__(*arguments)

    def do_GET(self):
        fault = self.path.split("/")[1]
        body = gzip.compress(idx_bytes(self.labels[::-1] if fault == "wrong" else self.labels))
        self.send_response(404 if fault == "absent" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if fault in ("truncated", "stalled") else body)
        if fault == "stalled":
            self.released.wait()


@pytest.fixture
def mirrors(fashion, tmp_path, monkeypatch):
    released = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Mirror, fashion.labels, released)) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SARTOR_CACHE", str(tmp_path))
        monkeypatch.setattr(fashion_mnist, "DEBIAN_FOLDER", tmp_path / "none")
        monkeypatch.setattr(download, "TIMEOUT", 1)
        write_idx(fashion_mnist.cache_folder(), "t10k", fashion)
        (fashion_mnist.cache_folder() / LABELS).unlink()
        url = f"http://127.0.0.1:{site.server_port}"
        yield lambda *kinds: monkeypatch.setattr(
            fashion_mnist, "MIRRORS", [f"{url}/{kind}/" for kind in kinds]
        )
        released.set()
        site.shutdown()


@pytest.mark.parametrize("fault", ["absent", "truncated", "wrong", "stalled"])
def test_a_bad_download_never_enters_the_cache_and_the_next_mirror_is_tried(
    mirrors, fashion, fault
):
    mirrors(fault)
    with pytest.raises(BadInput, match=r"Put the four files .*apt-get install"):
        fashion_mnist.load("test")
    assert len(list(fashion_mnist.cache_folder().iterdir())) == 1
    mirrors(fault, "good")
    assert np.array_equal(fashion_mnist.load("test").labels, fashion.labels)
    mirrors()
    assert np.array_equal(fashion_mnist.load("test").labels, fashion.labels)


def test_a_damaged_cache_is_not_trusted(mirrors, fashion):
    (fashion_mnist.cache_folder() / f"{LABELS}.gz").write_bytes(idx_bytes(fashion.labels[::-1]))
    mirrors("good")
    assert np.array_equal(fashion_mnist.load("test").labels, fashion.labels)
