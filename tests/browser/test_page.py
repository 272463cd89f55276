"""The web page."""

import os
import re
import shutil
import signal
import subprocess

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect
from sklearn.datasets import load_sample_image

from sartor_core.model import model_file
from tests.harness import card_of, outside_data, png, program, sartor, wait_for
from tests.nginx import nginx
from tests.shapes import picture, saved, write_shapes

HOSTILE = "<img src=x onerror=document.title='run'>"
BOOT, TROUSER = 0, 2  # among the test images


def file(content, name="photo.png"):
    return {"name": name, "mimeType": "image/png", "buffer": content}


@pytest.fixture
def pick(page, fashion):
    return lambda at: page.set_input_files("#file", file(png(fashion.images[at]), f"{at}.png"))


def shows(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text)


def visit(page, server):
    page.goto(server.url)
    shows(page, "#answer", "Give it")


def publish(folder, model, *flags, name="shop"):
    sartor("publish", model, folder, "--name", name, "--allow-worse", *flags)


def test_it_follows_a_publish_and_a_rollback(page, serve, folder, models, pick):
    visit(page, server := serve(folder))
    publish(folder, models / "template.onnx")
    wait_for(lambda: server.has_caught_up(folder))
    pick(BOOT)
    shows(page, "#remark", "Version 2 answered in")
    shows(page, "#card", "template")
    sartor("rollback", folder)
    shows(page, "#remark", "Version 1 answered in")
    shows(page, "#card", "softmax")
    page.select_option("#model", label="shop, version 2 only (rolled back)")
    shows(page, "#remark", "Version 2 answered in")
    shutil.rmtree(folder / "shop/2")
    shows(page, "#remark", "Version 1 answered in")


def test_it_waits_for_the_first_model(page, serve, tmp_path, models):
    page.goto(serve(tmp_path).url)
    shows(page, "#problem", "no model yet")
    publish(tmp_path, models / "softmax.onnx")
    shows(page, "#answer", "one item")
    expect(page.locator("#problem")).to_be_hidden()


def test_a_file_that_is_retrained_brings_its_card_and_size(page, serve, folder, models, pick):
    visit(page, server := serve(folder, "--allow-changes"))
    shutil.copy(models / "glyphs.onnx", folder / "shop/1/model.onnx")
    digest = model_file.peek(models / "glyphs.onnx")[1]
    wait_for(lambda: digest in server.http("/v1/models")[1].decode())
    pick(BOOT)
    shows(page, "#remark", "answered")
    assert digest in page.text_content("#card")
    assert page.evaluate("[seen.width, seen.height]") == [6, 6]


def test_with_no_default_it_takes_a_newest_version(page, serve, folder, models, pick):
    for name in ("shop", "stall", "stall"):
        publish(folder, models / "softmax.onnx", name=name)
    visit(page, serve(folder))
    pick(BOOT)
    shows(page, "#remark", "Version 2 answered")


@pytest.mark.long
def test_a_frozen_server_leaves_no_old_answer_and_is_given_up(page, serve, folder, pick):
    visit(page, server := serve(folder))
    pick(BOOT)
    shows(page, "#answer", "Ankle boot")
    server.process.send_signal(signal.SIGSTOP)
    pick(TROUSER)
    assert page.text_content("#answer") == "Classifying…"
    assert not page.is_visible("#bars") and not page.is_visible("#seen")
    shows(page, "#answer.error", "has not answered for 10 seconds")
    server.process.send_signal(signal.SIGCONT)
    page.click("#retry")
    shows(page, "#answer", "Trouser")


@pytest.mark.parametrize("then", ["a small photo", "clear"])
def test_the_last_action_wins(page, server, fashion, pick, then):
    visit(page, server)
    held = []
    page.route("**/v1/classify*", lambda route: held.append(route), times=1)
    huge = Image.fromarray(fashion.images[BOOT]).resize((6000, 6000))
    with page.expect_request("**/v1/classify*"):
        page.set_input_files("#file", file(saved(huge), "huge.jpg"))
    with page.expect_event("requestfailed"):  # since it is aborted
        page.click("#clear") if then == "clear" else pick(TROUSER)
    shows(page, "#answer", "one item" if then == "clear" else "Trouser")
    assert page.evaluate("preview.naturalWidth") == (0 if then == "clear" else 28)


def test_failures_say_what_to_do(page, serve, folder, pick, tmp_path):
    visit(page, server := serve(folder, "--allow-host", "shop.example"))
    page.set_input_files("#file", file(b""))
    shows(page, "#answer.error", "This file is empty. Choose another.")
    with nginx(tmp_path, f"location / {{ proxy_pass {server.url}/; }}") as port:
        page.goto(f"http://shop.example:{port}/")
        shows(page, "#answer.hint", "one item")
        page.set_input_files("#file", file(bytes(1_100_000)))
        shows(page, "#answer.error", "raise the proxy's limit")
        server.stop()
        pick(BOOT)
        shows(page, "#answer.error", "status 502 in the server's place. Check that the server is")
    pick(TROUSER)
    shows(page, "#answer.error", "Cannot reach the server. Check that it is running")


def test_the_token_on_a_phone(phone, serve, folder, models, pick, tmp_path):
    publish(folder, models / "template.onnx", name="stall")
    server = serve(folder, env={"SARTOR_TOKEN": "secret"})
    phone.goto(server.url)

    def enter(token):
        phone.fill("#token", token)
        phone.keyboard.press("Enter")

    for token, message in [("“secret”", "curly quotes"), ("guess", "That token is wrong.")]:
        enter(token)
        shows(phone, "#problem.error", message)
        expect(phone.locator("#problem")).to_be_in_viewport(ratio=1)
    enter("secret")
    phone.select_option("#model", label="stall, version 1")
    server.stop()
    serve(folder, "--http-port", server.ports["http_port"], env={"SARTOR_TOKEN": "changed"})
    enter("changed")
    pick(BOOT)
    shows(phone, "#curl", "$SARTOR_TOKEN")
    shows(phone, "#curl", "model=stall")
    expect(phone.locator("#answer.label")).to_be_in_viewport(ratio=1)


def test_touching_a_photo_leaves_it(phone, server, pick):
    visit(phone, server)
    pick(BOOT)
    shows(phone, "#answer", "Ankle boot")
    phone.tap("#preview")
    phone.click("#preview", button="right")
    phone.drag_and_drop("#preview", "#answer")
    assert phone.text_content("#name") == "0.png"
    assert "Ankle boot" in phone.text_content("#answer")


def test_several_files_and_one_that_the_browser_cannot_show(page, server, fashion):
    pillow_heif.register_heif_opener()
    heic = saved(Image.fromarray(255 - fashion.images[TROUSER]).resize((280, 280)), "HEIF")
    files = [file(png(fashion.images[BOOT])), file(b"junk", "notes.png"), file(heic, "IMG.HEIC")]
    visit(page, server)
    page.set_input_files("#file", files)
    shows(page, "#files li", ["photo.pngAnkle boot", "notes.pngNot a PNG", "IMG.HEICTrouser"])
    page.click("#files li:last-child button")
    shows(page, "#name", "IMG.HEIC. This browser cannot show")
    expect(page.locator("#preview")).to_have_js_property("naturalWidth", 28)


def test_a_newcomer_with_only_a_keyboard(page, serve, folder, tmp_path):
    visit(page, server := serve(folder))

    def reach(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("it => document.activeElement.matches(it)", selector):
                return
        pytest.fail(f"no key reaches {selector}")

    reach("#samples [title=Trouser]")
    page.keyboard.press("Enter")
    shows(page, "#answer", "Trouser")
    reach("#actual")
    page.keyboard.type("Bag")
    reach("#send")
    for _ in range(2):
        page.keyboard.press("Enter")
        shows(page, "#receipt", "Counted as wrong in version 1")
    assert server.metric("sartor_feedback_total", outcome="wrong") == 1
    reach("#save")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    program("curl")
    direct = os.environ | {"no_proxy": "*"}
    line = page.text_content("#curl")
    assert b'"Trouser"' in subprocess.check_output(line, shell=True, cwd=tmp_path, env=direct)
    reach("summary")
    page.keyboard.press("Enter")
    accuracy = card_of(folder / "shop/1/model.onnx").metrics["test_accuracy"]
    expect(page.locator("dt:text-is('Accuracy') + dd")).to_have_text(f"{accuracy:.2%}")


def test_a_photo_and_then_a_drawing(page, server):
    visit(page, server)
    page.set_input_files("#file", outside_data("shop-photos/ror_bag.jpg"))
    shows(page, "#answer", "Bag,")
    expect(page.locator("#bars li")).to_have_count(10)
    assert page.evaluate("seen.getContext('2d').getImageData(14, 14, 1, 1).data[0]") > 0

    page.click("#draw-mode")
    expect(page.locator("#keys")).to_be_visible()
    box = page.locator("#canvas").bounding_box()
    page.mouse.move(box["x"] + 170, box["y"] + 360)
    page.mouse.down()
    for x, y in [(170, 50), (240, 50), (240, 360), (240, 80), (170, 80), (170, 110), (240, 110)]:
        page.mouse.move(box["x"] + x, box["y"] + y, steps=3)
    page.mouse.up()
    shows(page, "#answer", "Trouser,")


def test_draw_a_digit_by_keyboard(page, serve, tmp_path):
    zoo = outside_data("onnx-mnist-8/model.onnx")
    sartor("import", zoo, "--input-max", 255, "--out", tmp_path / "digits.onnx")
    visit(page, serve(tmp_path))
    page.press("#draw-mode", "Enter")
    page.focus("#canvas")
    seven = ["ArrowRight"] * 9 + ["ArrowDown", "ArrowDown", "ArrowLeft"] * 7
    for key in ["ArrowUp"] * 7 + ["Space", *seven, "Space"]:
        page.keyboard.press(key)
    shows(page, "#answer", "7,")


def test_labels_stay_text(phone, serve, named, pick):
    visit(phone, serve(named(HOSTILE)))
    shows(phone, "#card", HOSTILE)
    pick(28)
    shows(phone, "#answer", HOSTILE)
    assert (phone.locator("img[src=x]").count(), phone.title()) == (0, "Sartor")


def test_under_a_prefix_behind_a_default_nginx(page, serve, folder, tmp_path, pick):
    server = serve(folder, "--allow-host", "shop.example")
    with nginx(tmp_path, f"location /tools/sartor/ {{ proxy_pass {server.url}/; }}") as port:
        page.goto(f"http://shop.example:{port}/tools/sartor/")
        shows(page, "#answer", "one item")
        pick(BOOT)
        shows(page, "#answer", "Ankle boot")
        shows(page, "#curl", "/tools/sartor/v1/classify")


def test_an_uncertain_answer_is_only_a_best_guess(page, serve, here, pick, fashion):
    sartor("train", "--answer-accuracy", 0.97, "--epochs", 1, "--out", "m.onnx")
    visit(page, server := serve("m.onnx"))
    with server.client() as client:
        uncertain = client.classify_batch(fashion.images[:50]).uncertain
    pick(int(uncertain.argmax()))
    shows(page, "#answer", "Uncertain. Best guess")


def test_a_photo_model_shows_colour_and_marks_other_things(page, serve, here):
    sartor("train", "--data", write_shapes(here / "shapes", 30), "--resize", 84, "--out", "m.onnx")
    visit(page, serve("m.onnx"))
    shows(page, "#card", "84×84 pixels, colour")
    assert not page.is_visible("#draw-mode") and not page.is_visible("#samples button")
    flower = Image.fromarray(load_sample_image("flower.jpg"))
    for image, answer in [(flower, "^Unfamiliar"), (picture(99, colour=(100, 10, 40)), "^disc")]:
        page.set_input_files("#file", file(saved(image, "PNG")))
        shows(page, "#answer", re.compile(answer))
        assert page.is_visible(".unfamiliar") == (image is flower)
    middle = page.evaluate("[...seen.getContext('2d').getImageData(42, 42, 1, 1).data]")
    assert middle == [100, 10, 40, 255]


def test_a_canarys_answers_are_marked_and_go_with_it(page, serve, folder, models, fashion):
    publish(folder, models / "template.onnx", "--traffic", 50)
    visit(page, serve(folder))
    shows(page, "#model option:checked", "version 1, and 2 for 50%")
    page.set_input_files("#file", [file(png(it)) for it in fashion.images[:30]])
    shows(page, "#count", "30 files: 30 answered")
    shows(page, "#files", "by version 2")
    sartor("rollback", folder)
    expect(page.locator("#files")).not_to_contain_text("by version 2")
    shows(page, "#count", "30 files: 30 answered")


def test_photos_and_their_feedback_outlast_a_drawing(page, serve, folder, pick):
    visit(page, serve(folder))
    pick(BOOT)
    page.click("#send")
    shows(page, "#receipt", "Counted as right")
    page.click("#draw-mode")
    page.click("#canvas")
    shows(page, "#remark", "answered")
    page.click("#photo-mode")
    shows(page, "#answer", "Ankle boot")
    shows(page, "#receipt", "Counted as right")
    expect(page.locator("#preview")).to_have_js_property("naturalWidth", 28)


def test_it_says_when_its_model_has_gone(page, serve, folder, models):
    publish(folder, models / "template.onnx", name="stall")
    visit(page, serve(folder))
    shutil.rmtree(folder / "shop")
    shows(page, "#problem", "shop is no longer served, so stall answers now.")
    publish(folder, models / "softmax.onnx")
    expect(page.locator("#problem")).to_be_hidden()


def test_a_token_may_have_spaces(page, serve, folder):
    page.goto(serve(folder, env={"SARTOR_TOKEN": "open sesame"}).url)
    page.fill("#token", "open sesame")
    page.keyboard.press("Enter")
    shows(page, "#answer", "Give it")


def test_a_busy_server_is_asked_again(page, server, pick):
    visit(page, server)
    page.route(
        "**/v1/classify*", lambda it: it.fulfill(status=429, json={"error": "full"}), times=3
    )
    pick(BOOT)
    shows(page, "#answer", "Ankle boot")


def test_six_photos_that_do_not_fit_at_once(page, serve, folder, fashion, tmp_path):
    visit(page, serve(folder, "--max-queued-mb", 20))
    photo = saved(Image.fromarray(fashion.images[TROUSER]).resize((4000, 4000)), "BMP")
    for path in (paths := [tmp_path / f"{at}.bmp" for at in range(6)]):
        path.write_bytes(photo)
    page.set_input_files("#file", paths)
    shows(page, "#count", "6 files: 6 answered")


def test_a_true_label_outlasts_a_new_version_and_counts_once(page, serve, folder, models):
    visit(page, server := serve(folder))
    page.click("#samples [title=Trouser]")
    page.select_option("#actual", "Bag")
    publish(folder, models / "template.onnx")
    shows(page, "#remark", "Version 2 answered")
    assert page.input_value("#actual") == "Bag"
    page.click("#send")
    shows(page, "#receipt", "Counted as wrong in version 2")
    sartor("rollback", folder)
    page.click("#samples [title=Trouser]")
    shows(page, "#remark", "Version 1 answered")
    page.press("#send", "Enter")
    shows(page, "#receipt", "Counted as wrong in version 2")
    assert server.metric("sartor_feedback_total") == 1


def test_a_drawing_outlasts_the_photo_tab(page, server):
    visit(page, server)
    page.click("#draw-mode")
    page.click("#canvas")
    shows(page, "#remark", "answered")
    drawn = page.evaluate("canvas.toDataURL()")
    for button in ("#photo-mode", "#clear", "#draw-mode"):
        page.click(button)
    assert page.evaluate("canvas.toDataURL()") == drawn
    shows(page, "#remark", "answered")


def test_polling_a_pinned_version_rebuilds_nothing(page, serve, folder, models):
    publish(folder, models / "template.onnx")
    visit(page, serve(folder))
    page.select_option("#model", label="shop, version 2 only (live)")
    page.focus("#samples [title=Trouser]")
    for _ in range(2):
        page.wait_for_event("response", lambda it: it.url.endswith("/v1/models"))
    assert page.evaluate("document.activeElement.title") == "Trouser"


def test_a_tap_chooses_photos_and_arrow_keys_go_through_them(phone, server, fashion):
    visit(phone, server)
    with phone.expect_file_chooser() as chooser:
        phone.tap("#photo .stage")
    chooser.value.set_files([file(png(fashion.images[at]), f"{at}.png") for at in range(3)])
    phone.focus("#files button")
    for key, name in [("ArrowDown", "1.png"), ("End", "2.png"), ("ArrowUp", "1.png")]:
        phone.keyboard.press(key)
        shows(phone, "#name", name)
