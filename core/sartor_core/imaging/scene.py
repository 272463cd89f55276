"""Separates a garment from the floor, bed or wall behind it.

A first guess marks what is cut off from the border by a change of colour. GrabCut then learns
the colours of both sides, and moves the outline to the edges between them.
"""

import cv2
import numpy as np

from sartor_core.arrays import Floats, Pixels
from sartor_core.imaging import masks

_SIDE = 96  # GrabCut's time grows with the area, and a finer outline classified no better
_ROUNDS = 2
_LEAST_BARRIER, _WALL_SHADING = 8, 64
# Shadows change lightness but hardly colour, so colour counts for more.
_LAB_WEIGHTS = np.array([[0.7, 0, 0, 0], [0, 2, 0, -128], [0, 0, 2, -128]])


def silhouette(rgb: Pixels) -> Pixels:
    """The subject's mask, at the image's size. It is empty if nothing stands out."""
    height, width = rgb.shape[:2]
    size = [max(16, round(side * _SIDE / max(height, width))) for side in (width, height)]
    small = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    lab = np.asarray(cv2.transform(cv2.cvtColor(small, cv2.COLOR_RGB2Lab), _LAB_WEIGHTS), np.uint8)

    barrier = _barrier(np.asarray(cv2.medianBlur(lab, 3), np.uint8))
    if barrier.max() < _LEAST_BARRIER:
        # With no outline anywhere, it is an empty wall or a pattern that fills the frame.
        patterned = np.ptp(lab, axis=(0, 1)).max() > _WALL_SHADING
        return np.full((height, width), patterned, np.uint8)
    mask = _refined(lab, _guess(barrier))
    mask = masks.grown(masks.shrunk(mask, 1), 1)  # cuts off hangers and floor joints
    mask = masks.filled(masks.main_parts(mask, 0.3))
    return masks.above(cv2.resize(mask * 255, (width, height)), 127)


def _guess(barrier: Floats) -> Pixels:
    y, x = _coordinates(barrier)
    # People aim at the subject, so the middle has a head start.
    score = (np.sqrt(barrier / barrier.max()) + 0.3) * np.exp(-(x * x + y * y) / 2)
    levels = (score * (255 / score.max())).astype(np.uint8)
    return masks.above(levels, cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[0])


def _barrier(lab: Pixels) -> Floats:
    """How far each pixel stands above or below anything that it can reach the border through.

    This is morphological reconstruction: the border's values spread inwards, never rising above
    the image. A gradual shadow lets them pass, and a garment's edge does not.
    """
    total = np.zeros(lab.shape, np.float32)
    for relief in (lab, 255 - lab):
        reached: np.ndarray = relief.copy()
        reached[1:-1, 1:-1] = 0
        for _ in range(_SIDE):
            reached = cv2.min(cv2.dilate(reached, np.ones((3, 3), np.uint8)), relief)
        total += relief - reached
    return np.asarray(total.sum(axis=2))


def _refined(lab: Pixels, guess: Pixels) -> Pixels:
    y, x = _coordinates(lab)
    labels = np.where(guess, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
    chest = (abs(x) < 0.15) & (abs(y + 0.2) < 0.15)  # above the middle, where trouser legs part
    labels[chest & (guess > 0)] = cv2.GC_FGD
    labels[[0, -1]] = labels[:, [0, -1]] = cv2.GC_BGD
    if np.count_nonzero(labels & 1) < 16:  # too few to learn colours from
        return guess
    cv2.setRNGSeed(1)  # for GrabCut's k-means; each thread has a generator of its own
    models = np.zeros((1, 65)), np.zeros((1, 65))
    cv2.grabCut(lab, labels, (0, 0, 0, 0), *models, _ROUNDS, cv2.GC_INIT_WITH_MASK)
    cut = (labels & 1).astype(np.uint8)
    # Where the garment has the ground's colours, the cut keeps little more than its print.
    return cut if cut.sum() > guess.sum() / 2 else guess


def _coordinates(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's y and x, from −1 to 1."""
    return np.linspace(-1, 1, image.shape[0])[:, None], np.linspace(-1, 1, image.shape[1])
