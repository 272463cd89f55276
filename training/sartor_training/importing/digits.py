"""Finds out whether a model reads digits as MNIST frames them, by showing it some."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sartor_core.card import Card
from sartor_core.runtime import Session

MNIST_FILL = 0.71  # its digits span 20 of 28 pixels
_ENOUGH = 0.35  # of them; printed digits are not handwriting, and a weak model gets about half


def reads_digits(card: Card, graph: bytes) -> bool:
    if len(card.labels) < 5 or not set(card.labels) <= set("0123456789"):
        return False
    card = replace(card, form=replace(card.form, fill=MNIST_FILL))
    files = [_drawn(label, tilt) for tilt in (0, -10, -20) for label in card.labels]
    answers = Session(graph).run(np.stack([card.pixels_of(file) for file in files]))
    return bool(np.mean(answers.argmax(axis=1).reshape(3, -1) == range(len(card.labels))) > _ENOUGH)


def _drawn(digit: str, tilt: int) -> bytes:
    image = Image.new("L", (160, 160))
    ImageDraw.Draw(image).text((80, 80), digit, 255, ImageFont.load_default(100), anchor="mm")
    image.rotate(tilt, Image.Resampling.BICUBIC).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
