"""Give each pixel of a vessel mask the class of the centre line that it belongs to."""

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.retina.artery_vein.sites import Sites, Values

BACKGROUND, ARTERY, VEIN, CROSSING = range(4)
PALETTE = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255], [0, 255, 0]], np.uint8)
"""(4, 3): the colour of each class in `artery_vein.png`."""

_MARGIN_PX = 1.5
_COARSE_PX = 8
_SUBPIXEL_BITS = 4


def paint(
    mask: NDArray[np.bool_], sites: Sites, is_artery: NDArray[np.bool_], crossings: Values
) -> NDArray[np.uint8]:
    """Return (H, W) classes, which are 0 exactly outside the (H, W) `mask`.

    `is_artery` is (S, 2): for each site's half on its normal's side, and for the other.
    `crossings` are (C, 4, 2) convex outlines in the mask's pixels.
    """
    graph, zoom = sites.graph, min(sites.zoom, 1.5)
    corner = graph.points_px.min(axis=0) - 30 / zoom
    points = ((graph.points_px - corner) * zoom).astype(np.float32)
    radii = sites.at_points(sites.width * np.float32(zoom / sites.zoom / 2))
    width, height = points.max(axis=0).astype(int) + 31
    halves = sites.at_points(is_artery)
    depths = _depths(points, sites.at_points(sites.normal), radii, halves, height, width)

    # Specks without a centre line take the class of the nearest vessel.
    distances = []
    for chosen in (halves[:, 0], ~halves[:, 0]):
        free = np.ones((height // _COARSE_PX + 1, width // _COARSE_PX + 1), np.uint8)
        free[tuple(points[chosen].astype(np.int32).T[::-1] // _COARSE_PX)] = 0
        distances.append(cv2.distanceTransform(free, cv2.DIST_L2, 3))
    nearest = np.where(distances[0] < distances[1], ARTERY, VEIN).astype(np.uint8)

    overlaps = np.zeros((height, width), np.uint8)
    for corners in np.rint((crossings - corner) * zoom * 2**_SUBPIXEL_BITS).astype(np.int32):
        cv2.fillConvexPoly(overlaps, corners, 1, shift=_SUBPIXEL_BITS)
    rows, columns = (
        np.rint((np.arange(count) - first) * zoom).clip(0, size - 1).astype(np.uint32)
        for count, first, size in zip(mask.shape, corner[::-1], (height, width), strict=True)
    )
    classes = np.zeros(mask.shape, np.uint8)
    levels = np.ascontiguousarray(mask).view(np.uint8)
    _fill(levels, rows, columns, depths, nearest, overlaps, classes)
    return classes


@kernel
def _depths(
    points: Values,
    normals: Values,
    radii: Values,
    is_artery: NDArray[np.bool_],
    height: int,
    width: int,
) -> NDArray[np.uint8]:
    """(2, H, W): how deep each pixel lies in an artery and in a vein, with 128 at the wall."""
    depths = np.zeros((2, height, width), np.uint8)
    for point in range(len(points)):
        x, y, radius = points[point, 0], points[point, 1], radii[point]
        reach = radius + _MARGIN_PX
        scale = np.float32(1) / (radius + np.float32(0.5)) ** 2
        for row in range(max(int(y - reach) + 1, 0), min(int(y + reach) + 1, height)):
            for column in range(max(int(x - reach) + 1, 0), min(int(x + reach) + 1, width)):
                right, down = np.float32(column) - x, np.float32(row) - y
                half = np.uint64(right * normals[point, 0] + down * normals[point, 1] < 0)
                depth = np.float32(255) / (np.float32(1) + (right * right + down * down) * scale)
                at = np.uint64(not is_artery[point, half]), np.uint64(row), np.uint64(column)
                depths[at] = max(depths[at], np.uint8(depth))
    return depths


@kernel
def _fill(
    mask: NDArray[np.uint8],
    rows: NDArray[np.uint32],
    columns: NDArray[np.uint32],
    depths: NDArray[np.uint8],
    nearest: NDArray[np.uint8],
    overlaps: NDArray[np.uint8],
    classes: NDArray[np.uint8],
) -> None:
    whole = len(columns) // 8
    for y in range(len(rows)):
        line, row = mask[y], rows[y]
        words = line[: 8 * whole].view(np.uint64)
        for word in range(whole + 1):
            if word < whole and words[word] == 0:
                continue
            for x in range(8 * word, min(8 * word + 8, len(columns))):
                column = columns[np.uint64(x)]
                artery, vein = depths[0, row, column], depths[1, row, column]
                kind = ARTERY if artery > vein else VEIN
                if artery == vein:
                    kind = nearest[row // _COARSE_PX, column // _COARSE_PX]
                if overlaps[row, column]:
                    kind = CROSSING
                classes[y, np.uint64(x)] = kind * line[np.uint64(x)]
