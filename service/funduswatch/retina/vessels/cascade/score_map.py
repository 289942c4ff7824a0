"""The score map, a stage's output as one byte a pixel, and the features made from it.

A score runs from 0 to 254 and rises with the log-odds of vessel. 127 is a probability of 0.5.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import convert, load, root, store
from funduswatch.retina.vessels.cascade.blur import blur
from funduswatch.retina.vessels.cascade.channels import Channel, Stack
from funduswatch.retina.vessels.cascade.contrast import Plane

_SOFTNESS = 8.0
_RUN_PX = 32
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
        blur(component, 1, reach_px=2)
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
    height, width = score_map.shape
    ring, pad = 2 ** (len(out) + 1), 2 ** len(out)
    stride = width + -width % _RUN_PX
    recent = np.zeros((len(out) + 1) * ring * stride, np.uint16)
    sums = np.zeros(stride + 2 * _RUN_PX, np.uint16)
    scores, planes, last = score_map.ravel(), out.ravel(), width - _RUN_PX
    for newest in range(height + pad):
        source, row = min(newest, height - 1) * width, (newest & ring - 1) * stride
        for run in range(0, width, _RUN_PX):
            x = min(run, last)
            # This cubic is within about 0.01 of the score's probability, and faster than a table.
            share = convert(load(scores, source + x, _RUN_PX), np.float32) * (1 / 254)
            store(
                recent, row + x, convert(share * share * (3 * _SURE - 2 * _SURE * share), np.uint16)
            )
        for level in range(len(out)):
            step = 1 << level
            y = newest - (2 * step - 1)
            if not 0 <= y < height:
                continue
            above = (level * ring + (y - step & ring - 1)) * stride
            row = (level * ring + (y & ring - 1)) * stride
            below = (level * ring + (y + step & ring - 1)) * stride
            for x in range(0, width, _RUN_PX):
                store(sums, _RUN_PX + x, _one_two_one(recent, above + x, row + x, below + x))
            for run in range(0, width, _RUN_PX):
                x = min(run, last)
                at = _RUN_PX + x
                blurred = _one_two_one(sums, at - step, at, at + step) >> 4
                store(recent, row + ring * stride + x, blurred)
                levels = root(convert(blurred, np.float32) * (254**2 / _SURE))
                store(planes, (level * height + y) * width + x, convert(levels, np.uint8))


@inline
def _one_two_one(values: Plane, before: int, middle: int, after: int) -> Any:
    ends = load(values, before, _RUN_PX) + load(values, after, _RUN_PX)
    return ends + 2 * load(values, middle, _RUN_PX)


@kernel
def _gradient_tensor(plane: Plane) -> NDArray[np.float32]:
    """The gradient at twice its angle, summed over blocks of 2 x 2 pixels."""
    height, width = plane.shape
    tensor = np.zeros((2, height // 2, width // 2), np.float32)
    cosine, sine = np.zeros(width, np.float32), np.zeros(width, np.float32)
    levels = plane.ravel()
    for block in range(1, height // 2 - 1):
        for run in range(1, width - 1, _RUN_PX):
            x = min(run, width - 1 - _RUN_PX)
            upper, lower = 2 * block * width + x, (2 * block + 1) * width + x
            dx, dy = _rise(levels, upper, 1), _rise(levels, upper, width)
            ex, ey = _rise(levels, lower, 1), _rise(levels, lower, width)
            store(cosine, x, dx * dx - dy * dy + ex * ex - ey * ey)
            store(sine, x, 2 * (dx * dy + ex * ey))
        for total, line in ((tensor[0, block], cosine), (tensor[1, block], sine)):
            for x in range(width // 2):
                total[x] = line[2 * x] + line[2 * x + 1]
    return tensor


@inline
def _rise(levels: Plane, at: int, step: int) -> Any:
    before, after = load(levels, at - step, _RUN_PX), load(levels, at + step, _RUN_PX)
    return convert(after, np.float32) - convert(before, np.float32)
