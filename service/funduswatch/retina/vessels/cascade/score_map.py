"""The score map, a stage's output as one byte a pixel, and the features made from it.

A score runs from 0 to 254 and rises with the log-odds of vessel. 127 is a probability of 0.5.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.retina.vessels.cascade.channels import Channel, Stack
from funduswatch.retina.vessels.cascade.contrast import Plane

_SOFTNESS = 8.0
_SURE = 4080
"""A probability of 1 while it is blurred, so that sixteen of them add up within 16 bits."""


def score_of(probability: float) -> int:
    """Return the score, 0..254, for a probability strictly between 0 and 1."""
    return int(_score.py_func(np.float32(np.log(probability / (1 - probability)))))  # type: ignore[attr-defined]


def _probabilities() -> NDArray[np.uint8]:
    bent = np.clip(np.arange(256) / 127 - 1, -0.9999, 0.9999)
    log_odds = np.clip(bent * np.sqrt(_SOFTNESS / (1 - bent * bent)), -30, 30)
    return np.asarray(np.rint(255 / (1 + np.exp(-log_odds))), np.uint8)


_PROBABILITIES = _probabilities()


def to_probability(score_map: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Convert (H, W) scores to (H, W) probabilities, 0..255."""
    return np.asarray(cv2.LUT(score_map, _PROBABILITIES))


def blur_score_map(stack: Stack, levels: int) -> None:
    """Recompute the stack's first `levels` context planes from its score map, in place."""
    _blur_levels(stack.score_map, stack.planes[Channel.CONTEXT :][:levels])


def score_orientation(stack: Stack) -> NDArray[np.float32]:
    """Return (2, H/2, W/2) vectors like `Stack.orientation`, for the vessels found so far.

    It reads the first context plane, so call `blur_score_map` first.
    """
    tensor = _gradient_tensor(stack.planes[Channel.CONTEXT])
    for component in tensor:
        cv2.GaussianBlur(component, (5, 5), 1, dst=component)
    return tensor


@inline
def _score(log_odds: np.float32) -> np.uint8:
    """A byte that keeps small probabilities apart, and needs no exponential."""
    f32 = np.float32
    return np.uint8(
        f32(127.5) + f32(127) * log_odds / np.sqrt(log_odds * log_odds + f32(_SOFTNESS))
    )


@kernel
def to_scores(log_odds: NDArray[np.float32], scores: NDArray[np.uint8]) -> None:
    """Write the score of each of (N,) log-odds into `scores`, as far as both arrays reach."""
    for i in range(min(len(log_odds), len(scores))):
        scores[i] = _score(log_odds[i])


@kernel
def _blur_levels(score_map: Plane, out: Plane) -> None:
    """Blur by [1 2 1] again and again, with its taps twice as far apart each time.

    Rows pass through all levels together, each level some rows behind the last, so that only a
    ring of recent rows is held. The square root gives faint vessels most of a byte's range.
    """
    u16, f32 = np.uint16, np.float32
    height, width = score_map.shape
    ring, pad = 2 ** (len(out) + 1), 2 ** len(out)
    recent = np.zeros((len(out) + 1, ring, width), np.uint16)
    column_sums = np.zeros(width + 2 * pad, np.uint16)
    for newest in range(height + pad):
        source, row = score_map[min(newest, height - 1)], recent[0, newest % ring]
        for x in range(width):
            # This cubic is within about 0.01 of the score's probability, and faster than a table.
            share = f32(source[x]) * f32(1 / 254)
            row[x] = u16(share * share * (f32(3 * _SURE) - f32(2 * _SURE) * share))
        for level in range(len(out)):
            step = 2**level
            y = newest - (2 * step - 1)
            if not 0 <= y < height:
                continue
            rows, sums = recent[level], column_sums[pad:]
            above, row, below = rows[(y - step) % ring], rows[y % ring], rows[(y + step) % ring]
            for x in range(width):
                sums[x] = above[x] + row[x] + row[x] + below[x]
            left, right = column_sums[pad - step :], column_sums[pad + step :]
            blurred, levels = recent[level + 1, y % ring], out[level, y]
            for x in range(width):
                blurred[x] = u16(left[x] + sums[x] + sums[x] + right[x]) >> u16(4)
            for x in range(width):
                levels[x] = np.uint8(np.sqrt(f32(blurred[x]) * f32(254**2 / _SURE)))


@kernel
def _gradient_tensor(plane: Plane) -> NDArray[np.float32]:
    """The gradient at twice its angle, summed over blocks of 2 x 2 pixels."""
    f32 = np.float32
    height, width = plane.shape
    tensor = np.zeros((2, height // 2, width // 2), np.float32)
    cosine, sine = np.zeros(width, np.float32), np.zeros(width, np.float32)
    for block in range(1, height // 2 - 1):
        above, upper = plane[2 * block - 1], plane[2 * block]
        lower, below = plane[2 * block + 1], plane[2 * block + 2]
        for x in range(width - 2):
            dx, dy = f32(upper[x + 2]) - f32(upper[x]), f32(lower[x + 1]) - f32(above[x + 1])
            ex, ey = f32(lower[x + 2]) - f32(lower[x]), f32(below[x + 1]) - f32(upper[x + 1])
            cosine[x + 1] = dx * dx - dy * dy + ex * ex - ey * ey
            sine[x + 1] = f32(2) * (dx * dy + ex * ey)
        for total, line in ((tensor[0, block], cosine), (tensor[1, block], sine)):
            for x in range(width // 2):
                total[x] = line[2 * x] + line[2 * x + 1]
    return tensor
