"""Select the uncertain pixels that a stage rescores, and write its scores back.

Neighbours' scores are similar, so a stage may score one checkerboard parity only, at half the cost.
The other pixels follow their four neighbours, and are scored by the next stage.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import bits_between, count_bits, load, store
from funduswatch.retina.vessels.cascade.channels import Stack

_RUN_PX = 64
"""A row's last run may reach past the field, but not past the margin below it."""
_EVERY_BIT, _EVERY_OTHER_BIT = 2**64 - 1, 2**64 // 3
_SET_BITS = (
    np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, stable=True).astype("i4").ravel()
)
"""For each byte, eight places, of which those of its set bits come first."""


class Parity(IntEnum):
    """Checkerboard parity: whether a pixel's row and column add up to an even or an odd number."""

    ALL = 0
    EVEN = 1
    ODD = 2


def uncertain_pixels(
    stack: Stack, score_range: tuple[int, int], parity: Parity = Parity.ALL
) -> NDArray[np.int32]:
    """Return the (N,) flat canvas indices of the field's pixels with a score in a closed range."""
    return _select(stack.score_map, stack.canvas.spans, *score_range, int(parity))


def revise(
    stack: Stack,
    score_range: tuple[int, int],
    parity: Parity,
    pixels: NDArray[np.int32],
    scores: NDArray[np.uint8],
) -> None:
    """Write (N,) `scores` to the (N,) `pixels` that `uncertain_pixels` returned.

    Uncertain pixels of the other parity are updated from their neighbours.
    """
    if parity == Parity.ALL:
        others = pixels[:0]
    else:
        others = uncertain_pixels(stack, score_range, Parity(Parity.EVEN + Parity.ODD - parity))
    _revise(stack.score_map.ravel(), stack.canvas.shape[1], pixels, scores, others)


@kernel
def _select(
    score_map: NDArray[np.uint8], spans: NDArray[np.int64], low: int, high: int, parity: int
) -> NDArray[np.int32]:
    u64 = np.uint64
    data, width = score_map.ravel(), score_map.shape[1]
    pixels = np.empty(score_map.size + 8, np.int32)
    count = u64(0)
    for y in range(len(score_map)):
        first, after = spans[y, 0], spans[y, 1]
        shift = u64((y + first + parity - 1) & 1)
        wanted = u64(_EVERY_OTHER_BIT) << shift if parity else u64(_EVERY_BIT)
        for x in range(first, after, _RUN_PX):
            bits = bits_between(load(data, y * width + x, _RUN_PX), low, high) & wanted
            bits &= u64(_EVERY_BIT) >> u64(max(x + _RUN_PX - after, 0))
            if not bits:
                continue
            for part in range(0, _RUN_PX, 8):  # Without a branch that the scores decide.
                byte = bits >> u64(part) & u64(255)
                store(
                    pixels, count, load(_SET_BITS, 8 * np.int64(byte), 8) + (y * width + x + part)
                )
                count += count_bits(byte)
    return pixels[:count]


@inline
def _around(score_map: NDArray[np.uint8], at: int, width: int) -> int:
    u64 = np.uint64
    sideways = np.int32(score_map[u64(at - 1)]) + np.int32(score_map[u64(at + 1)])
    return int(
        sideways + np.int32(score_map[u64(at - width)]) + np.int32(score_map[u64(at + width)])
    )


@kernel
def _revise(
    score_map: NDArray[np.uint8],
    width: int,
    pixels: NDArray[np.int32],
    scores: NDArray[np.uint8],
    others: NDArray[np.int32],
) -> None:
    """Each of `others` takes its neighbours' new mean, plus 5/8 of its old difference from it."""
    u64 = np.uint64
    leads = np.empty(len(others), np.int16)
    for i in range(len(others)):
        leads[i] = 4 * score_map[u64(others[i])] - _around(score_map, others[i], width)
    for i in range(len(pixels)):
        score_map[u64(pixels[i])] = scores[i]
    for i in range(len(others)):
        level = (8 * _around(score_map, others[i], width) + 5 * leads[i] + 16) >> 5
        score_map[u64(others[i])] = min(max(level, 0), 254)
