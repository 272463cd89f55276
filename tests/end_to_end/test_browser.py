"""The web page and the report, in real Chromium."""

import re

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from sklearn.datasets import load_sample_image

from tests.harness import outside_data, png, program, sartor
from tests.nginx import nginx
from tests.shapes import picture, saved, write_shapes

HOSTILE = "<img src=x onerror=document.title='run'>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP shop.example 127.0.0.1", "--no-proxy-server"]

expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    chromium = program("chromium", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page, errors, urls = browser.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert not errors
        assert all(
            url.startswith(("http://127.0.0.1:", "http://shop.example:", "file:", "data:"))
            for url in urls
        )
        browser.close()


@pytest.fixture
def hostile_model(small_npz, tmp_path):
    labels = ",".join([*"abcdefghi", HOSTILE])
    sartor(
        "train",
        "--data",
        small_npz,
        "--labels",
        labels,
        "--epochs",
        3,
        "--out",
        tmp_path / "m.onnx",
    )
    return tmp_path / "m.onnx"


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def test_upload_a_photo_and_draw(page, server):
    page.goto(server.url)
    expect(page.locator("#answer")).to_contain_text("one item")
    page.set_input_files("#file", outside_data("shop-photos/ror_bag.jpg"))
    expect(page.locator("#answer")).to_contain_text("Bag,")
    expect(page.locator("#bars li")).to_have_count(10)
    assert page.evaluate("seen.getContext('2d').getImageData(14, 14, 1, 1).data[0]") > 0

    box = page.locator("#canvas").bounding_box()
    page.mouse.move(box["x"] + 170, box["y"] + 360)
    page.mouse.down()
    for x, y in [(170, 50), (240, 50), (240, 360), (240, 80), (170, 80), (170, 110), (240, 110)]:
        page.mouse.move(box["x"] + x, box["y"] + y, steps=3)
    page.mouse.up()
    expect(page.locator("#answer")).to_contain_text("Trouser,")
    assert fits_a_phone(page)


def test_draw_a_digit_by_keyboard(page, serve, tmp_path):
    zoo = outside_data("onnx-mnist-8/model.onnx")
    sartor("import", zoo, "--input-max", 255, "--out", tmp_path / "digits.onnx")
    page.goto(serve(tmp_path).url)
    expect(page.locator("#answer")).to_contain_text("one item")
    page.focus("#canvas")
    seven = ["ArrowRight"] * 9 + ["ArrowDown", "ArrowDown", "ArrowLeft"] * 7
    for key in ["ArrowUp"] * 7 + ["Space", *seven, "Space"]:
        page.keyboard.press(key)
    expect(page.locator("#answer")).to_contain_text("7,")


def test_the_token_is_asked_for_and_labels_stay_text(page, serve, hostile_model, fashion):
    page.goto(serve(hostile_model, env={"SARTOR_TOKEN": "secret"}).url)
    page.fill("#token", "secret")
    page.keyboard.press("Enter")
    expect(page.locator("#card")).to_contain_text(HOSTILE)
    boot = {"name": "boot.png", "mimeType": "image/png", "buffer": png(fashion.images[28])}
    page.set_input_files("#file", boot)
    expect(page.locator("#answer")).to_contain_text(HOSTILE)
    assert (page.locator("img").count(), page.title()) == (0, "Sartor")


@pytest.mark.parametrize("prefix", ["/", "/tools/sartor/"])
def test_the_page_works_behind_a_default_nginx(page, serve, folder, fashion, tmp_path, prefix):
    server = serve(folder, "--allow-host", "shop.example")
    with nginx(tmp_path, f"location {prefix} {{ proxy_pass {server.url}/; }}") as port:
        page.goto(f"http://shop.example:{port}{prefix}")
        expect(page.locator("#answer")).to_contain_text("one item")
        boot = {"name": "boot.png", "mimeType": "image/png", "buffer": png(fashion.images[0])}
        page.set_input_files("#file", boot)
        expect(page.locator("#answer")).to_contain_text("Ankle boot")


def test_the_report(page, serve, hostile_model, small_npz, tmp_path):
    flags = ["--data", small_npz, "--report", tmp_path / "report.html"]
    sartor("evaluate", "--target", serve(hostile_model).target, *flags)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("tbody tr").last).to_contain_text(HOSTILE)
    assert page.title() == "m version 1: evaluation"
    assert (page.locator("svg").count(), page.locator("img").count()) == (2, 48)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth == 28)")
    assert fits_a_phone(page)


def test_a_photo_model_shows_colour_and_marks_other_things(page, serve, here):
    sartor("train", "--data", write_shapes(here / "shapes", 30), "--resize", 84, "--out", "m.onnx")
    page.goto(serve("m.onnx").url)
    expect(page.locator("#card")).to_contain_text("84×84 pixels, colour")
    flower = Image.fromarray(load_sample_image("flower.jpg"))
    for image, answer in [(flower, "^Unfamiliar"), (picture(99, colour=(100, 10, 40)), "^disc")]:
        file = {"name": "a.png", "mimeType": "image/png", "buffer": saved(image, "PNG")}
        page.set_input_files("#file", file)
        expect(page.locator("#answer")).to_contain_text(re.compile(answer))
    middle = page.evaluate("[...seen.getContext('2d').getImageData(42, 42, 1, 1).data]")
    assert middle == [100, 10, 40, 255]
