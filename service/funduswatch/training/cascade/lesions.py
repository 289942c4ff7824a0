"""Paint things that look a little like vessels and are not, since the labelled sets hold few."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray


def add_lesions(light: NDArray[np.float32], rng: np.random.Generator) -> None:
    """Paint haemorrhages, exudates, reflections and scars onto an (H, W, 3) picture, in place."""
    unit = light.shape[1] / 700
    for _ in range(rng.integers(3, 40)):
        radius = unit * np.exp(rng.uniform(np.log(1.5), np.log(28)))
        depth = rng.uniform(0.1, 0.45)
        _paint(light, _blot(radius, rng), (-depth * rng.uniform(0.1, 0.6), -depth, -depth / 2), rng)
    for _ in range(rng.integers(0, 8)):
        gain = rng.uniform(0.15, 0.7)
        tint = gain * rng.uniform(0.2, 0.7), gain, gain * rng.uniform(0.3, 1.5)
        _paint(light, _speckles(unit * rng.uniform(10, 60), unit, rng), tint, rng)
    for _ in range(rng.integers(0, 4)):
        gain = rng.uniform(0.15, 0.6)
        _paint(light, _blot(unit * rng.uniform(4, 40), rng), (gain / 2, gain, gain), rng)
    for _ in range(rng.integers(0, 4)):
        _paint(light, _rimmed(unit * rng.uniform(12, 55), unit, rng), (0.6, 1, 0.8), rng)


def add_choroid(light: NDArray[np.float32], rng: np.random.Generator) -> None:
    """Let the choroid show through, as in a pale or tessellated fundus: wide, blurred bands."""
    side = 350
    bands: NDArray[Any] = np.zeros((side, side), np.float32)
    for _ in range(rng.integers(1, 4)):
        # The contours of noise wind like vessels, and stretching the noise makes them run together.
        knots = (rng.uniform(14, 40) * rng.uniform(0.4, 1, 2)).astype(int)
        level = _noise(side, knots, rng)
        distance = np.abs(level) / (np.hypot(*np.gradient(level)) + 0.01)
        bands += np.clip(rng.uniform(1.2, 3.5) - distance, 0, 1)
    bands = cv2.GaussianBlur(np.minimum(bands, 1.3), (0, 0), rng.uniform(0.9, 2))
    bands = (bands - bands.mean()) * np.clip(0.5 + 0.5 * _noise(side, 5, rng), 0, 1)
    green = rng.choice((-1, 1)) * rng.uniform(0.03, 0.2)
    tint = np.array([green * rng.uniform(0.3, 1) + rng.uniform(0, 0.12), green, green * 0.7], "f4")
    light *= cv2.resize(1 + bands[..., None] * tint, light.shape[1::-1])


def _rimmed(radius_px: float, unit_px: float, rng: np.random.Generator) -> NDArray[Any]:
    """A pale round patch with a dark arc at its edge, like a disc's pigment crescent or a scar."""
    side = 2 * int(1.5 * radius_px) + 5
    y, x = np.indices((side, side), np.float32) - side // 2
    beyond = (np.hypot(x, y * rng.uniform(0.85, 1.15)) - radius_px) / unit_px
    beyond += rng.uniform(0.3, 1.5) * _noise(side, int(rng.integers(6, 20)), rng)
    width = rng.uniform(1.5, 5)
    arc = np.exp(-((beyond / width) ** 2)) * np.clip(0.5 + 0.6 * _noise(side, 4, rng), 0, 1)
    pale = np.clip(-beyond / width, 0, 1)
    return np.asarray(rng.uniform(0.12, 0.7) * pale - rng.uniform(0.03, 0.25) * arc)


def _blot(radius_px: float, rng: np.random.Generator) -> NDArray[Any]:
    """A ragged, somewhat long patch: 1 in its middle and 0 outside."""
    side = 2 * int(2 * radius_px) + 5
    y, x = (np.indices((side, side), np.float32) - side // 2) / np.float32(radius_px)
    angle, stretch = rng.uniform(0, np.pi), rng.uniform(1, 2.5)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    ragged = rng.uniform(0.05, 0.3) * _noise(side, int(rng.integers(4, 12)), rng)
    edge = 1 - np.hypot(along, across * stretch) + ragged
    return np.asarray(np.clip(edge * min(radius_px / 1.5, rng.uniform(1.2, 6)), 0, 1))


def _speckles(radius_px: float, unit_px: float, rng: np.random.Generator) -> NDArray[Any]:
    """A cluster of spots, the gaps between which look like short vessels."""
    cluster = _blot(radius_px, rng)
    spots = _noise(len(cluster), int(len(cluster) / (unit_px * rng.uniform(2.5, 8))) + 2, rng)
    return np.asarray(np.clip((spots + cluster - rng.uniform(0.6, 1.6)) * 1.5, 0, 1) * cluster)


def _noise(side: int, knots: int | NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    values = rng.standard_normal(np.broadcast_to(knots, 2), np.float32)
    return cv2.resize(values, (side, side), interpolation=cv2.INTER_CUBIC)


def _paint(
    light: NDArray[np.float32],
    shape: NDArray[Any],
    gains: tuple[float, float, float],
    rng: np.random.Generator,
) -> None:
    room = np.subtract(light.shape[:2], shape.shape)
    if room.min() > 0:
        top, left = rng.integers(room)
        light[top : top + len(shape), left : left + len(shape)] *= 1 + shape[..., None] * gains
