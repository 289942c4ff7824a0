"""Coarse maps of light and vessels, at a scale where the disc has a fixed size.

The forests that read them therefore need not know the camera's angle of view.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.landmarks.thumbnail import Plane, Point, Thumbnail, blur, rescale


class Map(IntEnum):
    """The maps, in their order. Fine, middle and wide are blurs of 1/9, 1/3 and 1 disc."""

    GREEN_FINE = 0
    GREEN_MIDDLE = 1
    GREEN = 2
    RED_FINE = 3
    RED_MIDDLE = 4
    DETAIL = 5
    VESSELS_FINE = 6
    VESSELS_MIDDLE = 7
    VESSELS_WIDE = 8
    TRUNKS_FINE = 9
    TRUNKS_MIDDLE = 10
    LEVEL_MIDDLE = 11
    """Positive where vessels run across the picture, and negative where up and down."""
    SLANT_MIDDLE = 12
    """Positive where vessels run down to the right, and negative where down to the left."""
    LEVEL_WIDE = 13
    CONVERGENCE = 14
    """How far the vessels within two disc diameters point at the place."""
    GREEN_CONTRAST = 15
    """The one map of light that is not divided by its spread over the field."""


@dataclass(frozen=True, eq=False)
class Maps:
    """The maps of one thumbnail for one size of disc."""

    values: NDArray[np.float32]
    """(maps, H, W), each about 0 on average and mostly within 4 of it."""
    inside: NDArray[np.bool_]
    thumbnail_shape: tuple[int, ...]

    def as_bytes(self) -> NDArray[np.uint8]:
        """Return (maps, H, W) bytes, which are 0 outside the field and only there."""
        return np.asarray(to_bytes(self.values) * self.inside)

    def from_thumbnail(self, points: Point) -> Point:
        """Take (..., 2) points of the thumbnail to the maps."""
        return rescale(points, self.thumbnail_shape, self.inside.shape)

    def distances_px(self, point: Point) -> Plane:
        """Return (H, W): how many of the maps' pixels each lies from a point of the thumbnail."""
        x, y = self.from_thumbnail(point)
        height, width = self.inside.shape
        return np.asarray(np.hypot(np.arange(width) - x, np.arange(height)[:, None] - y))

    def peak(self, scores: NDArray[np.float32], reach_px: int) -> Point:
        """Return the thumbnail's point at the peak of `scores`, the log-odds of each pixel inside.

        It is the centre of the probability within `reach_px` of the best pixel.
        """
        plane = np.zeros(self.inside.shape, np.float32)
        plane[self.inside] = 1 / (1 + np.exp(-np.maximum(scores, -60)))
        best = np.unravel_index(blur(plane, reach_px / 3).argmax(), plane.shape)
        near = tuple(slice(max(at - reach_px, 0), at + reach_px + 1) for at in best)
        weights = plane[near].astype(np.float64) ** 2 + 1e-60
        moments = (np.indices(weights.shape) * weights).sum(axis=(1, 2)) / weights.sum()
        point = moments[::-1] + np.array([near[1].start, near[0].start])
        return rescale(point, self.inside.shape, self.thumbnail_shape)


def make_maps(thumbnail: Thumbnail, disc_px: float, wanted_px: int) -> Maps:
    """Return the maps in which a disc of `disc_px` in the thumbnail is `wanted_px` across."""
    size = [max(round(side * wanted_px / disc_px), 2) for side in thumbnail.inside.shape[::-1]]
    light, lines = (cv2.resize(sums, size, interpolation=cv2.INTER_AREA) for sums in thumbnail.sums)
    cover = light[..., 0] + lines[..., 0]
    inside = cover > 0.3 * cover.max()
    if not inside.any():
        inside[:] = True
    mask = inside.view(np.uint8)
    blurs = [_averages(light, lines, wanted_px / parts) for parts in (9, 3, 1)]
    green, red, detail, vessels, trunks, level, slant = zip(*blurs, strict=True)

    def spread(plane: Plane, floor: float) -> Plane:
        return plane / np.float32(cv2.mean(np.abs(plane), mask)[0] * 1.5 + floor)

    def share(series: tuple[Plane, ...], index: int, floor: float) -> Plane:
        return series[index] / np.float32(cv2.mean(series[2], mask)[0] + floor) - 1

    direction = np.float32(cv2.mean(cv2.magnitude(level[1], slant[1]), mask)[0] + 0.003)
    convergence = sum(
        cv2.filter2D(plane * inside, -1, spokes, borderType=cv2.BORDER_CONSTANT)
        for plane, spokes in zip((level[0], slant[0]), _spokes(wanted_px), strict=True)
    )
    values = [
        spread(green[0] - green[1], 0.003),
        spread(green[1] - green[2], 0.005),
        spread(green[0] - np.float32(cv2.mean(green[0], mask)[0]), 0.01),
        spread(red[0] - red[1], 0.003),
        spread(red[1] - red[2], 0.005),
        share(detail, 1, 0.002) * 2,
        share(vessels, 0, 0.02),
        share(vessels, 1, 0.02) * 2,
        share(vessels, 2, 0.02) * 3,
        share(trunks, 0, 0.003) / 3,
        share(trunks, 1, 0.003),
        level[1] / direction,
        slant[1] / direction,
        level[2] / direction * 2,
        convergence / direction * 4,
        (green[1] - green[2]) * 10,
    ]
    return Maps(np.stack(values), inside, thumbnail.inside.shape)


def squeeze(values: Plane) -> Plane:
    """Bring any values into -1..1, keeping most detail within 2 of 0."""
    return np.asarray(values / (np.abs(values) + np.float32(2)))


def to_bytes(values: Plane) -> NDArray[np.uint8]:
    """Bring any values into 1..255, with 128 for 0."""
    return np.asarray(squeeze(values) * 127 + 128.5).astype(np.uint8)


def ring_taps(rings: dict[tuple[float, int], tuple[int, ...]], disc_px: int) -> NDArray[np.int64]:
    """Return (F, 3) taps, given the maps to read on each ring: (radius in discs, points)."""
    taps = []
    for (radius, count), maps in rings.items():
        angles = np.arange(count) * 2 * np.pi / count
        steps = np.rint(radius * disc_px * np.column_stack([np.sin(angles), np.cos(angles)]))
        taps += [(index, *step) for index in maps for step in steps]
    return np.array(taps, np.int64)


def _averages(light: Plane, lines: Plane, sigma_px: float) -> list[Plane]:
    """The local means, within the field, of the seven quantities in a thumbnail's `sums`."""
    weight, *lights = cv2.split(blur(light, sigma_px))
    vessels = cv2.split(blur(lines, sigma_px))
    weight = weight + np.float32(1e-6)
    area = weight + vessels[0]
    return [plane / weight for plane in lights] + [plane / area for plane in vessels]


@cache
def _spokes(disc_px: int) -> tuple[Plane, Plane]:
    """Filters that weigh `level` and `slant` by how they would run if they left the centre."""
    y, x = np.mgrid[-2 * disc_px : 2 * disc_px + 1, -2 * disc_px : 2 * disc_px + 1] / disc_px
    radius, angle = np.hypot(x, y), 2 * np.arctan2(y, x)
    weight = np.clip(2 - radius, 0, 1) * np.minimum(4 * radius, 1) / (radius + 0.5)
    weight /= weight.sum()
    return (weight * np.cos(angle)).astype(np.float32), (weight * np.sin(angle)).astype(np.float32)
