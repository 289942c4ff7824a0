"""Thin a mask to its centre lines and split those into paths between ends and junctions.

Pixels are indices into the flattened plane, whose border must be empty. The kernels visit vessel
pixels only, a tenth of the plane, which is why they are here in place of scikit-image's.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel

Plane = NDArray[np.uint8]
Indices = NDArray[np.int64]

# A side branch must reach this far past the edge of its vessel. Less is a bump in the outline.
_MIN_BRANCH_PX = 6
_VISITED = 2


@dataclass(frozen=True)
class Skeleton:
    points: NDArray[np.float64]
    """(N, 2) as x, y: every path's pixels in order, one path after another."""
    starts: Indices
    """Path i is `points[starts[i] : starts[i + 1]]`."""
    is_free: NDArray[np.bool_]
    """(paths, 2): whether each path's first and last point is a vessel's tip, not a junction."""
    junctions: NDArray[np.float64]
    """(J, 2) as x, y."""
    ends: Indices
    """(paths, 2): the junction at each path's first and last point, or -1."""


def trace_skeleton(mask: NDArray[np.bool_]) -> Skeleton:
    """The centre lines of an (H, W) mask, in its own pixels, without short spurs."""
    padded = np.pad(mask, 1)
    width = padded.shape[1]
    body = padded.view(np.uint8).ravel()
    plane = body.copy()
    # Anticlockwise from the east.
    ring = np.array([1, 1 - width, -width, -1 - width, -1, width - 1, width, width + 1])
    pixels = _thin(plane, np.flatnonzero(padded), ring, _REMOVABLE)
    _prune(plane, body, ring, *_trace(plane, pixels, ring))
    pixels = _thin(plane, pixels[plane[pixels] > 0], ring, _REMOVABLE)
    paths, starts = _trace(plane, pixels, ring)
    leaders = _join_junctions(plane, body, ring, pixels, paths, starts)
    roots = np.flatnonzero(leaders == np.arange(len(pixels)))
    ends = np.column_stack([paths[starts[:-1]], paths[starts[1:] - 1]])
    is_free = plane[ends[..., np.newaxis] + ring].sum(axis=2) == 1
    end_roots = leaders[np.searchsorted(pixels, ends)]
    junction_ends = np.where(end_roots < 0, -1, np.searchsorted(roots, end_roots))
    points, junctions = (
        np.column_stack(np.divmod(at, width)[::-1]) - 1.0 for at in (paths, pixels[roots])
    )
    return Skeleton(points, starts, is_free, junctions, junction_ends)


def _removable_neighbourhoods() -> NDArray[np.bool_]:
    """For each of the 256 rings: the pixel is no line's end, and nothing falls apart without it."""
    on = (np.arange(256)[:, None] >> np.arange(8)) & 1 == 1
    # Hilditch's crossing number: how many separate pieces touch the pixel.
    pieces = (~on & (np.roll(on, -1, axis=1) | np.roll(on, -2, axis=1)))[:, ::2].sum(axis=1)
    removable: NDArray[np.bool_] = (pieces == 1) & (on.sum(axis=1) > 1)
    return removable


_REMOVABLE = _removable_neighbourhoods()


@inline
def _degree(plane: Plane, pixel: int, ring: Indices) -> int:
    count = 0
    for side in range(8):
        count += plane[pixel + ring[side]] != 0
    return count


@inline
def _radius(body: Plane, pixel: int, ring: Indices) -> int:
    """Roughly how far the edge of the vessel is."""
    reach = 1
    while True:
        for side in range(8):
            if body[pixel + reach * ring[side]] == 0:
                return reach
        reach += 1


@kernel
def _thin(plane: Plane, pixels: Indices, ring: Indices, removable: NDArray[np.bool_]) -> Indices:
    """Peel north, south, east and west in turn (Rosenfeld), and return the pixels that stay."""
    doomed = np.empty_like(pixels)
    count, before = len(pixels), -1
    while count != before:
        before = count
        for facing in (2, 6, 0, 4):
            kept = removed = 0
            for pixel in pixels[:count]:
                code = 0
                if plane[pixel + ring[facing]] == 0:
                    for side in range(8):
                        code |= plane[pixel + ring[side]] << side
                doomed[removed] = pixels[kept] = pixel
                removed += removable[code]
                kept += not removable[code]
            for pixel in doomed[:removed]:
                plane[pixel] = 0
            count = kept
    return pixels[:count]


@kernel
def _trace(plane: Plane, pixels: Indices, ring: Indices) -> tuple[Indices, Indices]:
    """Every path from one end or junction to the next, and then every closed loop."""
    paths = np.empty(9 * len(pixels), np.int64)
    starts = np.zeros(4 * len(pixels) + 1, np.int64)
    used = count = 0
    for loops in (False, True):
        for origin in pixels:
            if (_degree(plane, origin, ring) == 2) != loops or plane[origin] == _VISITED:
                continue
            for step in ring:
                previous, pixel = origin, origin + step
                if plane[pixel] != 1 or (pixel < origin and _degree(plane, pixel, ring) != 2):
                    continue
                paths[used] = origin
                used += 1
                while pixel != origin and _degree(plane, pixel, ring) == 2:
                    plane[pixel] = _VISITED
                    paths[used] = pixel
                    used += 1
                    for onward in ring:
                        if plane[pixel + onward] != 0 and pixel + onward != previous:
                            previous, pixel = pixel, pixel + onward
                            break
                paths[used] = pixel
                used += 1
                count += 1
                starts[count] = used
    for pixel in pixels:
        plane[pixel] = 1
    return paths[:used], starts[: count + 1]


@kernel
def _prune(plane: Plane, body: Plane, ring: Indices, paths: Indices, starts: Indices) -> None:
    """Erase the spurs that thinning grows towards bumps and corners, and lone specks."""
    erased = np.zeros(len(paths), np.bool_)
    for path in range(len(starts) - 1):
        first, last = starts[path], starts[path + 1] - 1
        free_first = _degree(plane, paths[first], ring) == 1
        free_last = _degree(plane, paths[last], ring) == 1
        if free_first or free_last:
            root = paths[last] if free_first else paths[first]
            (y0, x0), (y1, x1) = divmod(paths[first], ring[6]), divmod(paths[last], ring[6])
            reach = max(np.hypot(x1 - x0, y1 - y0), (last - first) * 0.9)
            if reach < 1.5 * _radius(body, root, ring) + _MIN_BRANCH_PX:
                for index in range(first + 1 - free_first, last + free_last):
                    erased[index] = True
    for index in range(len(paths)):
        if erased[index]:
            plane[paths[index]] = 0


@kernel
def _join_junctions(
    plane: Plane, body: Plane, ring: Indices, pixels: Indices, paths: Indices, starts: Indices
) -> Indices:
    """For each of `pixels`, the index of the one that stands for its junction, or -1.

    Junctions within a vessel's width of each other, as at a crossing, are one.
    """
    leaders = np.arange(len(pixels))
    for path in range(len(starts) - 1):
        one, other = paths[starts[path]], paths[starts[path + 1] - 1]
        if min(_degree(plane, one, ring), _degree(plane, other, ring)) < 3:
            continue
        width = _radius(body, one, ring) + _radius(body, other, ring)
        if starts[path + 1] - starts[path] > width + _MIN_BRANCH_PX:
            continue
        first, second = np.searchsorted(pixels, one), np.searchsorted(pixels, other)
        while leaders[first] != first:
            first = leaders[first]
        while leaders[second] != second:
            second = leaders[second]
        leaders[first] = second
    for index in range(len(pixels)):
        while leaders[leaders[index]] != leaders[index]:
            leaders[index] = leaders[leaders[index]]
    for index in range(len(pixels)):
        if _degree(plane, pixels[index], ring) < 3:
            leaders[index] = -1
    return leaders
