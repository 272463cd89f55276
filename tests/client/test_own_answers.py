"""Each answer belongs to its own image, and all of a job's answers to one model."""

import asyncio
import csv
import io
import json
import os
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageSequence

from sartor.v1 import classifier_pb2 as pb
from sartor_client import AsyncClient, BadInput
from sartor_client.transport import messages
from sartor_core.errors import BadModel
from sartor_core.statistics.metrics import wilson_interval
from tests.core.forms import write_folder, write_npz
from tests.harness import SARTOR, card_of, png, sartor, sartor_json, wait_for


def test_an_iterator_may_reuse_its_object(client, fashion, expected, tmp_path):
    images, right = fashion.images[:8], expected[:8].argmax(axis=1).tolist()
    first, *others = map(Image.fromarray, images)
    first.save(tiff := io.BytesIO(), "TIFF", save_all=True, append_images=others)

    class Camera:
        def __iter__(self):
            frame = np.empty((28, 28), np.uint8)
            for frame[:] in images:
                yield frame

    def buffers():
        buffer = bytearray()
        for buffer[:] in map(png, images):
            yield buffer

    def saved_frames():
        for image in images:
            (tmp_path / "frame.png").write_bytes(png(image))
            yield tmp_path / "frame.png"

    for source in (lambda: ImageSequence.Iterator(Image.open(tiff)), Camera, buffers, saved_frames):
        assert client.classify_batch(source()).label_ids.tolist() == right
        assert next(client.stream([source()])).label_ids.tolist() == right


def test_a_file_that_changes_before_its_turn_gets_an_error(client, fashion, tmp_path, monkeypatch):
    def saved_frames():
        for image in fashion.images[:3]:
            (tmp_path / "frame.png").write_bytes(png(image))
            yield tmp_path / "frame.png"

    monkeypatch.setattr("sartor_client.inputs._CAPTURED_BYTES", 0)
    answers = client.classify_batch(saved_frames())
    assert answers.labels == ["Ankle boot", None, "Trouser"]
    assert "changed" in str(answers.errors[1])


def test_a_damaged_pil_image_fails_its_own_call_alone(server, fashion):
    noise = np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8)
    content = png(noise)
    at = content.rindex(b"IDAT")
    damaged = Image.open(io.BytesIO(content[:at] + b"\0\0\0\0" + content[at + 4 :]))

    async def main():
        async with AsyncClient(server.target) as client:
            calls = map(client.classify, [damaged, png(fashion.images[0])])
            return await asyncio.gather(*calls, return_exceptions=True)

    error, answer = asyncio.run(main())
    assert (type(error), answer.label) == (BadInput, "Ankle boot")


def test_open_files_are_read(client, fashion, tmp_path):
    (path := tmp_path / "boot.png").write_bytes(png(fashion.images[0]))
    Image.fromarray(fashion.images[2]).save(just_written := io.BytesIO(), "PNG")
    with path.open("rb") as file, path.open() as text:
        assert client.classify(file).label == "Ankle boot"
        assert client.classify_batch([file, just_written]).labels == ["Ankle boot", "Trouser"]
        assert [it.labels for it in client.stream(file)] == [["Ankle boot"]]
        with pytest.raises(BadInput, match="'rb'"):
            client.classify(text)


@pytest.mark.parametrize("old_stays", [True, False])
def test_a_classify_job_keeps_to_one_model(serve, folder, models, fashion, here, old_stays):
    server = serve(folder)
    (here / "boot.png").write_bytes(png(fashion.images[0]))
    os.mkfifo("later.png")  # the job waits here until the new version is served
    files = ["boot.png"] * 40 + ["later.png"] + ["boot.png"] * 40
    job = subprocess.Popen(
        [*SARTOR, "classify", *files, "--csv", "--target", server.target],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    with (here / "later.png").open("wb") as later:
        wait_for(lambda: server.metric("sartor_images_total") == 32)
        sartor("publish", models / "template.onnx", folder, "--name", "shop", "--allow-worse")
        if not old_stays:
            (folder / "shop/1/model.onnx").unlink()
        wait_for(lambda: server.versions() == [("shop", 1), ("shop", 2)][not old_stays :])
        # The stream that had version 1 is closed once it has been idle for a while.
        time.sleep(1.5)
        later.write(png(fashion.images[0]))
    output, errors = job.communicate()
    rows = list(csv.DictReader(io.StringIO(output)))
    assert list(rows[0])[4:9] == ["uncertain", "error", "model", "version", "digest"]
    assert len({(row["confidence"], row["version"]) for row in rows}) == 1
    assert (job.returncode, len(rows)) == ((0, 81) if old_stays else (2, 32))
    assert old_stays or "withdrawn after 32 files" in errors


def test_every_advised_threshold_reaches_its_goal_as_printed(server, fashion, here):
    target, sample = ["--target", server.target], fashion[:4000]
    data = write_folder(here / "data", sample)
    advised = sartor_json("evaluate", *target, "--data", data, "--report", "a.html")["thresholds"]
    assert [it["goal"] for it in advised] == [0.95, 0.99]
    for entry in advised:
        assert f"--min-confidence {entry['min_confidence']}<" in (here / "a.html").read_text()
        flags = ["--json", "--min-confidence", entry["min_confidence"]]
        rows = map(json.loads, sartor("classify", data, *target, *flags).stdout.splitlines())
        right = [f"/{it['label'].replace('/', '_')}/" in it["path"] for it in rows if it["label"]]
        assert (np.mean(right), len(right) / 4000) == (entry["accuracy"], entry["coverage"])
        assert wilson_interval(sum(right), entry["images"])[0] >= entry["goal"]
    few = write_npz("few.npz", fashion[:12])
    assert sartor_json("evaluate", *target, "--data", few)["thresholds"] == []


def test_a_card_from_a_later_release_harms_no_other_model(models):
    card = card_of(models / "softmax.onnx")
    grown = json.loads(card.to_json()) | {"novelty": 1}
    grown["form"]["novelty"] = grown["data"]["novelty"] = 1
    cards = {1: json.dumps(grown), 2: replace(card, format_version=99).to_json()}
    response = pb.ListModelsResponse(
        models=[{"model": {"name": "a", "version": at}, "card": text} for at, text in cards.items()]
    )
    listing = messages.decode_listing(response.SerializeToString())
    assert listing.find("a", 1).card == card
    with pytest.raises(BadModel, match="upgrade Sartor"):
        listing.find("a")
