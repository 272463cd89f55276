"""Erases what was printed on the paper: ruled lines, grids, frames and lines to write on."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from sartor_core.arrays import Pixels
from sartor_core.imaging import masks

_THICKEST = 1 / 24  # of the picture's shorter side
_MOST_TILT = math.radians(10)
_FAINTEST = 0.08  # of the strongest contrast
_MOST_RULED = 0.2  # of the picture; more is a texture
_MOST_LINES = 5000  # each rule is found many times over
_SPECK = 0.02  # of the largest piece's area
_GRAIN = 10  # levels


def without_ruling(grey: Pixels) -> Pixels | None:
    """The picture with its ruling painted over, if it has one and a subject besides."""
    paper = int(np.median(grey[::3, ::3]))
    dark_ink = paper - int(grey.min()) > int(grey.max()) - paper
    ink = 255 - grey if dark_ink else grey
    level = 255 - paper if dark_ink else paper
    faintest = max(_GRAIN, round(_FAINTEST * (int(ink.max()) - level)))
    thickest = max(1, round(_THICKEST * min(grey.shape)))

    cleaned = ink
    for erase in (_erase_rules, _erase_frame, _erase_strays):
        attempt = erase(cleaned, level, faintest, thickest)
        if attempt is not None and _has_free_subject(attempt, level, faintest):
            cleaned = attempt
    if cleaned is ink:
        return None
    return 255 - cleaned if dark_ink else cleaned


def _has_free_subject(ink: Pixels, level: int, faintest: int) -> bool:
    """In a tight crop, the bar of a 7 runs from edge to edge too, but so does the rest of it."""
    rest = masks.above(ink, level + max(2 * faintest, (int(ink.max()) - level) // 2))
    rest = masks.main_parts(rest, 0.5)
    span = max(rest[masks.bounds(rest)].shape)
    return span >= max(6, min(ink.shape) / 30) and not masks.border(rest).any()


def _erase_rules(ink: Pixels, level: int, faintest: int, thickest: int) -> Pixels | None:
    """Thin lines from one side of the picture to the other, across and then down."""
    across = _erase_across(ink, level, faintest, thickest)
    down = _erase_across((ink if across is None else across).T.copy(), level, faintest, thickest)
    return across if down is None else down.T.copy()


def _erase_across(ink: Pixels, level: int, faintest: int, thickest: int) -> Pixels | None:
    height, width = ink.shape
    thin = masks.above(ink - _opened(ink, level, 2 * thickest + 1), faintest)
    if np.count_nonzero(thin.any(axis=0)) < 0.75 * width or thin.mean() > _MOST_RULED:
        return None
    tilts = {"min_theta": math.pi / 2 - _MOST_TILT, "max_theta": math.pi / 2 + _MOST_TILT}
    lines = cv2.HoughLines(masks.grown(thin, 1), 1, 1 / width, int(0.75 * width), **tilts)  # type: ignore[call-overload]
    if lines is None or not len(lines):
        return None
    centres = np.zeros((height, width), np.uint8)
    for distance, angle in lines.reshape(len(lines), -1)[:_MOST_LINES, :2]:
        left, right = ((distance - x * math.cos(angle)) / math.sin(angle) for x in (0, width))
        cv2.line(centres, (0, round(left)), (width, round(right)), [1])
    # Most of a rule is bare, so the usual depth of ink along it is its own.
    depths = cv2.boxFilter(thin, cv2.CV_16U, (1, 2 * thickest + 1), normalize=False)
    thickness = int(np.median(depths[centres > 0]))
    band, end = masks.grown(centres, thickness + 1), max(1, width // 16)
    along = (thin & band).max(axis=0)
    if not (0 < thickness <= thickest + 1 and along[:end].any() and along[-end:].any()):
        return None
    return np.where(band, _opened(ink, level, 2 * (thickness // 2) + 3), ink)


def _opened(ink: Pixels, level: int, rows: int) -> Pixels:
    """Without whatever is fewer than `rows` deep. A stroke that crosses a rule is deeper."""
    kernel = np.ones((rows, 1), np.uint8)
    eroded = cv2.erode(ink, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=[level])
    return np.asarray(cv2.dilate(eroded, kernel), np.uint8)


def _erase_frame(ink: Pixels, level: int, faintest: int, thickest: int) -> Pixels | None:
    """A thin rectangle round everything else. A side may be missing, as on many forms."""
    mask = masks.above(ink, level + faintest)
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return None
    drawn = max(outlines, key=lambda line: cv2.contourArea(cv2.convexHull(line)))
    outline = cv2.convexHull(drawn)
    is_open = cv2.contourArea(drawn) < 0.93 * cv2.contourArea(outline)
    _, sides, _ = cv2.minAreaRect(outline)
    if min(sides) < 12 or cv2.contourArea(outline) < 0.93 * math.prod(sides):
        return None
    box = np.asarray(
        cv2.drawContours(np.zeros_like(mask), [outline], -1, [1], cv2.FILLED), np.uint8
    )
    depth = cv2.distanceTransform(np.pad(box, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    for thickness in range(1, thickest + 3):
        ring = (thickness < depth) & (depth <= thickness + 1)
        if ring.any() and mask[ring].mean() < 0.2:
            inside = depth > thickness + 1
            subject = mask * inside
            if is_open and inside[tuple(np.asarray(drawn, int).reshape(-1, 2).T[::-1])].any():
                return None  # such as an N or a Z
            # What fills the box from side to side belongs to it, as the bar of a square 8 does.
            spans = np.divide(subject[masks.bounds(subject)].shape, box[masks.bounds(box)].shape)
            fits = spans.max() >= 0.15 and not (spans.min() < 0.2 and spans.max() > 0.7)
            upright_stroke = spans[0] > 0.7 and not subject[depth <= thickness + 3].any()
            return np.where(inside, ink, np.uint8(level)) if fits or upright_stroke else None
    return None


def _erase_strays(ink: Pixels, level: int, faintest: int, thickest: int) -> Pixels | None:
    """Separate straight lines: a rule's end, a line to write on, or the two sides of a cell."""
    mask = masks.above(ink, level + faintest)
    if len(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]) < 2:
        return None
    mask = masks.main_parts(mask, _SPECK)
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(mask)
    if count < 3:
        return None
    left, top, width, height, area = stats[1:].T
    length, breadth = np.maximum(width, height), np.minimum(width, height)
    is_line = (breadth <= length * math.tan(_MOST_TILT) + 2) & (area <= length * (thickest + 1))
    is_cut = (left * top == 0) | (left + width == ink.shape[1]) | (top + height == ink.shape[0])
    is_side = is_line & (height > width) & ((left == left.min()) | (left == left.max()))
    is_level = is_line & (width > height)
    candidates = is_line & is_cut | is_level | is_side & (is_side.sum() == 2)

    def pixels_of(chosen: NDArray[np.bool_]) -> Pixels:
        return np.append(False, chosen).view(np.uint8).take(np.asarray(pieces, np.int32))

    rest = pixels_of(~candidates)
    strays = candidates & (is_cut | (length > 1.2 * max(rest[masks.bounds(rest)].shape)))
    if not (rest.any() and strays.any()):
        return None
    return np.where(masks.grown(pixels_of(strays), 2) > rest, np.uint8(level), ink)
