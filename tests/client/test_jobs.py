"""`classify --out`, which must end with one row for each file whatever happens meanwhile."""

import fcntl
import re
import subprocess

import pandas as pd
import psutil
import pytest

from sartor_client.commands.batch import output
from sartor_client.commands.batch.rows import JsonLines
from sartor_core.files import lock
from tests.harness import SARTOR, png, sartor, wait_for

ODD_NAMES = ["=1+1.png", 'a,"b".png', "two\nlines.png", "é.png", " space.png"]


@pytest.fixture
def photos(here, fashion):
    (here / "in").mkdir()
    for at, name in enumerate([*ODD_NAMES, *(f"{it}.png" for it in range(40))]):
        (here / "in" / name).write_bytes(png(fashion.images[at]))
    (here / "in/damaged.png").write_bytes(b"junk")
    return here / "in"


@pytest.fixture
def job(models, photos):
    return lambda *flags, status=1, **more: sartor(
        "classify", "--model", models / "softmax.onnx", *flags, status=status, **more
    )


@pytest.mark.parametrize("out", ["rows.csv", "rows.jsonl"])
def test_resuming_from_any_cut_gives_the_unbroken_file(job, here, out):
    flags = ["in", "--out", out, "--top", 2, "--min-confidence", 0.8]
    job(*flags)
    whole = (here / out).read_bytes()
    assert whole.count(b"\n") == 46 + out.endswith(".csv")
    line_ends = [at + 1 for at, byte in enumerate(whole) if byte == 10]
    for cut in [
        0,
        5,
        *line_ends[:2],
        *range(line_ends[2] - 12, line_ends[2]),
        *range(200, len(whole), 997),
        len(whole) - 1,
        len(whole),
    ]:
        (here / out).write_bytes(whole[:cut])
        job(*flags, "--resume")
        assert (here / out).read_bytes() == whole, cut


def test_an_uncertain_row_keeps_its_best_guess(job):
    job("in", "--out", "sure.csv")
    job("in", "--out", "wary.csv", "--min-confidence", 0.8)
    sure, wary = pd.read_csv("sure.csv"), pd.read_csv("wary.csv")
    assert wary.best_guess.equals(sure.label)
    assert wary.label.isna().equals(~(sure.confidence >= 0.8))


def test_the_lock_is_on_the_descriptor_that_is_written(here, monkeypatch):
    """SMB refuses writes through any other."""
    locked = []
    monkeypatch.setattr(fcntl, "flock", lambda descriptor, _how: locked.append(descriptor))
    with output.opened(here / "rows.jsonl", JsonLines(), False):
        held = [it for it in psutil.Process().open_files() if it.path == str(here / "rows.jsonl")]
    assert [it.fd for it in held] == locked


def test_resume_refuses_what_would_mix_or_lose_rows(job, models, here):
    job("in", "--out", "rows.csv")
    (here / "other.csv").write_text("my,own\n1,2\n")
    before = {it: it.read_bytes() for it in here.glob("*.csv")}
    for flags, reason in [
        (["--out", "rows.csv"], "give --resume"),
        (["--out", "rows.csv", "--resume", "--model", models / "template.onnx"], "another model"),
        (["--out", "rows.csv", "--resume", "--top", 3], "--top"),
        (["--out", "rows.csv", "--resume", "--min-confidence", 0.5], "--min-confidence"),
        (["--out", "other.csv", "--resume"], "other columns"),
    ]:
        assert reason in job("in", *flags, status=2).stderr
    with (here / "rows.csv").open("rb+") as held:
        lock(held.fileno())
        assert "another job" in job("in", "--out", "rows.csv", "--resume", status=2).stderr
    assert before == {it: it.read_bytes() for it in before}


def test_a_list_of_files_as_windows_saves_it(job, here):
    listing = '\ufeffin/0.png\r\n\r\n"in/1.png" \r\n./in/0.png\r\nin/é.png\r\nin/absent.png'
    (here / "list.txt").write_bytes(listing.encode())
    job("--files-from", "list.txt", "--out", "rows.csv")
    rows = pd.read_csv("rows.csv")
    assert rows.path.tolist() == ["in/0.png", "in/1.png", "in/é.png", "in/absent.png"]
    assert rows.error.notna().tolist() == [False, False, False, True]
    (here / "list.txt").write_bytes(listing.encode("utf-16"))
    assert "not UTF-8" in job("--files-from", "list.txt", status=2).stderr


@pytest.mark.parametrize("where", ["here", pytest.param("on a server", marks=pytest.mark.long)])
def test_a_job_that_is_killed_three_times(where, here, fashion, models, server):
    (here / "in").mkdir()
    for at, file in enumerate([png(image) for image in fashion.images[:500]] * 40):
        (here / f"in/{at}.png").write_bytes(file)
    model = ["--model", models / "softmax.onnx"] if where == "here" else ["--target", server.target]
    command, out = [*SARTOR, "classify", "in", *model, "--resume", "--out"], here / "broken.csv"
    subprocess.run([*command, "whole.csv"], check=True)
    out.touch()
    for share in (0.05, 0.4, 0.6):
        size, running = (
            share * (here / "whole.csv").stat().st_size,
            subprocess.Popen([*command, out]),
        )
        wait_for(lambda size=size: out.stat().st_size > size)
        running.kill()
        assert running.wait() == -9
    subprocess.run([*command, out], check=True)
    assert out.read_bytes() == (here / "whole.csv").read_bytes()
    assert pd.read_csv(out).path.nunique() == 20_000


@pytest.mark.parametrize("out", ["rows.csv", "rows.jsonl"])
@pytest.mark.parametrize("ending", ["", "\r\n\r\n"])
def test_resuming_keeps_what_was_edited_by_hand(job, here, fashion, out, ending):
    job("in/0.png", "in/1.png", "--out", out, status=0)
    lines = (here / out).read_text().splitlines()
    edited = (
        "\ufeff"
        + "\r\n".join([*lines[:-1], re.sub("|".join(fashion.classes), "Mine", lines[-1])])
        + ending
    )
    assert "Mine" in edited
    (here / out).write_bytes(edited.encode())
    said = job("in/0.png", "in/1.png", "in/2.png", "--out", out, "--resume", status=0).stderr
    assert "3 rows: 1 new" in said
    rows = (
        pd.read_csv(out)
        if out.endswith("csv")
        else pd.read_json(out, lines=True, encoding="utf-8-sig")
    )
    assert (len(rows), rows.label[1]) == (3, "Mine")
