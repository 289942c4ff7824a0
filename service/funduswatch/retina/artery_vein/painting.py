"""Give each pixel of a vessel mask the class of the centre line that it belongs to."""

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import bits_between, count_bits, load
from funduswatch.retina.artery_vein.sites import Sites, Values

BACKGROUND, ARTERY, VEIN, CROSSING = range(4)
PALETTE = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255], [0, 255, 0]], np.uint8)
"""(4, 3): the colour of each class in `artery_vein.png`."""

_MARGIN_PX = 1.5
_COARSE_PX = 8
_SUBPIXEL_BITS = 4
_RUN_PX = 64


def paint(
    mask: NDArray[np.bool_], sites: Sites, is_artery: NDArray[np.bool_], crossings: Values
) -> NDArray[np.uint8]:
    """Return (H, W) classes, which are 0 exactly outside the (H, W) `mask`.

    `is_artery` is (S, 2): for each site's half on its normal's side, and for the other.
    `crossings` are (C, 4, 2) convex outlines in the mask's pixels.
    """
    graph, zoom = sites.graph, min(sites.zoom, 1.5)
    corner = np.array([axis.min() for axis in graph.points_px.T]) - 30 / zoom
    points = ((graph.points_px - corner) * zoom).astype(np.float32)
    radii = sites.at_points(sites.width * np.float32(zoom / sites.zoom / 2))
    width, height = (int(axis.max()) + 31 for axis in points.T)
    halves = sites.at_points(is_artery)
    depths = _depths(points, sites.at_points(sites.normal), radii, halves, height, width)

    # Specks without a centre line take the class of the nearest vessel.
    distances = []
    cells = ((sites.xy / sites.zoom - corner) * zoom / _COARSE_PX).astype(np.int32)
    for chosen in (is_artery[:, 0], ~is_artery[:, 0]):
        free = np.ones((height // _COARSE_PX + 1, width // _COARSE_PX + 1), np.uint8)
        free[tuple(cells[chosen].T[::-1])] = 0
        distances.append(cv2.distanceTransform(free, cv2.DIST_L2, 3))
    nearest = np.where(distances[0] < distances[1], ARTERY, VEIN).astype(np.uint8)

    for corners in np.rint((crossings - corner) * zoom * 2**_SUBPIXEL_BITS).astype(np.int32):
        cv2.fillConvexPoly(depths, corners, CROSSING, shift=_SUBPIXEL_BITS)
    rows, columns = (
        np.rint((np.arange(count) - first) * zoom).clip(0, size - 1).astype(np.uint32)
        for count, first, size in zip(mask.shape, corner[::-1], (height, width), strict=True)
    )
    classes = np.zeros(mask.shape, np.uint8)
    levels = np.ascontiguousarray(mask).view(np.uint8)
    _fill(levels, rows, columns, depths, nearest, classes)
    return classes


@kernel
def _depths(
    points: Values,
    normals: Values,
    radii: Values,
    is_artery: NDArray[np.bool_],
    height: int,
    width: int,
) -> NDArray[np.uint16]:
    """(H, W): the class of the vessel that each pixel lies deepest in, as the lowest two bits."""
    depths = np.zeros((height, width), np.uint16)
    for point in range(len(points)):
        x, y, radius = points[point, 0], points[point, 1], radii[point]
        if point % 2 and radius > _MARGIN_PX:  # Its neighbours cover it.
            continue
        reach = radius + _MARGIN_PX
        scale = np.float32(1) / (radius + np.float32(0.5)) ** 2
        own, other = VEIN - is_artery[point, 0], VEIN - is_artery[point, 1]
        for row in range(max(int(y - reach) + 1, 0), min(int(y + reach) + 1, height)):
            for column in range(max(int(x - reach) + 1, 0), min(int(x + reach) + 1, width)):
                right, down = np.float32(column) - x, np.float32(row) - y
                kind = other if right * normals[point, 0] + down * normals[point, 1] < 0 else own
                depth = np.float32(9999) / (np.float32(1) + (right * right + down * down) * scale)
                at = np.uint64(row), np.uint64(column)
                depths[at] = max(depths[at], np.uint16(4 * np.int32(depth) + kind))
    return depths


@kernel
def _fill(
    mask: NDArray[np.uint8],
    rows: NDArray[np.uint32],
    columns: NDArray[np.uint32],
    depths: NDArray[np.uint16],
    nearest: NDArray[np.uint8],
    classes: NDArray[np.uint8],
) -> None:
    width, one = len(columns), np.uint64(1)
    for y in range(len(rows)):
        line, known, painted = mask[y], depths[rows[y]], classes[y]
        for first in range(0, width, _RUN_PX):
            if first + _RUN_PX <= width:
                marked = bits_between(load(line, first, _RUN_PX), 1, 255)
            else:
                marked = (one << np.uint64(width - first)) - one
            while marked:
                x = np.uint64(first) + count_bits(~marked & marked - one)
                marked &= marked - one
                kind = np.uint8(known[columns[x]] & 3)
                if not kind:
                    kind = nearest[rows[y] // _COARSE_PX, columns[x] // _COARSE_PX]
                painted[x] = kind * line[x]
