"""The stack of byte planes that every stage of the cascade reads."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import absolute, at_least, at_most, borrow, convert, load, root, store
from funduswatch.retina.vessels.cascade.blur import blur
from funduswatch.retina.vessels.cascade.contrast import Canvas, Plane, contrast, to_cells
from funduswatch.retina.vessels.view import View

SIGMAS_PX = (1.0, 2.0, 4.0)
_LEVELS_PER_UNIT = 22
_ZERO_LEVEL = 150
_RUN_PX = 32
"""Kernels take this many pixels at once. A row's last run overlaps the one before it."""


class Channel(IntEnum):
    """Plane indices. `SMOOTH` to `SLOPE` each start three planes, one for each of `SIGMAS_PX`."""

    GREEN = 0
    """Followed by the same, half a pixel to the right, down, and both."""
    SCORE = 4
    """The score map: the latest stage's output."""
    RED = 5
    BRIGHTNESS = 6
    STRENGTH = 7
    NOISE = 8
    REDNESS = 9
    BORDER = 10
    DIAMETER = 11
    SMOOTH = 12
    VALLEY = 15
    """The larger eigenvalue of the Hessian: high on a dark line or spot."""
    BLOB = 18
    """The smaller one: high on a dark spot, and near zero on a line."""
    SLOPE = 21
    CONTEXT = 24
    """The root of the latest probability blurred by 0.7 px, followed by that at 1.6 and 3.2."""


GATE_CHANNELS = int(Channel.CONTEXT)
CHANNELS = Channel.CONTEXT + 3


@dataclass(frozen=True, eq=False)
class Stack:
    """A view's feature planes, and the local orientation of its structures."""

    canvas: Canvas
    planes: NDArray[np.uint8]
    """(CHANNELS, H, W) of the canvas."""
    orientation: NDArray[np.float32]
    """(2, H/2, W/2): a vector at twice the angle of the direction across the structure."""

    @property
    def score_map(self) -> NDArray[np.uint8]:
        """The (H, W) plane of scores, which stages change in place."""
        return np.asarray(self.planes[Channel.SCORE])


def make_stack(view: View, sharpening: float, native_diameter: bool = False) -> Stack:
    """Compute the feature planes of a view. The score map starts at 0.

    `sharpening`, 0..1, is the share of broad shading to remove from the green contrast. With
    `native_diameter`, the diameter plane tells how coarse the camera is, and not the view's size.
    """
    canvas = Canvas.around(view)
    planes = np.empty((CHANNELS, *canvas.shape), np.uint8)
    green = contrast(canvas, 1, sharpening)
    red = contrast(canvas, 0, unit=green.strength)
    _half_pixel_planes(green.plane, planes[:4])
    planes[Channel.SCORE] = 0
    blur(red.plane, 1, reach_px=2)
    _to_levels(red.plane.ravel(), planes[Channel.RED].ravel())

    tensor = np.zeros((2, canvas.shape[0] // 2, canvas.shape[1] // 2), np.float32)
    smooth, blurred = green.plane, 0.0
    for scale, sigma in enumerate(SIGMAS_PX):
        extra = (sigma**2 - blurred**2) ** 0.5
        blur(smooth, extra, reach_px=int(2.5 * extra))
        blurred = sigma
        outputs = planes[Channel.SMOOTH + scale : Channel.CONTEXT : len(SIGMAS_PX)]
        _shape_planes(smooth, sigma, (1.0, 1.0, 0.5)[scale], tensor, *outputs)
    for component in tensor:
        blur(component, 1.1, reach_px=2)

    roughness = to_cells(cv2.absdiff(planes[Channel.GREEN], planes[Channel.SMOOTH]))
    noise = canvas.local_mean(roughness * canvas.cells_trusted, 1 / 30)
    depth = cv2.distanceTransform((canvas.cells_trusted > 0.99).view(np.uint8), cv2.DIST_L2, 3)
    slow: dict[Channel, Any] = {
        Channel.BRIGHTNESS: 128 + 100 * green.background,
        Channel.STRENGTH: 280 + 40 * np.log(green.strength),
        Channel.NOISE: 60 * np.log1p(noise),
        Channel.REDNESS: 128 + 150 * (red.background - green.background),
        Channel.BORDER: 30 * np.sqrt(depth + canvas.cells_trusted),
    }
    for channel, cells in slow.items():
        cv2.resize(np.clip(cells, 0, 254).astype(np.uint8), canvas.shape[::-1], dst=planes[channel])
    native_px = min(max(view.field.diameter_px, 512), 1216)
    planes[Channel.DIAMETER] = min((native_px if native_diameter else view.diameter_px) // 32, 254)
    return Stack(canvas, planes, tensor)


@inline
def squeeze(values: Any) -> Any:
    """Map float lanes to bytes, in order and finest near zero. Half the bytes lie within ±1."""
    return convert(127.5 + 127 * values / (absolute(values) + 1), np.uint8)


@inline
def _level(values: Any) -> Any:
    """Map lanes of contrast to bytes: nearly linear for vessels, with room for bright lesions."""
    bent = values / (1 + absolute(values) * 0.1)
    return convert(at_most(at_least(_ZERO_LEVEL + 0.5 + _LEVELS_PER_UNIT * bent, 0), 254), np.uint8)


@kernel
def _to_levels(values: Plane, out: Plane) -> None:
    for run in range(0, len(values), _RUN_PX):
        at = min(run, len(values) - _RUN_PX)
        store(out, at, _level(load(values, at, _RUN_PX)))


@inline
def _between(values: Plane, before: int, a: int, b: int, after: int) -> Any:
    near = load(values, a, _RUN_PX) + load(values, b, _RUN_PX)
    return 0.59375 * near - 0.09375 * (load(values, before, _RUN_PX) + load(values, after, _RUN_PX))


@kernel
def _half_pixel_planes(plane: Plane, out: Plane) -> None:
    """Write the plane and its three cubic interpolations at half a pixel's offset."""
    plane, out = borrow((plane, out))
    height, width = plane.shape
    values, lower = plane.ravel(), np.empty(width, np.float32)
    for y in range(height):
        above, row = max(y - 1, 0) * width, y * width
        below, further = min(y + 1, height - 1) * width, min(y + 2, height - 1) * width
        for run in range(0, width, _RUN_PX):
            x = min(run, width - _RUN_PX)
            store(lower, x, _between(values, above + x, row + x, below + x, further + x))
        for phase, line in ((0, plane[y]), (2, lower)):
            _to_levels(line, out[phase, y])
            shifted = out[phase + 1, y]
            shifted[0] = shifted[-2] = shifted[-1] = _ZERO_LEVEL
            for run in range(0, width - 3, _RUN_PX):
                x = min(run, width - 3 - _RUN_PX)
                store(shifted, x + 1, _level(_between(line, x, x + 1, x + 2, x + 3)))


@kernel
def _shape_planes(
    smooth: Plane,
    sigma: float,
    vote: float,
    tensor: Plane,
    level: Plane,
    valley: Plane,
    blob: Plane,
    slope: Plane,
) -> None:
    """Write one scale's level, curvatures and slope, and add its vote to the orientation."""
    smooth, tensor = borrow((smooth, tensor))
    level, valley, blob, slope = borrow((level, valley, blob, slope))
    f32, (height, width) = np.float32, smooth.shape
    curve, rise = f32(sigma * sigma), f32(sigma / 2)
    cosine, sine = np.zeros(width, np.float32), np.zeros(width, np.float32)
    for plane in (valley, blob, slope):
        plane[0] = plane[-1] = plane[:, 0] = plane[:, -1] = 127
    for y in (0, height - 1):
        _to_levels(smooth[y], level[y])
    for y in range(1, height - 1):
        _to_levels(smooth[y], level[y])
        above, row, below = smooth[y - 1], smooth[y], smooth[y + 1]
        valleys, blobs, slopes = valley[y], blob[y], slope[y]
        for run in range(1, width - 1, _RUN_PX):
            x = min(run, width - 1 - _RUN_PX)
            left, right = load(row, x - 1, _RUN_PX), load(row, x + 1, _RUN_PX)
            up, down = load(above, x, _RUN_PX), load(below, x, _RUN_PX)
            twice = 2 * load(row, x, _RUN_PX)
            xx, yy = (left + right - twice) * curve, (up + down - twice) * curve
            falling = load(above, x - 1, _RUN_PX) + load(below, x + 1, _RUN_PX)
            xy = (
                (falling - load(above, x + 1, _RUN_PX) - load(below, x - 1, _RUN_PX)) * curve * 0.25
            )
            dx, dy = (right - left) * rise, (down - up) * rise
            mean, gap = (xx + yy) * 0.5, (xx - yy) * 0.5
            radius = root(gap * gap + xy * xy)
            store(valleys, x, squeeze(3 * (mean + radius)))
            store(blobs, x, squeeze(5 * (mean - radius)))
            store(slopes, x, squeeze(4 * root(dx * dx + dy * dy) - 1.5))
            weight = at_least(mean + radius, 0) * 2
            store(cosine, x, weight * gap + 0.15 * (dx * dx - dy * dy))
            store(sine, x, weight * xy + 0.3 * dx * dy)
        for total, line in ((tensor[0, y // 2], cosine), (tensor[1, y // 2], sine)):
            for x in range(width // 2):
                total[x] += f32(vote) * (line[2 * x] + line[2 * x + 1])
