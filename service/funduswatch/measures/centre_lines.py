"""Smooth a skeleton's paths, and measure the vessel's width across them.

Counting a skeleton's steps makes a straight line at 22.5 degrees 8% too long, which is as much as
a real retina's tortuosity. So everything is measured along a smoothed line.
"""

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.measures.skeleton import Indices, Plane

Floats = NDArray[np.float64]

# A cut this much wider than its narrowest neighbour runs along a branch, not across the vessel.
_STRAY_WIDTH = 1.6
_WIDTH_WINDOW = 4


@kernel
def smooth_paths(points: Floats, starts: Indices, weights: Floats) -> Floats:
    """Filter each path with symmetric `weights`, mirrored through its ends so that those stay."""
    smoothed = np.zeros_like(points)
    reach = len(weights) // 2
    for path in range(len(starts) - 1):
        first, last = starts[path], starts[path + 1] - 1
        for index in range(first, last + 1):
            span = min(reach, last - first)
            total = x = y = 0.0
            for offset in range(-span, span + 1):
                weight, at = weights[reach + offset], index + offset
                pivot = min(max(at, first), last)
                total += weight
                x += weight * (2 * points[pivot, 0] - points[2 * pivot - at, 0])
                y += weight * (2 * points[pivot, 1] - points[2 * pivot - at, 1])
            smoothed[index, 0], smoothed[index, 1] = x / total, y / total
    return smoothed


@inline
def _sample(mask: Plane, x: float, y: float) -> float:
    """Bilinear; zero outside the plane."""
    if not (0 <= x < mask.shape[1] - 1 and 0 <= y < mask.shape[0] - 1):
        return 0.0
    column, row = int(x), int(y)
    right, down = x - column, y - row
    above = mask[row, column] * (1 - right) + mask[row, column + 1] * right
    below = mask[row + 1, column] * (1 - right) + mask[row + 1, column + 1] * right
    return float(above * (1 - down) + below * down)


@inline
def _to_edge(mask: Plane, x: float, y: float, step_x: float, step_y: float, limit: int) -> float:
    """How many steps lead from a point inside to where the mask falls through one half."""
    inside = _sample(mask, x, y)
    for steps in range(1, limit):
        level = _sample(mask, x + steps * step_x, y + steps * step_y)
        if level < 0.5:
            return steps - (0.5 - level) / (inside - level)
        inside = level
    return np.nan


@kernel
def cut_widths(mask: Plane, points: Floats, starts: Indices, limit_px: int) -> Floats:
    """The width of a 0/1 mask at right angles to the path at each point, or NaN."""
    widths = np.full(len(points), np.nan)
    for path in range(len(starts) - 1):
        for index in range(starts[path] + 2, starts[path + 1] - 2):
            x, y = points[index, 0], points[index, 1]
            across_x = points[index + 2, 1] - points[index - 2, 1]
            across_y = points[index - 2, 0] - points[index + 2, 0]
            length = np.sqrt(across_x**2 + across_y**2)
            if length == 0 or _sample(mask, x, y) < 0.5:
                continue
            across_x, across_y = across_x / length, across_y / length
            widths[index] = _to_edge(mask, x, y, across_x, across_y, limit_px) + _to_edge(
                mask, x, y, -across_x, -across_y, limit_px
            )
    return widths


@kernel
def steady_widths(widths: Floats, starts: Indices) -> Floats:
    """Average along each path, which takes out the pixel grid's steps, and drop stray cuts."""
    steadied = np.full(len(widths), np.nan)
    for path in range(len(starts) - 1):
        first, end = starts[path], starts[path + 1]
        for index in range(first, end):
            low, high = max(first, index - _WIDTH_WINDOW), min(end, index + _WIDTH_WINDOW + 1)
            narrowest = np.inf
            for width in widths[low:high]:
                if width < narrowest:
                    narrowest = width
            total = count = 0.0
            for width in widths[low:high]:
                if width <= _STRAY_WIDTH * narrowest + 1.5:
                    total += width
                    count += 1
            if widths[index] <= _STRAY_WIDTH * narrowest + 1.5:
                steadied[index] = total / count
    return steadied
