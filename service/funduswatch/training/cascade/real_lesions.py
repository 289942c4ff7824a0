"""Cut real lesions out of photographs that have no vessel labels, and paste them onto others.

The photographs' vessels are model-labelled and painted out first, so a patch holds exudates,
haemorrhages, scars or the disc's rim, and the labels of the picture that receives it stay true.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.field import Field
from funduswatch.retina.tasks import load_model
from funduswatch.retina.vessels.segmentation import segment_pixels
from funduswatch.retina.vessels.view import make_view

Patch = NDArray[np.int8]
"""(side, side, 2): the log of the factors on red and on green, times `_LEVELS_PER_LOG`."""

_LABELLER = "cascade@2"
"""A fixed version, so that a fit does not change with the default model."""
_DIAMETER_PX, _SIDE_PX = 864, 192
_LEVELS_PER_LOG = 100
_PATCHES_EACH = 3
_MIN_VESSEL_LENGTH_PX = 50
"""Shorter marks among lesions are the labeller's mistakes, which are what the fit should see."""
_MIN_CONTRAST = 0.1
_MIN_LESION_PIXELS = 400


def cut_lesions(rgb: NDArray[np.uint8], field: Field) -> list[Patch]:
    """Return up to three patches with the most lesions in an (H, W, 3) photograph."""
    view = make_view(rgb, field, _DIAMETER_PX)
    found = segment_pixels(rgb, field, load_model(_LABELLER)).probability_u8 > 50
    vessels = _dilated(_long_parts(view.reduce(found) > 60), 2)
    depth = cv2.distanceTransform(np.pad(view.inside, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    light = _filled(np.log(view.rgb[..., :2] + np.float32(10)), (depth > 10) & ~vessels)
    contrast = (light - _background(light)) * np.clip(depth / 40 - 0.5, 0, 1)[..., None]
    lesions = np.abs(cv2.GaussianBlur(contrast[..., 1], (0, 0), 1.5)) > _MIN_CONTRAST
    contrast *= cv2.GaussianBlur(_dilated(lesions, 5).astype(np.float32), (0, 0), 3)[..., None]
    edge = np.minimum(np.arange(_SIDE_PX), np.arange(_SIDE_PX)[::-1]) / 28
    fade = np.outer(*[np.sin(np.minimum(edge, 1) * np.pi / 2) ** 2] * 2)[..., None]
    half = _SIDE_PX // 2
    contrast = np.pad(contrast, ((half, half), (half, half), (0, 0)))
    # Ragged lesions have the most outline, and are the ones that are mistaken for vessels.
    outline = (_dilated(lesions, 1) & ~lesions & ~vessels).astype(np.float32)
    amounts = cv2.boxFilter(outline, -1, (2 * half * 3 // 4,) * 2, normalize=False)
    patches: list[Patch] = []
    while len(patches) < _PATCHES_EACH and amounts.max() > _MIN_LESION_PIXELS:
        y, x = divmod(int(amounts.argmax()), amounts.shape[1])
        patch = contrast[y : y + _SIDE_PX, x : x + _SIDE_PX] * fade * _LEVELS_PER_LOG
        patches.append(np.rint(patch.clip(-127, 127)).astype(np.int8))
        cv2.circle(amounts, (x, y), _SIDE_PX * 3 // 4, 0, cv2.FILLED)
    return patches


def paste_lesions(
    light: NDArray[np.float32], patches: Sequence[Patch], rng: np.random.Generator
) -> None:
    """Multiply a few patches into an (H, W, 3) picture in place, at random sizes and strengths."""
    for _ in range(rng.integers(3, 12)):
        patch = np.rot90(patches[int(rng.integers(len(patches)))], int(rng.integers(4)))
        side = int(_SIDE_PX * light.shape[1] / _DIAMETER_PX * rng.uniform(0.7, 1.6))
        room = np.subtract(light.shape[:2], side)
        if room.min() > 0:
            gains = (
                rng.uniform(0.6, 1.5) / _LEVELS_PER_LOG * np.array([rng.uniform(0.7, 1.5), 1, 1])
            )
            logs = cv2.resize((patch[..., [0, 1, 1]] * gains).astype(np.float32), (side, side))
            top, left = rng.integers(room)
            light[top : top + side, left : left + side] *= np.exp(logs)


def _dilated(mask: NDArray[np.bool_], radius_px: int) -> NDArray[np.bool_]:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return np.asarray(cv2.dilate(mask.view(np.uint8), disc) > 0)


def _long_parts(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    _, parts, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    lengths = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT])
    return np.asarray(mask & (lengths >= _MIN_VESSEL_LENGTH_PX).take(np.asarray(parts, int)))


def _filled(light: NDArray[Any], known: NDArray[np.bool_]) -> NDArray[Any]:
    """Replace unknown pixels by the mean of known ones: near ones if there are any, else far."""
    weights = cv2.merge([known.astype(np.float32)] * 2)
    filled: Any = np.float32(light[known].mean(axis=0) if known.any() else 0)
    for side in (61, 17, 7):
        total, area = (
            cv2.blur(cv2.blur(x, (side, side)), (side, side)) for x in (light * weights, weights)
        )
        filled = (total + 0.02 * filled) / (area + 0.02)
    return np.where(known[..., None], light, filled)


def _background(light: NDArray[Any]) -> NDArray[Any]:
    """The median over about 120 px, which is wider than most lesions."""
    small = (45 * light[::4, ::4]).astype(np.uint8)
    median = cv2.merge([cv2.medianBlur(plane, 31) for plane in cv2.split(small)])
    smooth = cv2.GaussianBlur((median + np.float32(0.5)) / 45, (0, 0), 3)
    return cv2.resize(smooth, light.shape[1::-1])
