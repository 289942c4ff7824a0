"""Find the field of view, the lit part of the frame, from the picture alone.

A camera's field is a circle (an ellipse, if the picture was stretched), cut by the frame and by
straight edges. Fitting that shape to the border leaves out notches, burned-in text and halos, and
keeps the parts of the field that are as dark as the surround.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.core.orientation import Orientation
from funduswatch.retina.outline import Ellipse, clip, fit_ellipse, fit_lines
from funduswatch.retina.surround import has_white_surround, without_flat_surround, without_white

_THUMBNAIL_PX = 384
_RAYS = 180
_RAY_SAMPLES = 128
_SUBPIXEL_BITS = 8
_MIN_AREA_SHARE = 0.01
_MIN_EDGE_STEP = 0.16
"""The least fall in log brightness, from inside to outside, that counts as the field's border."""


@dataclass(frozen=True, eq=False)
class Field:
    """The field of view. Coordinates are (x, y), with the first pixel's centre at (0, 0)."""

    image_shape: tuple[int, int]
    outline_px: NDArray[np.float64]
    """The corners of a convex polygon within the frame, (N, 2)."""
    centre_px: tuple[float, float]
    diameter_px: float
    """Of the whole circle, however much of it the frame cuts off."""
    is_round: bool
    """False if no round border shows, as when the retina fills the frame."""
    orientation: Orientation = Orientation.UPRIGHT
    """As the camera's settings give it."""

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """True inside the field, at the image's size."""
        return self.mask_at(self.image_shape)

    @cached_property
    def box(self) -> tuple[slice, slice]:
        """The rows and columns of the image that hold the field."""
        left, top = np.maximum(np.floor(self.outline_px.min(axis=0)), 0).astype(int)
        right, bottom = np.ceil(self.outline_px.max(axis=0)).astype(int) + 1
        height, width = self.image_shape
        return slice(top, min(bottom, height)), slice(left, min(right, width))

    def mask_at(
        self, shape: tuple[int, int], box: tuple[slice, slice] | None = None
    ) -> NDArray[np.bool_]:
        """The mask of the whole image, or of its part `box`, as if resized to `shape`."""
        rows, columns = box or (slice(0, self.image_shape[0]), slice(0, self.image_shape[1]))
        scale = shape[1] / (columns.stop - columns.start), shape[0] / (rows.stop - rows.start)
        corners = (self.outline_px + 0.5 - (columns.start, rows.start)) * scale - 0.5
        mask = np.zeros(shape, np.uint8)
        fixed_point = np.rint(corners * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillConvexPoly(mask, fixed_point, 1, shift=_SUBPIXEL_BITS)
        return mask.view(np.bool_)


def find_field(rgb: NDArray[np.uint8]) -> Field | None:
    """Return the field of an (H, W, 3) picture, or None if nothing in it is lit."""
    height, width = rgb.shape[:2]
    scale = min(1.0, _THUMBNAIL_PX / max(height, width))
    size = round(width * scale), round(height * scale)
    if min(size) < 8:
        return None
    thumbnail = cv2.resize(rgb, size, interpolation=cv2.INTER_LINEAR)
    plain, support = _fit(thumbnail, height, width)
    if support > _RAYS // 2:
        return plain
    if has_white_surround(thumbnail):
        # Interpolation would blend a speckled white surround into greys.
        cleared = without_white(cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST_EXACT))
    elif (flat := without_flat_surround(thumbnail)) is not None:
        cleared, support = flat, max(support, _RAYS // 4)
    else:
        return plain
    field, other_support = _fit(cleared, height, width)
    return field if other_support >= support else plain


def _fit(thumbnail: NDArray[Any], height: int, width: int) -> tuple[Field | None, int]:
    """Return the field on a dark surround, and how many rays end on its round border."""
    # Mostly red, as the retina is.
    weights = np.array([[0.7, 0.25, 0.05]], np.float32)
    brightness = cv2.transform(thumbnail.astype(np.float32), weights)
    lit = _lit_hull(brightness)
    if lit is None:
        return None, 0
    points, is_sharp = _border_points(brightness, lit)
    ellipse, support = fit_ellipse(
        points[is_sharp], reach=math.sqrt(cv2.contourArea(lit) / math.pi)
    )
    if ellipse and not _is_darker_outside(brightness, ellipse):
        ellipse, support = None, 0
    outline: NDArray[Any]
    if ellipse is None:
        outline = _grown(lit)
        centre = (outline.min(axis=0) + outline.max(axis=0)) / 2
        # A picture without a round border was cut from a field at least as wide as its diagonal.
        diameter = 2 * float(np.hypot(*(outline - centre).T).max())
    else:
        outline, centre, diameter = ellipse.outline(), ellipse.centre, ellipse.diameter
        for normal, limit in fit_lines(points, ellipse):
            outline = clip(outline, normal, limit)
    to_image = np.array([width / brightness.shape[1], height / brightness.shape[0]])
    outline = (outline + 0.5) * to_image - 0.5
    for side, limit in (((-1, 0), 0), ((0, -1), 0), ((1, 0), width - 1), ((0, 1), height - 1)):
        outline = clip(outline, np.array(side, float), limit)
    if len(outline) < 3:
        return None, 0
    x, y = (centre + 0.5) * to_image - 0.5
    diameter *= float(to_image.mean())
    is_round = ellipse is not None
    return Field((height, width), outline, (float(x), float(y)), diameter, is_round), support


def _lit_hull(brightness: NDArray[Any]) -> NDArray[Any] | None:
    """The convex hull of the largest lit patch, without thin things such as text and bars."""
    dark, bright = np.percentile(brightness[::4, ::4], (2, 95))
    dark = min(dark, bright / 4)
    lit = (brightness > dark + max(0.06 * (bright - dark), 1.5)).view(np.uint8)
    side = max(brightness.shape) // 50 * 2 + 1
    lit = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = max(contours, key=cv2.contourArea, default=None)
    if largest is None or cv2.contourArea(largest) < _MIN_AREA_SHARE * brightness.size:
        return None
    return cv2.convexHull(largest)[:, 0].astype(np.float32)


def _is_darker_outside(brightness: NDArray[Any], ellipse: Ellipse) -> bool:
    """Tell a border from vessels that happen to lie on an arc, and from a light surround."""
    sparse = brightness[::6, ::6]
    excess = ellipse.excess(6 * np.indices(sparse.shape, np.float64)[::-1].reshape(2, -1).T)
    outside, inside = sparse.ravel()[excess > 0.02], sparse.ravel()[excess < 0]
    return not (len(outside) and len(inside)) or bool(outside.mean() < 0.75 * inside.mean())


def _grown(hull: NDArray[Any]) -> NDArray[np.float64]:
    """A hull through pixel centres, moved out to those pixels' edges."""
    return np.asarray(hull + 0.5 * np.sign(hull - hull.mean(axis=0)), np.float64)


def _border_points(
    brightness: NDArray[Any], hull: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """On rays from the middle outwards, the points where the light ends, and which are sharp."""
    moments = cv2.moments(hull)
    middle = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    angles = np.arange(_RAYS) * (2 * np.pi / _RAYS)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    spokes = hull - middle
    sides = np.roll(spokes, -1, axis=0) - spokes
    # Each side of the hull is the line normal . p = 1, and a ray leaves by the first that it meets.
    areas = spokes[:, 0] * sides[:, 1] - spokes[:, 1] * sides[:, 0]
    normals = sides[:, ::-1] * (1, -1) / areas[:, None]
    reach = 1 / (directions @ normals.T).max(axis=1)
    fractions = np.linspace(0.6, 1.12, _RAY_SAMPLES)
    along = (reach[:, None] * fractions).astype(np.float32)
    xs, ys = (np.float32(middle[i]) + along * directions[:, i, None].astype("f4") for i in (0, 1))
    rays = cv2.remap(brightness, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    # The offset keeps the step from a faint halo down to black below the step from the retina.
    levels = cv2.log(rays + np.float32(0.15 * np.median(rays[:, 0]) + 1))
    step = cv2.filter2D(levels, -1, np.array([[1, 1, 1, 1, 0, -1, -1, -1, -1]], np.float32) / 4)
    # Beyond a vessel or a lesion the light comes back. Beyond the border it does not.
    outside = np.maximum.accumulate(levels[:, ::-1], axis=1)[:, ::-1]
    lasting = 1.5 * (levels[:, :-4] - outside[:, 4:])
    step[:, :-4] = np.minimum(step[:, :-4], lasting + step[:, :-4] / 2)
    peak = step[:, 4:-5].argmax(axis=1) + 4
    ray = np.arange(_RAYS)
    near = peak[:, None] + np.arange(-4, 5)
    fall = np.maximum(rays[ray[:, None], near] - rays[ray[:, None], near + 1], 0) ** 2 + 1e-6
    position = ((near + 0.5) * fall).sum(axis=1) / fall.sum(axis=1)
    distance = reach * np.interp(position, np.arange(_RAY_SAMPLES), fractions)
    points = middle + distance[:, None] * directions
    steps = step[ray, peak]
    found = steps > _MIN_EDGE_STEP
    # A shadow's edge is both weaker than the border and gradual, and must not outvote it.
    before, after = (levels[ray, np.clip(peak + gap, 0, _RAY_SAMPLES - 1)] for gap in (-16, 16))
    is_strong = steps >= 0.45 * np.percentile(steps[found] if found.any() else steps, 75)
    return points[found], (is_strong | (steps >= 0.5 * (before - after)))[found]
