"""The stack of byte planes that every stage of the cascade reads."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.retina.vessels.cascade.contrast import Canvas, Plane, contrast, to_cells
from funduswatch.retina.vessels.view import View

SIGMAS_PX = (1.0, 2.0, 4.0)
_LEVELS_PER_UNIT = 22
_ZERO_LEVEL = 150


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
    smooth = cv2.GaussianBlur(red.plane, (5, 5), 1, dst=red.plane)
    _to_levels(smooth.ravel(), planes[Channel.RED].ravel())

    tensor = np.zeros((2, canvas.shape[0] // 2, canvas.shape[1] // 2), np.float32)
    source, blurred = green.plane, 0.0
    for scale, sigma in enumerate(SIGMAS_PX):
        extra = (sigma**2 - blurred**2) ** 0.5
        side = 2 * int(2.5 * extra) + 1
        source = cv2.GaussianBlur(source, (side, side), extra, dst=smooth)
        blurred = sigma
        _to_levels(smooth.ravel(), planes[Channel.SMOOTH + scale].ravel())
        outputs = (planes[first + scale] for first in (Channel.VALLEY, Channel.BLOB, Channel.SLOPE))
        _shape_planes(smooth, sigma, (1.0, 1.0, 0.5)[scale], tensor, *outputs)
    for component in tensor:
        cv2.GaussianBlur(component, (5, 5), 1.1, dst=component)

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
def squeeze(value: np.float32) -> np.uint8:
    """Map any value to a byte, in order and finest near zero. Half the bytes lie within ±1."""
    return np.uint8(np.float32(127.5) + np.float32(127) * value / (abs(value) + np.float32(1)))


@inline
def _level(value: np.float32) -> np.uint8:
    """Map contrast to a byte: nearly linear for vessels, with room for bright lesions."""
    f32 = np.float32
    bent = value / (f32(1) + abs(value) * f32(0.1))
    return np.uint8(
        min(max(f32(_ZERO_LEVEL + 0.5) + f32(_LEVELS_PER_UNIT) * bent, f32(0)), f32(254))
    )


@kernel
def _to_levels(values: Plane, out: Plane) -> None:
    for i in range(len(values)):
        out[i] = _level(values[i])


@inline
def _between(before: np.float32, a: np.float32, b: np.float32, after: np.float32) -> np.float32:
    return np.float32(0.59375) * (a + b) - np.float32(0.09375) * (before + after)


@kernel
def _half_pixel_planes(plane: Plane, out: Plane) -> None:
    """Write the plane and its three cubic interpolations at half a pixel's offset."""
    height, width = plane.shape
    lower = np.empty(width, np.float32)
    for y in range(height):
        above, row = plane[max(y - 1, 0)], plane[y]
        below, further = plane[min(y + 1, height - 1)], plane[min(y + 2, height - 1)]
        for x in range(width):
            lower[x] = _between(above[x], row[x], below[x], further[x])
        for phase, line in ((0, row), (2, lower)):
            _to_levels(line, out[phase, y])
            shifted = out[phase + 1, y]
            shifted[0] = shifted[-2] = shifted[-1] = _ZERO_LEVEL
            for x in range(width - 3):
                shifted[x + 1] = _level(_between(line[x], line[x + 1], line[x + 2], line[x + 3]))


@kernel
def _shape_planes(
    smooth: Plane,
    sigma: float,
    vote: float,
    tensor: Plane,
    valley: Plane,
    blob: Plane,
    slope: Plane,
) -> None:
    """Write one scale's curvatures and slope, and add its vote on the orientation to `tensor`."""
    f32 = np.float32
    height, width = smooth.shape
    curve, rise = f32(sigma * sigma), f32(sigma / 2)
    votes = np.zeros((2, width), np.float32)
    cosine, sine = votes[0], votes[1]
    for plane in (valley, blob, slope):
        plane[0] = plane[-1] = plane[:, 0] = plane[:, -1] = 127
    for y in range(1, height - 1):
        above, row, below = smooth[y - 1], smooth[y], smooth[y + 1]
        valleys, blobs, slopes = valley[y], blob[y], slope[y]
        for x in range(width - 2):
            xx = (row[x] + row[x + 2] - f32(2) * row[x + 1]) * curve
            yy = (above[x + 1] + below[x + 1] - f32(2) * row[x + 1]) * curve
            xy = (above[x] + below[x + 2] - above[x + 2] - below[x]) * curve * f32(0.25)
            dx, dy = (row[x + 2] - row[x]) * rise, (below[x + 1] - above[x + 1]) * rise
            mean, gap = (xx + yy) * f32(0.5), (xx - yy) * f32(0.5)
            radius = np.sqrt(gap * gap + xy * xy)
            valleys[x + 1] = squeeze(f32(3) * (mean + radius))
            blobs[x + 1] = squeeze(f32(5) * (mean - radius))
            slopes[x + 1] = squeeze(f32(4) * np.sqrt(dx * dx + dy * dy) - f32(1.5))
            weight = max(mean + radius, f32(0)) * f32(2)
            cosine[x + 1] = weight * gap + f32(0.15) * (dx * dx - dy * dy)
            sine[x + 1] = weight * xy + f32(0.3) * dx * dy
        for part in range(2):
            total, line = tensor[part, y // 2], votes[part]
            for x in range(width // 2):
                total[x] += f32(vote) * (line[2 * x] + line[2 * x + 1])
