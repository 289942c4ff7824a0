"""Paint what the light and the camera add to a retina: reflexes, eyelashes and text."""

import string
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_MIN_REFLEX_RADIUS_PX = 2.5


def add_reflex(
    light: NDArray[np.float32], centre_lines: NDArray[Any], rng: np.random.Generator
) -> None:
    """Brighten the middle of the wider vessels of an (H, W, 3) picture, in place.

    `centre_lines` is (H, W): half the vessel's width in pixels on its centre line, and elsewhere 0.
    """
    sigma = rng.uniform(0.8, 1.8)
    lines = np.clip(centre_lines - np.float32(_MIN_REFLEX_RADIUS_PX), 0, 2) / 2
    patchy = cv2.resize(rng.uniform(-0.3, 1.2, (12, 12)).astype(np.float32), lines.shape[::-1])
    reflex = cv2.GaussianBlur(lines * patchy.clip(0, 1), (0, 0), sigma) * np.float32(2.5 * sigma)
    # A reflex makes up for part of the vessel's darkness, however dark that is.
    darkness = cv2.max(cv2.blur(light, (41, 41)) - cv2.blur(light, (5, 5)), 0)
    light += darkness * cv2.merge([reflex * np.float32(rng.uniform(0.5, 1.3))] * 3)


def add_eyelashes(light: NDArray[np.float32], rng: np.random.Generator) -> None:
    """Paint a fan of blurred grey streaks from the rim of an (H, W, 3) picture, in place."""
    side = 256
    streaks = np.zeros((side, side), np.float32)
    bearing = rng.uniform(0, 2 * np.pi)
    for _ in range(rng.integers(3, 14)):
        place = bearing + rng.normal(0, 0.3)
        heading = bearing + rng.normal(0, 0.25) + np.linspace(0, rng.normal(0, 0.3), 12)
        steps = rng.uniform(2, 9) * np.column_stack([np.cos(heading), np.sin(heading)])
        path = side / 2 * (1 + np.array([np.cos(place), np.sin(place)])) - steps.cumsum(axis=0)
        depth, width = rng.choice((-1, -1, 1)) * rng.uniform(0.1, 0.4), int(rng.integers(2, 8))
        for index in range(len(path) - 1):
            start, end = np.rint(path[index : index + 2]).astype(int).tolist()
            cv2.line(streaks, start, end, depth * min(1, 2 - index / 5.5), width)
    blurred = cv2.GaussianBlur(streaks, (0, 0), rng.uniform(1, 2.5))
    light *= cv2.merge([1 + cv2.resize(blurred, light.shape[1::-1])] * 3)


def add_text(light: NDArray[np.float32], mean: NDArray[Any], rng: np.random.Generator) -> None:
    """Burn a few lines of text into an (H, W, 3) picture of (3,) `mean` colour, in place."""
    height, width = light.shape[:2]
    ink = np.zeros((height, width), np.uint8)
    for _ in range(rng.integers(1, 5)):
        text = "".join(rng.choice(list(string.ascii_letters + string.digits * 3 + " -/:"), 12))
        corner = int(rng.uniform(0, 0.7) * width), int(rng.uniform(0.05, 0.95) * height)
        size = rng.uniform(0.35, 1) * width / 700
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(ink, text, corner, font, size, 255, int(rng.integers(1, 3)), cv2.LINE_AA)
    colour = 0 if rng.random() < 0.25 else mean.max() * rng.uniform(1.2, 2) * rng.uniform(0.6, 1, 3)
    at = np.nonzero(ink)
    light[at] += (colour - light[at]) * (ink[at] / 255)[:, None]
