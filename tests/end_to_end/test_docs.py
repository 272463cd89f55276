"""The docs' blocks that are marked `run` are run in order, from a built wheel, beside a server."""

import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from tests.core.forms import write_folder
from tests.harness import ROOT, png, wait_for
from tests.shapes import saved

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python) run\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUNNERS = {"sh": ["bash", "-e", "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}


@pytest.mark.parametrize(
    "page",
    [it for it in PAGES if BLOCK.search(it.read_text()) and it.stem != "tutorial"],
    ids=lambda it: it.name,
)
def test_examples(page, serve, folder, fashion, installed):
    server = serve(folder)
    (folder.parent / "boot.png").write_bytes(png(fashion.images[0]))
    write_folder(folder.parent / "photos", fashion[:300])
    env = dict(installed)
    env |= {
        f"SARTOR_{it}_TARGET": server.target for it in ("CLASSIFY", "COMPARE", "EVALUATE", "MODELS")
    }
    for language, code in BLOCK.findall(page.read_text()):
        if code.startswith("grpcurl") and not shutil.which("grpcurl"):
            continue
        code = code.replace("127.0.0.1:50051", server.target).replace(
            "http://127.0.0.1:8000", server.url
        )
        assert (
            subprocess.run([*RUNNERS[language], code], cwd=folder.parent, env=env).returncode == 0
        ), code
        wait_for(lambda: server.has_caught_up(folder))


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings
            ]


@pytest.mark.long
def test_from_a_folder_to_answers_in_python(installed, here, fashion):
    write_folder(here / "photos", fashion[:600])
    (here / "shirt.jpg").write_bytes(saved(Image.fromarray(fashion.images[2]), quality=95))
    code = """if True:
        import glob, sartor
        assert "site" in sartor.__file__
        sartor.train("photos/").save("shop.onnx")
        model = sartor.load("shop.onnx")
        assert model.classify("shirt.jpg").label == "Trouser"
        assert len(model.classify_batch(glob.glob("photos/*/*")).to_pandas()) == 600
        assert model.evaluate("photos/").accuracy > 0.6
    """
    subprocess.run([sys.executable, "-c", code], env=installed, check=True)
