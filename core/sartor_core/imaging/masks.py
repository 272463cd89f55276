"""Operations on masks, which hold 1 for the subject and 0 for the ground."""

import cv2
import numpy as np

from sartor_core.arrays import Pixels

Box = tuple[slice, slice]


def border(image: np.ndarray, depth: int = 1) -> np.ndarray:
    """The pixels of the image's outer `depth` rows and columns, in one list."""
    sides = image[:depth], image[-depth:], image[:, :depth], image[:, -depth:]
    return np.concatenate([side.reshape(-1, *image.shape[2:]) for side in sides])


def bounds(mask: Pixels) -> Box:
    left, top, width, height = cv2.boundingRect(mask)
    return slice(top, top + height), slice(left, left + width)


def above(values: np.ndarray, level: float) -> Pixels:
    return np.asarray(values > level).view(np.uint8)


def main_parts(mask: Pixels, share: float) -> Pixels:
    """Drop the pieces whose area is under `share` of the largest one's."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    if count <= 2:
        return mask
    areas = stats[:, cv2.CC_STAT_AREA]
    areas[0] = 0
    return np.asarray(above(areas, share * areas.max()).take(np.asarray(labels, np.int32)))


def filled(mask: Pixels) -> Pixels:
    """The mask with everything that it encloses."""
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.asarray(cv2.drawContours(mask.copy(), outlines, -1, [1], cv2.FILLED), np.uint8)


def grown(mask: Pixels, radius: int) -> Pixels:
    return np.asarray(cv2.dilate(mask, disc(radius)), np.uint8)


def shrunk(mask: Pixels, radius: int) -> Pixels:
    return np.asarray(cv2.erode(mask, disc(radius)), np.uint8)


def disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
