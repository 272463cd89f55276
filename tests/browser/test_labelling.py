"""The page of `sartor label`."""

from playwright.sync_api import expect

from tests.labeller import labelling, saved_labels, write_heap
from tests.shapes import COLOURS

MARKUP = "<img src=x onerror=alert(1)>"


def shown(page):
    expect(page.locator("#confirm")).to_have_attribute("aria-disabled", "false")
    return [image.get_attribute("alt") for image in page.locator("#tiles img").all()]


def test_the_keyboard_alone_does_everything(page, tmp_path):
    truth, press = write_heap(tmp_path, 30), page.keyboard.press
    with labelling(tmp_path, COLOURS) as script:
        page.goto(script.url)
        first = shown(page)
        for path in first[:-1]:
            press(str(1 + sorted(COLOURS).index(truth[path])))
        press("x")
        assert not (tmp_path / "labels.csv").exists()
        press("Enter")
        expect(page.locator("#counts")).to_have_text("5 labelled · 24 left · 1 set aside")
        expected = {path: truth[path] for path in first} | {first[-1]: ""}
        assert saved_labels(tmp_path) == expected
        right = sum(label == "blue" for label in expected.values())
        expect(page.locator("#recent")).to_contain_text(f"{right} of the last 6 suggestions")

        press("u")
        expect(page.locator("#tiles bdi").last).to_have_text("set aside")
        assert (shown(page), saved_labels(tmp_path)) == (first, {})
        press("a")
        page.keyboard.type(f"{MARKUP}\n")
        expect(page.locator("#classes bdi").last).to_have_text(MARKUP)
        press("ArrowRight")
        press("f")
        page.keyboard.type("onerror\n")
        expect(page.locator("#tiles bdi").nth(1)).to_have_text(MARKUP)
        press("z")
        expect(page.locator("#large img")).to_have_attribute("alt", first[2])
        press("Escape")
        press("Enter")
        expect(page.locator("#counts")).to_contain_text("5 labelled")
        assert saved_labels(tmp_path) == expected | {first[1]: MARKUP}

        press("r")
        page.select_option("#old", MARKUP)
        press("Tab")
        page.keyboard.type("red\n")
        expect(page.locator("#classes button")).to_have_count(3)
        assert saved_labels(tmp_path)[first[1]] == "red"
    expect(page.locator("#problem")).to_contain_text("is not running")


def test_a_dark_phone_keeps_a_suspects_label_and_follows_another_tab(phone, tmp_path):
    write_heap(tmp_path, 60, by_class=True)
    (tmp_path / "red/IMG_2.jpg").rename(tmp_path / "green/IMG_2.jpg")
    phone.emulate_media(color_scheme="dark")
    with labelling(tmp_path) as script:
        phone.goto(script.url)
        expect(phone.locator("#question")).to_have_text("Should these be red?")
        assert shown(phone)[0] == "green/IMG_2.jpg"
        phone.locator("#tiles button").first.tap()
        phone.tap("#keep")
        expect(phone.locator("#confirm")).to_be_in_viewport()
        phone.tap("#confirm")
        expect(phone.locator("#undo")).to_have_attribute("aria-disabled", "false")
        expect(phone.locator("#tiles img[alt='green/IMG_2.jpg']")).to_have_count(0)
        assert saved_labels(tmp_path)["green/IMG_2.jpg"] == "green"

        script.refresh()
        script.act("rename", old="blue", new="navy")
        expect(phone.locator("#classes bdi").first).to_have_text("navy")


def test_photos_that_another_tab_brought_up_are_not_confirmed_unseen(page, tmp_path):
    truth = write_heap(tmp_path, 30)
    with labelling(tmp_path, COLOURS) as script:
        page.goto(script.url)
        first = shown(page)
        script.answer(truth)
        expect(page.locator("#counts")).to_contain_text("6 labelled")
        shown(page)
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_contain_text("another tab")
        assert set(saved_labels(tmp_path)) == set(first)
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_be_hidden()
        assert len(saved_labels(tmp_path)) > 6
