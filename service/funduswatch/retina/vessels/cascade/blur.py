"""A Gaussian blur in place, with AVX-512 if the CPU has it, which OpenCV's does not use.

It adds its terms in OpenCV's order, because the released models' masks rest on that rounding.
"""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import HAS_WIDE_REGISTERS, add_scaled, borrow, load, store
from funduswatch.forest.sweep import TILE, empty_tile

_RUN_PX = 128
"""Eight registers, so that no addition waits for the one before it."""


def blur(plane: NDArray[np.float32], sigma_px: float, reach_px: int) -> None:
    """Blur a C-contiguous (H, W) plane with `2 * reach_px + 1` taps. Beyond its edges lie zeros."""
    side = 2 * reach_px + 1
    if HAS_WIDE_REGISTERS:
        _blur(plane, _weights(side, sigma_px))
    else:
        cv2.GaussianBlur(plane, (side, side), sigma_px, dst=plane, borderType=cv2.BORDER_CONSTANT)


@cache
def _weights(side: int, sigma_px: float) -> NDArray[np.float32]:
    return np.asarray(cv2.getGaussianKernel(side, sigma_px, cv2.CV_32F), np.float32).ravel()


@kernel
def _blur(plane: NDArray[np.float32], weights: NDArray[np.float32]) -> None:
    """Blur each row into a ring of recent rows, and blur down the ring back into the plane."""
    plane = borrow(plane)
    (height, width), taps, reach = plane.shape, len(weights), len(weights) // 2
    stride = width + -width % _RUN_PX
    line, out = _zeros(stride + taps), _zeros(stride)
    recent, rows = _zeros(taps * stride), np.empty(taps, np.int64)
    inner = line[reach:]
    for newest in range(height + reach):
        for tap in range(taps):
            rows[tap] = (newest + 1 + tap) % taps * stride
        if newest < height:
            _copy(plane[newest], inner, width)
        else:
            line[:] = 0
        for x in range(0, width, _RUN_PX):
            if reach == 2:
                total = (load(line, x + 1, _RUN_PX) + load(line, x + 3, _RUN_PX)) * weights[1]
                total = add_scaled(total, load(line, x + 2, _RUN_PX), weights[2])
                ends = load(line, x, _RUN_PX) + load(line, x + 4, _RUN_PX)
                total = add_scaled(total, ends, weights[0])
            else:
                total = load(line, x, _RUN_PX) * weights[0]
                for tap in range(1, taps):
                    total = add_scaled(total, load(line, x + tap, _RUN_PX), weights[np.uint64(tap)])
            store(recent, rows[-1] + x, total)
        if newest < reach:
            continue
        for x in range(0, width, _RUN_PX):
            total = load(recent, rows[reach] + x, _RUN_PX) * weights[reach]
            for step in range(1, reach + 1):
                above, below = np.uint64(reach - step), np.uint64(reach + step)
                pair = load(recent, rows[above] + x, _RUN_PX) + load(
                    recent, rows[below] + x, _RUN_PX
                )
                total = add_scaled(total, pair, weights[below])
            store(out, x, total)
        _copy(out, plane[newest - reach], width)


@kernel
def _copy(source: NDArray[np.float32], target: NDArray[np.float32], count: int) -> None:
    """Numba's own assignment of slices does not use vectors."""
    for i in range(count):
        target[i] = source[i]


@kernel
def _zeros(count: int) -> NDArray[np.float32]:
    """Aligned to a cache line."""
    return empty_tile(4 * count // TILE + 1)[: 4 * count].view(np.float32)
