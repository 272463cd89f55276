"""Runs `sartor label` on coloured shapes, and answers for the person."""

import csv
import json
import re
import signal
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager

from sartor_core.datasets import Hints
from sartor_core.datasets.finding import confirmed
from sartor_labelling import web
from sartor_labelling.folder import open_folder
from sartor_labelling.photos import Photos
from sartor_labelling.session import Session
from sartor_training.pretrained import backbones
from tests.harness import SARTOR, wait_for
from tests.shapes import COLOURS, picture

BACKBONE = ["--backbone", backbones.SMALL]


def write_heap(folder, count, first=0, by_class=False):
    """Returns each photo's true label by its path."""
    truth = {}
    for at in range(first, first + count):
        colour = list(COLOURS)[at % 3]
        truth[name := f"{colour}/" * by_class + f"IMG_{at}.jpg"] = colour
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(at, colour=COLOURS[colour]).save(folder / name)
    return truth


def saved_labels(folder):
    with (folder / "labels.csv").open(encoding="utf-8", newline="") as file:
        return {row["path"]: row["label"] for row in csv.DictReader(file)}


class Page:
    """What the page's script does."""

    def __init__(self, url):
        self.url = url
        wait_for(lambda: self.refresh()["prepared"], 180)

    def http(self, path, body=None, headers=None):
        request = urllib.request.Request(self.url + path, body, headers or {})
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def refresh(self):
        self.view = json.loads(self.http("state")[1])
        return self.view

    def act(self, action, status=200, **arguments):
        body = json.dumps({"revision": self.view["revision"], **arguments}).encode()
        code, answer = self.http(action, body)
        assert code == status, answer
        self.view = json.loads(answer) if code == 200 else self.view
        return json.loads(answer)

    @property
    def shown(self):
        return [tile["path"] for tile in self.view["tiles"]]

    def answer(self, truth, grids=1):
        for _ in range(grids):
            if self.shown:
                self.act("confirm", labels=[truth[path] for path in self.shown])


@contextmanager
def labelling(folder, classes=(), out=None, **hints):
    """In this process, which has torch already."""
    opened = open_folder(
        folder, out or confirmed.path_in(folder), Hints(**hints), list(classes), []
    )
    session = Session(opened, Photos(opened.files, None), backbones.find(backbones.SMALL))
    session.prepare()
    with web.Server(session, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Page(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


@contextmanager
def label_command(*arguments, ends_by=signal.SIGTERM):
    command = [*SARTOR, "label", *map(str, arguments), "--port", "0", *BACKBONE]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            urls = (re.search(r"http://\S+", line) for line in process.stderr)
            yield Page(next(filter(None, urls))[0])
        finally:
            process.send_signal(ends_by)
            last_words = process.stderr.read()
    assert ends_by == signal.SIGKILL or (process.returncode, "Next:" in last_words) == (0, True)
