"""Real Chromium, which fails a test on a script error or a request to anywhere else."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import program, sartor

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP shop.example 127.0.0.1", "--no-proxy-server"]
OURS = ("http://127.0.0.1:", "http://shop.example:", "file:", "data:", "blob:")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "google-chrome")
    with sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=chromium, args=QUIET))
        launched.close()


@pytest.fixture
def page(browser):
    page, errors, urls = browser.new_page(has_touch=True), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(OURS) for url in urls)


@pytest.fixture
def phone(page):
    page.set_viewport_size({"width": 390, "height": 664})
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.fixture
def named(small_npz, tmp_path):
    """Trains a model whose ten classes end with these names."""

    def train(*names):
        labels = ",".join([*"abcdefghij"[len(names) :], *names])
        flags = ["--labels", labels, "--epochs", 3, "--out", tmp_path / "m.onnx"]
        sartor("train", "--data", small_npz, *flags)
        return tmp_path / "m.onnx"

    return train
