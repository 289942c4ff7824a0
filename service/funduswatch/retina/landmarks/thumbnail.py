"""The small copy of a photograph and its vessels in which the landmarks are looked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.field import Field
from funduswatch.retina.vessels.segmentation import Segmentation
from funduswatch.retina.vessels.task import GivenVessels

DIAMETER_PX = 448
"""The field's diameter in a thumbnail."""
LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 8)
"""The log of each grey level, with an offset that keeps the noise of dark pictures down."""

Plane = NDArray[Any]
Point = NDArray[np.float64]
"""(x, y) in pixels, with the first pixel's centre at (0, 0)."""


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A field of `DIAMETER_PX`, cut to its box. Height and width are multiples of 4."""

    rgb: NDArray[np.uint8]
    """(H, W, 3)."""
    vessels: NDArray[np.uint8]
    """(H, W): how much of each pixel is vessel, 0..255."""
    inside: NDArray[np.bool_]

    def holds(self, point: Point, margin_px: float = 0) -> bool:
        """Say whether a point lies in the field, with `margin_px` to spare on four sides."""
        around = point + margin_px * np.array([[[1, 0], [-1, 0], [0, 1], [0, -1]]])
        return bool(values_at(self.inside.view(np.uint8), around).all())

    @cached_property
    def core(self) -> NDArray[np.uint8]:
        """(H, W): 1 in the field but for its rim, which is often dim or bright."""
        rim = np.ones((7, 7), np.uint8)
        return np.asarray(cv2.erode(self.inside.view(np.uint8), rim), np.uint8)

    @cached_property
    def sums(self) -> tuple[Plane, Plane]:
        """Two (H/4, W/4, 4) stacks that are 0 outside the field, and so can be blurred.

        The first holds the weight of the background between the vessels, and green, red and
        fine detail times that weight. The second holds the vessels, the wide ones alone, and the
        cosine and sine of twice their direction.
        """
        rgb, core = halve(self.rgb), halve(self.core.astype(np.float32))
        vessels = halve(self.vessels) * (core / np.float32(255))
        red, green = (cv2.LUT(cv2.extractChannel(rgb, index), LOG_LEVELS) for index in (0, 1))
        weight = core * (np.float32(1.05) - vessels)
        detail = np.minimum(np.abs(green - blur(green, 1.5)), np.float32(0.15))
        smooth = blur(vessels, 0.9)
        dx, dy = (cv2.Sobel(smooth, -1, order, 1 - order, ksize=1) for order in (1, 0))
        light = cv2.merge([weight, weight * green, weight * red, weight * detail])
        lines = cv2.merge([vessels, smooth * smooth * vessels, dy * dy - dx * dx, -2 * dx * dy])
        return halve(light), halve(lines)


def make_thumbnail(
    rgb: NDArray[np.uint8], field: Field, vessels: Segmentation | GivenVessels
) -> Thumbnail:
    """Shrink the field of an (H, W, 3) photograph, and the vessels that any model found in it."""
    height, width = _shape(field)
    if isinstance(vessels, GivenVessels):
        levels, threshold = vessels.probability_u8[field.box], 127.5
    else:
        levels, threshold = vessels.working_probability, 255 * vessels.model.manifest.threshold
    # Vessel models differ in how sure they are, so each one's threshold is moved to the middle.
    ramp = np.interp(np.arange(256), (threshold / 2, (threshold + 255) / 2), (0, 255))
    small_rgb, small_vessels = (
        halve(cv2.resize(pixels, (2 * width, 2 * height)))
        for pixels in (rgb[field.box], cv2.LUT(levels, ramp.astype(np.uint8)))
    )
    return Thumbnail(small_rgb, small_vessels, field.mask_at((height, width), field.box))


def to_photograph(points: Point, field: Field) -> Point:
    """Take (..., 2) points of a field's thumbnail to its photograph."""
    origin, size = _box(field)
    return np.asarray(rescale(points, _shape(field), size) + origin)


def to_thumbnail(points: Point, field: Field) -> Point:
    """Take (..., 2) points of a photograph to the thumbnail of its field."""
    origin, size = _box(field)
    return rescale(points - origin, size, _shape(field))


def rescale(points: Point, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Point:
    """Return where (..., 2) points of a picture lie once it is resized to `new_shape`."""
    return np.asarray((points + 0.5) * np.divide(new_shape[1::-1], shape[1::-1]) - 0.5)


def values_at(pixels: Plane, points: Point) -> Plane:
    """Interpolate an (H, W) or (H, W, C) picture at (M, N, 2) points. It is 0 beyond its edges."""
    x, y = cv2.split(points.astype(np.float32))
    return cv2.remap(pixels, x, y, cv2.INTER_LINEAR)


def halve(pixels: Plane) -> Plane:
    """Average each 2 x 2 pixels of an (H, W) or (H, W, C) picture."""
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def blur(pixels: Plane, sigma_px: float) -> Plane:
    """Blur an (H, W) or (H, W, C) picture, with 0 beyond its edges."""
    side = 2 * int(2.5 * sigma_px + 0.5) + 1
    return cv2.GaussianBlur(pixels, (side, side), sigma_px, borderType=cv2.BORDER_CONSTANT)


def _shape(field: Field) -> tuple[int, int]:
    height, width = (
        4 * max(round(side * DIAMETER_PX / field.diameter_px / 4), 2) for side in _box(field)[1]
    )
    return height, width


def _box(field: Field) -> tuple[tuple[int, int], tuple[int, int]]:
    """The (x, y) of the corner of the field's box, and its height and width."""
    rows, columns = field.box
    return (columns.start, rows.start), (rows.stop - rows.start, columns.stop - columns.start)
