"""Find the pixels that a stage should look at again, and write its answers back.

Neighbours' answers are much alike, so a stage may score only one colour of a chessboard, at half
the cost. The other colour follows its four neighbours, and is scored by the next stage.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import bits_between, load, lowest_bit
from funduswatch.vessels.cascade.channels import Stack

_RUN_PX = 64
"""A row's last run may reach past the field, but not past the margin below it."""
_EVERY_BIT, _EVERY_OTHER_BIT = 2**64 - 1, 2**64 // 3


class Squares(IntEnum):
    """A part of the chessboard, by whether a pixel's row and column add up to an odd number."""

    ALL = 0
    EVEN = 1
    ODD = 2


def doubtful_pixels(
    stack: Stack, doubt: tuple[int, int], squares: Squares = Squares.ALL
) -> NDArray[np.int32]:
    """The flat indices of the field's pixels whose belief lies in a closed range."""
    return _select(stack.belief, stack.canvas.spans, *doubt, int(squares))


def revise(
    stack: Stack,
    doubt: tuple[int, int],
    squares: Squares,
    pixels: NDArray[np.int32],
    beliefs: NDArray[np.uint8],
) -> None:
    """Give `doubtful_pixels` their new beliefs, and carry the change to the rest in doubt."""
    if squares == Squares.ALL:
        others = pixels[:0]
    else:
        others = doubtful_pixels(stack, doubt, Squares(Squares.EVEN + Squares.ODD - squares))
    _revise(stack.belief.ravel(), stack.canvas.shape[1], pixels, beliefs, others)


@kernel
def _select(
    belief: NDArray[np.uint8], spans: NDArray[np.int64], low: int, high: int, squares: int
) -> NDArray[np.int32]:
    u64 = np.uint64
    data, width = belief.ravel(), belief.shape[1]
    pixels = np.empty(belief.size, np.int32)
    count = u64(0)
    for y in range(len(belief)):
        first, after = spans[y, 0], spans[y, 1]
        parity = u64((y + first + squares - 1) & 1)
        wanted = u64(_EVERY_OTHER_BIT) << parity if squares else u64(_EVERY_BIT)
        for x in range(first, after, _RUN_PX):
            bits = bits_between(load(data, y * width + x, _RUN_PX), low, high) & wanted
            bits &= u64(_EVERY_BIT) >> u64(max(x + _RUN_PX - after, 0))
            while bits:
                pixels[count] = y * width + x + lowest_bit(bits)
                count += u64(1)
                bits &= bits - u64(1)
    return pixels[:count]


@inline
def _around(belief: NDArray[np.uint8], at: int, width: int) -> int:
    u64 = np.uint64
    sideways = np.int32(belief[u64(at - 1)]) + np.int32(belief[u64(at + 1)])
    return int(sideways + np.int32(belief[u64(at - width)]) + np.int32(belief[u64(at + width)]))


@kernel
def _revise(
    belief: NDArray[np.uint8],
    width: int,
    pixels: NDArray[np.int32],
    beliefs: NDArray[np.uint8],
    others: NDArray[np.int32],
) -> None:
    """Each of `others` takes its neighbours' new mean, and 5/8 of its old lead over them."""
    u64 = np.uint64
    leads = np.empty(len(others), np.int16)
    for i in range(len(others)):
        leads[i] = 4 * belief[u64(others[i])] - _around(belief, others[i], width)
    for i in range(len(pixels)):
        belief[u64(pixels[i])] = beliefs[i]
    for i in range(len(others)):
        level = (8 * _around(belief, others[i], width) + 5 * leads[i] + 16) >> 5
        belief[u64(others[i])] = min(max(level, 0), 254)
