"""Trace the disc's outline: along rays from its centre, score which places are inside it.

The rays are sampled at equal steps of log radius, so a larger disc is only shifted along them.
"""

import cv2
import numpy as np

from funduswatch.forest.stack import look_up, score
from funduswatch.forest.sweep import Sweep
from funduswatch.forest.walk import Lookup
from funduswatch.retina.landmarks.disc import Circle
from funduswatch.retina.landmarks.maps import to_bytes
from funduswatch.retina.landmarks.thumbnail import LOG_LEVELS, Plane, Point, Thumbnail, values_at

RAYS = 64
STEP = 0.035
"""The difference in log radius between neighbours on a ray."""
REACH = 14
"""How many steps the edge may lie inside or outside the first guess."""

ANGLES = np.arange(RAYS) * (2 * np.pi / RAYS)
RED, GREEN, HUE, VESSELS = 3, 8, 12, 15
"""The planes of `ray_planes` that hold levels, where most hold slopes."""

_DIRECTIONS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
_STEPS = np.arange(-32, 29)
_IS_UPRIGHT = np.abs(_DIRECTIONS[:, 0]) < 0.5
_CANDIDATES = np.tile(np.abs(_STEPS) <= REACH, (RAYS, 1))
_NEAR, _FAR = (-6, -3, -1, 0, 1, 3, 6), (-14, -8, -4, 0, 4, 8, 14)
# For each plane of `ray_planes`, the steps along the ray at which it is read.
_READ: tuple[tuple[int, ...], ...] = (_NEAR, _NEAR, (-4, 0, 4), _FAR, (-10, 0, 10)) * 2
_READ += (_NEAR, _NEAR, _FAR, _FAR)
_READ += ((-3, 0, 3), (-8, 0, 8), (-8, 0, 8), (-3, 0, 3), (0,), (0,))
TAPS = np.array([(plane, 0, step) for plane, steps in enumerate(_READ) for step in steps])

_PASSES = 2
_HARMONICS = 2
"""Of the outline's log radius. Two allow an oval that is off centre."""


def outline_features(thumbnail: Thumbnail, guess: Circle) -> Lookup:
    """Return the features of the 2 * `REACH` + 1 places on each of the `RAYS`, ray by ray."""
    return look_up(to_bytes(ray_planes(thumbnail, guess)), TAPS, _CANDIDATES)


def trace_outline(thumbnail: Thumbnail, guess: Circle, forest: Sweep) -> Point:
    """Return the (`RAYS`, 2) outline of the disc near `guess`, in the thumbnail's pixels."""
    for _ in range(_PASSES):
        scores = score(forest, outline_features(thumbnail, guess)).reshape(RAYS, -1)
        # A disc is seldom wider than it is tall, whereas atrophy mostly lies to its side.
        height = _edge_steps(scores)[_IS_UPRIGHT].mean()
        too_wide = np.maximum(np.arange(-REACH, REACH + 1) - height, 0) * np.abs(_DIRECTIONS[:, :1])
        spectrum = np.fft.rfft(_edge_steps(scores - too_wide))
        spectrum[_HARMONICS + 1 :] = 0
        outline = _points(guess, np.fft.irfft(spectrum)[:, None])[:, 0]
        guess = enclosed_circle(outline)
    return outline


def enclosed_circle(outline: Point) -> Circle:
    """Return the circle with the centre and the area of an (N, 2) polygon."""
    moments = cv2.moments(outline.astype(np.float32))
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    return Circle(centre, 2 * float(np.sqrt(moments["m00"] / np.pi)))


def outline_of(mask: Plane) -> Point:
    """Return the (N, 2) outline of the largest patch of an (H, W) mask that is not empty."""
    # Tracing at twice the size keeps within a quarter of a pixel of the pixels' outer edges.
    doubled = mask.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return np.asarray(max(contours, key=cv2.contourArea)[:, 0] / 2 - 0.25)


def _edge_steps(scores: Plane) -> Plane:
    """Where the edge lies on each ray: a sure place moves it half a step out, or in."""
    return np.asarray(np.tanh(0.75 * scores).sum(axis=1) / 2)


def _points(guess: Circle, steps: Plane) -> Point:
    """The (`RAYS`, N, 2) points that lie (1 or `RAYS`, N) steps outside a circle."""
    radii = guess.diameter_px / 2 * np.exp(STEP * steps)
    return np.asarray(guess.centre_px + radii[..., None] * _DIRECTIONS[:, None])


def _around(plane: Plane, sigma_rays: float, sigma_steps: float = 0.7) -> Plane:
    """Blur across the rays, which close up into a ring, and along them."""
    margin = int(2.5 * sigma_rays + 0.5)
    ring = np.concatenate([plane[-margin:], plane, plane[:margin]])
    size = 2 * int(2.5 * sigma_steps + 0.5) + 1, 2 * margin + 1
    blurred = cv2.GaussianBlur(ring, size, sigmaX=sigma_steps, sigmaY=sigma_rays)
    return blurred[margin:-margin]


def _fall(plane: Plane, steps: int) -> Plane:
    """How much a plane falls from `steps` inside each place to as many outside it."""
    fall = np.zeros_like(plane)
    fall[:, steps:-steps] = plane[:, : -2 * steps] - plane[:, 2 * steps :]
    return fall


def ray_planes(thumbnail: Thumbnail, guess: Circle) -> Plane:
    """Return (planes, `RAYS`, steps) of light, colour and vessels, scaled to their own spread."""
    points = _points(guess, _STEPS[None])
    core = values_at(thumbnail.core, points).astype(np.float32)
    vessels = values_at(thumbnail.vessels, points) / np.float32(255)
    logs = cv2.split(cv2.LUT(values_at(thumbnail.rgb, points), LOG_LEVELS))
    # Vessels and the surround weigh almost nothing, so the blurs fill them in from beside them.
    weight = core * (np.float32(1.02) - _around(vessels, 0.5).clip(0, 0.6) / np.float32(0.6))
    weight += np.float32(1e-4)
    sums = cv2.merge([weight, *(weight * plane for plane in logs)])
    sectors = _around(sums, 4)
    fine, wide = cv2.split(_around(sums, 1) + np.float32(0.05) * sectors), cv2.split(sectors)
    ring_weight = weight.sum(axis=0, keepdims=True)

    def scaled(mix: tuple[float, ...], floor: float) -> tuple[Plane, Plane, Plane]:
        """A mixture of the logs on one ray, on a sector and on the whole ring, standardised."""
        ray, sector = (
            sum(np.float32(k) * blurred[index + 1] for index, k in enumerate(mix) if k) / blurred[0]
            for blurred in (fine, wide)
        )
        ring = (ray * weight).sum(axis=0, keepdims=True) / ring_weight
        mean = (ring * ring_weight).sum() / ring_weight.sum()
        spread = np.sqrt((weight * (ray - mean) ** 2).sum() / ring_weight.sum()) + np.float32(floor)
        return (ray - mean) / spread, (sector - mean) / spread, (ring - mean) / spread

    planes = []
    for mix in ((1, 0, 0), (0, 1, 0)):
        ray, sector, ring = scaled(mix, 0.02)
        planes += [6 * _fall(ray, 1), 4 * _fall(sector, 2), 4 * _fall(ring, 2), 2 * ray]
        planes.append(2 * (sector - ring))
    slope = _fall(ray, 1)
    blue, _, _ = scaled((0, 0.3, 0.7), 0.03)
    hue, _, hue_ring = scaled((1, -1, 0), 0.02)
    planes += [4 * _fall(blue, 2), 4 * _fall(hue, 2), 2 * hue, 10 * _around(np.abs(slope), 2, 1.5)]
    planes += [4 * _fall(hue_ring, 2), 4 * _around(vessels, 1, 1), 10 * _around(vessels, 5, 3)]
    planes += [16 * _fall(_around(slope, 1.5), 1), core, np.abs(_DIRECTIONS[:, :1])]
    stack = np.empty((len(planes), *core.shape), np.float32)
    for index, plane in enumerate(planes):
        stack[index] = plane
    return stack
