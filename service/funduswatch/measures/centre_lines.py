"""Smooth a skeleton's paths, and measure the vessel's width across them.

Counting a skeleton's steps makes a straight line at 22.5 degrees 8% too long, which is as much as
a real retina's tortuosity. So everything is measured along a smoothed line.
"""

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.measures.skeleton import Indices, Plane

Floats = NDArray[np.float64]

# A cut this much wider than its path's mean runs along a branch, not across the vessel.
_STRAY_WIDTH = 1.6
_WIDTH_WINDOW = 10
_MIN_REDRAWN_POINTS = 4


@kernel
def smooth_paths(points: Floats, starts: Indices, weights: Floats) -> Floats:
    """Filter each path with symmetric `weights`, mirrored through its ends so that those stay."""
    smoothed = np.zeros_like(points)
    reach, whole = len(weights) // 2, weights.sum()
    for path in range(len(starts) - 1):
        first, last = starts[path], starts[path + 1] - 1
        for index in range(first, last + 1):
            total = x = y = 0.0
            if first + reach <= index <= last - reach:
                for tap in range(np.uint64(len(weights))):
                    x += weights[tap] * points[np.uint64(index - reach) + tap, 0]
                    y += weights[tap] * points[np.uint64(index - reach) + tap, 1]
                smoothed[index, 0], smoothed[index, 1] = x / whole, y / whole
                continue
            span = min(reach, last - first)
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
    return bilinear(mask, x, y)


@inline
def bilinear(plane: Plane, x: float, y: float) -> float:
    """Within the plane. Indices are unsigned, as Numba tests a signed one for being negative."""
    left, top = np.uint32(x), np.uint32(y)
    right, bottom = left + np.uint32(1), top + np.uint32(1)
    across, down = x - left, y - top
    above = plane[top, left] * (1 - across) + plane[top, right] * across
    below = plane[bottom, left] * (1 - across) + plane[bottom, right] * across
    return float(above + (below - above) * down)


@inline
def to_edge(mask: Plane, x: float, y: float, step_x: float, step_y: float, limit: int) -> float:
    """The distance from a point inside to the edge, as the area under the mask along the ray.

    Unlike the place where the mask falls through one half, that is unbiased on a stepped edge.
    """
    before = _sample(mask, x, y)
    area = before / 2
    for steps in range(1, limit):
        level = _sample(mask, x + steps * step_x, y + steps * step_y)
        if level == 0 or before < min(level, 0.5):
            return area
        area, before = area + level, level
    return np.nan


@kernel
def redraw_ends(
    mask: Plane, points: Floats, starts: Indices, is_free: NDArray[np.bool_], limit_px: int
) -> None:
    """Redraw each free end along the middle of the vessel, to half a width from the vessel's tip.

    Thinning bends an end towards a corner, or eats some of it, depending on its direction.
    """
    for path in range(len(starts) - 1):
        count = starts[path + 1] - starts[path]
        for side in range(2):
            if not is_free[path, side] or count < 3 * _MIN_REDRAWN_POINTS:
                continue
            inward, end = 1 - 2 * side, starts[path + side] - side
            # The bend reaches about one width in from the tip, so start just behind that.
            redrawn, x, y, step_x, step_y, width = _MIN_REDRAWN_POINTS - 1, 0.0, 0.0, 0.0, 0.0, 0.0
            while redrawn < count // 3:
                redrawn += 1
                anchor, behind = end + inward * redrawn, end + inward * (redrawn + redrawn // 2)
                x, y = points[anchor, 0], points[anchor, 1]
                step_x, step_y = x - points[behind, 0], y - points[behind, 1]
                length = np.sqrt(step_x**2 + step_y**2)
                step_x, step_y = step_x / length, step_y / length
                width = to_edge(mask, x, y, step_y, -step_x, limit_px)
                width += to_edge(mask, x, y, -step_y, step_x, limit_px)
                if np.hypot(x - points[end, 0], y - points[end, 1]) > 1.2 * width + 2:
                    break
            reach = to_edge(mask, x, y, step_x, step_y, limit_px) - width / 2
            # A ray that leaves early has met the side of a bend, which is real and stays.
            if reach > 0.5 * np.hypot(x - points[end, 0], y - points[end, 1]):
                for back in range(redrawn):
                    share = reach * (redrawn - back) / redrawn
                    new_x, new_y = x + share * step_x, y + share * step_y
                    left = to_edge(mask, new_x, new_y, step_y, -step_x, limit_px)
                    right = to_edge(mask, new_x, new_y, -step_y, step_x, limit_px)
                    aside = (left - right) / 2 if left + right < _STRAY_WIDTH * width else 0.0
                    points[end + inward * back, 0] = new_x + aside * step_y
                    points[end + inward * back, 1] = new_y - aside * step_x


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
            width = to_edge(mask, x, y, across_x, across_y, limit_px)
            widths[index] = width + to_edge(mask, x, y, -across_x, -across_y, limit_px)
    return widths


@kernel
def steady_widths(widths: Floats, starts: Indices) -> Floats:
    """Average along each path, which takes out the pixel grid's steps, and drop stray cuts."""
    steadied = np.full(len(widths), np.nan)
    for path in range(len(starts) - 1):
        first, end = starts[path], starts[path + 1]
        # The second mean leaves out the strays that swelled the first.
        widest = _STRAY_WIDTH * _mean_below(widths, first, end, np.inf)
        widest = _STRAY_WIDTH * _mean_below(widths, first, end, widest)
        for index in range(first, end):
            if widths[index] < widest:
                low, high = max(first, index - _WIDTH_WINDOW), min(end, index + _WIDTH_WINDOW + 1)
                steadied[index] = _mean_below(widths, low, high, widest)
    return steadied


@inline
def _mean_below(widths: Floats, first: int, end: int, limit: float) -> float:
    total = count = 0.0
    for index in range(first, end):
        if widths[index] < limit:
            total += widths[index]
            count += 1
    return total / count
