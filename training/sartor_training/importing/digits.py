"""Finds out whether a model reads digits as MNIST frames them, by showing it some."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sartor_core.imaging.formats import as_file
from sartor_core.inference.runner import Runner
from sartor_core.inference.session import Session
from sartor_core.model.card import Card

MNIST_FILL = 0.71  # its digits span 20 of 28 pixels
_ENOUGH = 0.35  # of them; printed digits are not handwriting, and a weak model gets about half


def reads_digits(card: Card, graph: bytes) -> bool:
    if len(card.labels) < 5 or not set(card.labels) <= set("0123456789"):
        return False
    card = replace(card, preprocessing=replace(card.preprocessing, fill=MNIST_FILL))
    files = [_drawn(label, tilt) for tilt in (0, -10, -20) for label in card.labels]
    label_ids = Runner(Session(graph), card).run_files(files).label_ids
    return bool(np.mean(label_ids.reshape(3, -1) == range(len(card.labels))) > _ENOUGH)


def _drawn(digit: str, tilt: int) -> bytes:
    image = Image.new("L", (160, 160))
    ImageDraw.Draw(image).text((80, 80), digit, 255, ImageFont.load_default(100), anchor="mm")
    return as_file(image.rotate(tilt, Image.Resampling.BICUBIC))
