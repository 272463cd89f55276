"""The reports of `evaluate` and `compare`, on screen and on paper."""

import io
import re

import numpy as np
import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

from tests.harness import png, sartor, sartor_json

HOSTILE = "<img src=x onerror=document.title='run'>"


@pytest.fixture
def report(page, tmp_path):
    """Opens a model's report, and gives its figures."""

    def open_report(model, *flags):
        result = sartor_json("evaluate", "--model", model, *flags, "--report", tmp_path / "r.html")
        page.goto((tmp_path / "r.html").as_uri())
        return result

    return open_report


@pytest.fixture
def many_classes(fashion, here):
    """Trains a model on Fashion-MNIST with each class cut into several."""

    def train(parts):
        labels = fashion.labels * parts + np.arange(len(fashion)) % parts
        np.savez("many.npz", images=fashion.images, labels=[f"kind {it}" for it in labels])
        sartor("train", "--data", "many.npz", "--epochs", 2, "--out", "many.onnx")
        return "many.onnx", "--data", "many.npz"

    return train


def printed(page, paper):
    return [it.extract_text() for it in PdfReader(io.BytesIO(page.pdf(format=paper))).pages]


@pytest.mark.parametrize("paper", ["A4", "Letter"])
@pytest.mark.parametrize("parts", [1, 2])
def test_the_whole_matrix_prints_and_charts_keep_their_headings(
    page, report, models, many_classes, paper, parts
):
    result = report(*(many_classes(parts) if parts > 1 else [models / "softmax.onnx"]))
    sheets = printed(page, paper)
    [matrix] = ["".join(it.split()) for it in sheets if "Confusion matrix" in it]
    for row in result["confusion"]:
        assert "".join(str(count or "·") for count in row) in matrix
    for heading, axis in [("Reliability", "20% 20%"), ("against coverage", "images kept")]:
        assert ["".join(axis.split()) in "".join(it.split()) for it in sheets if heading in it] == [
            True
        ]
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, within its margins
    page.emulate_media(media="print")
    assert page.evaluate("matrix.getBoundingClientRect().right") <= 688


def test_a_matrix_that_would_be_illegible_is_left_out_of_the_print(page, report, many_classes):
    report(*many_classes(5))
    expect(page.locator("#unprinted")).to_be_hidden()
    page.emulate_media(media="print")
    expect(page.locator("#matrix")).to_be_hidden()
    expect(page.locator("#unprinted")).to_be_visible()


def test_sixty_classes_show_their_worst_and_their_confusions(page, report, many_classes):
    result = report(*many_classes(6))
    names, confusion = [it["label"] for it in result["classes"]], np.array(result["confusion"])
    recalls = page.locator("#classes tbody td:nth-child(3)").all_inner_texts()
    assert len(recalls) == 60
    assert recalls == sorted(recalls, key=lambda it: float(it[:-1]))
    np.fill_diagonal(confusion, 0)
    true, taken = np.unravel_index(confusion.argmax(), confusion.shape)
    first = page.locator(".confusion").first
    expect(first).to_contain_text(f"{names[true]} taken for {names[taken]} {confusion.max()} of")
    expect(first.locator("img")).to_have_count(8)


def test_a_count_stays_in_view_with_its_names(phone, report, many_classes):
    result = report(*many_classes(4))
    phone.locator(".scroll").evaluate("it => { it.scrollIntoView(); it.scroll(1e4, 1e4) }")
    for cell in (
        "tbody tr:last-child td:last-child",
        "tbody tr:last-child th",
        "thead th:last-child",
    ):
        expect(phone.locator(f"#matrix {cell}")).to_be_in_viewport(ratio=0.9)
    assert phone.inner_text("#matrix thead th:last-child") == result["classes"][-1]["label"]


def test_long_names_can_be_told_apart(phone, report, named, small_npz, fashion):
    names = [f"Apparel & Accessories > Clothing > {it}" for it in fashion.classes]
    report(model := named(*names), "--data", small_npz)
    assert phone.locator("#matrix tbody th").all_inner_texts() == [
        f"…{it}" for it in fashion.classes
    ]
    assert sorted(phone.locator("#classes tbody th").all_inner_texts()) == sorted(names)
    terminal = sartor("evaluate", "--model", model, "--data", small_npz).stdout
    assert all(f"…{it[:9]}" in terminal for it in fashion.classes)


def test_names_are_shown_as_typed(phone, report, named, small_npz):
    names = [HOSTILE, "تی\u200cشرت", "青い\u3000シャツ", "حذاء"]
    report(model := named(*names), "--data", small_npz)
    assert set(names) < set(phone.locator("#classes tbody th").all_inner_texts())
    assert (phone.title(), phone.locator("img[src=x]").count()) == ("m version 1: evaluation", 0)
    terminal = sartor("evaluate", "--model", model, "--data", small_npz).stdout
    assert all(name in terminal for name in names[1:])
    # The percentage is in one piece, to the right of an Arabic name.
    caption = phone.locator("figcaption span", has_text=names[-1]).first
    assert caption.evaluate("""it => {
        const rest = new Range();
        rest.selectNode(it.lastChild);
        return rest.getBoundingClientRect().left >= it.firstChild.getBoundingClientRect().right - 1;
    }""")


def test_one_image_of_two_classes(page, report, here, fashion):
    sartor("train", "--classes", "Trouser,Bag", "--epochs", 1, "--out", "two.onnx")
    (here / "data/Trouser").mkdir(parents=True)
    (here / "data/Trouser/mine.png").write_bytes(png(fashion.images[2]))
    report("two.onnx", "--data", "data")
    rows = [it.split() for it in page.locator("#classes tbody tr").all_inner_texts()]
    assert rows == [["Trouser", "1", *["100.0%"] * 3], ["Bag", "0", "–", "–", "–"]]
    assert not re.search("top-3|1 images|threshold|min-confidence", page.inner_text("body"))
    assert page.locator("polyline").first.get_attribute("points") == ""
    expect(page.locator("figcaption small")).to_have_text("Trouser/mine.png")
    assert "Top-3" not in sartor("evaluate", "--model", "two.onnx", "--data", "data").stdout


def test_the_mistakes_and_the_advice(page, report, models):
    result = report(models / "softmax.onnx")
    wrong = result["total"] - result["correct"]
    expect(page.locator("body")).to_contain_text(f"with {wrong:,} mistakes")
    expect(page.locator("body")).to_contain_text(f"the first 24 of {wrong:,}")
    confusion = np.array(result["confusion"]) * (1 - np.eye(10))
    counts = [int(it.split()[0]) for it in page.locator(".confusion h3 span").all_inner_texts()]
    assert counts == sorted(confusion.flat, reverse=True)[:10]
    expect(page.locator(".confusion img")).to_have_count(80)
    least = result["thresholds"][0]["min_confidence"]
    expect(page.locator("#advice")).to_contain_text(f"For 95%, give --min-confidence {least}")


def test_a_comparison_shows_the_images_that_flipped(phone, models, tmp_path):
    files = [models / f"{it}.onnx" for it in ("softmax", "template")]
    result = sartor_json("compare", *files, "--report", tmp_path / "c.html")
    phone.goto((tmp_path / "c.html").as_uri())
    expect(phone.locator("h1")).to_have_text("B is worse than A")
    expect(phone.locator("body")).to_contain_text(f"the first 96 of {result['lost']:,}")
    lost = {f"image {it['image']}": it for it in result["flipped"] if not it["gained"]}
    for caption in phone.locator(".tiles").first.locator("figcaption").all_inner_texts():
        a, b, name = caption.splitlines()
        assert (a.split(",")[0], b.split(",")[0]) == (
            f"A: {lost[name]['a']}",
            f"B: {lost[name]['b']}",
        )
