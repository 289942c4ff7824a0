"""Make a photograph look as if another camera had taken it, of another patient."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.training.cascade.artefacts import add_eyelashes, add_reflex, add_text
from funduswatch.training.cascade.lesions import add_choroid, add_lesions
from funduswatch.training.cascade.real_lesions import Patch, paste_lesions

Picture = NDArray[Any]
Rng = np.random.Generator


def another_camera(
    rgb: Picture,
    inside: NDArray[np.bool_],
    centre_lines: Picture,
    patches: Sequence[Patch],
    rng: Rng,
) -> Picture:
    """Return an (H, W, 3) photograph with a random few of the faults below.

    `centre_lines` is (H, W): half the vessel's width in pixels on its centre line, and elsewhere 0.
    """
    light: Picture = rgb.astype(np.float32)
    mean = np.array(cv2.mean(rgb, inside.view(np.uint8))[:3], np.float32) + 1
    if rng.random() < 0.45:
        add_choroid(light, rng)
    if rng.random() < 0.2:
        add_reflex(light, centre_lines, rng)
    if rng.random() < 0.4:
        add_lesions(light, rng)
    if patches and rng.random() < 0.45:
        paste_lesions(light, patches, rng)
    if rng.random() < 0.2:
        add_eyelashes(light, rng)
    if rng.random() < 0.5:  # Other colour filters.
        mixing = np.eye(3) + rng.uniform(-0.08, 0.25, (3, 3)) * (1 - np.eye(3))
        mixing *= mean[:, None] / mean / mixing.sum(axis=1, keepdims=True)
        light = cv2.transform(light, mixing)
    if rng.random() < 0.4:  # Poor focus, or a cloudy lens.
        light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.4, 1.3) * len(light) / 700)
    if rng.random() < 0.35:  # Haze.
        haze = np.clip(rng.uniform(0.1, 0.55) + 0.15 * _smooth_noise(light, 4, rng), 0, 0.8)
        light = cv2.blendLinear(np.broadcast_to(mean, light.shape).copy(), light, haze, 1 - haze)
    if rng.random() < 0.4:  # Uneven light.
        light *= cv2.merge([np.exp(0.25 * _smooth_noise(light, 4, rng))] * 3)
    if rng.random() < 0.35:
        light = _dim_rim(light, mean, rng)
    if rng.random() < 0.55:
        light *= cv2.merge([_soft_border(inside, rng)] * 3)
    if rng.random() < 0.6:  # Sensor noise and film grain.
        grain = np.empty_like(light)
        cv2.setRNGSeed(int(rng.integers(2**31)))
        cv2.randn(grain, np.zeros(3), np.ones(3))
        grain = cv2.transform(grain, np.eye(3) * 0.6 + rng.uniform(0, 0.5))
        if (size := rng.uniform(0, 1)) > 0.4:
            grain = cv2.GaussianBlur(grain, (5, 5), size) * np.float32(2.5 * size)
        light += grain * np.float32(mean[1] * rng.uniform(0.003, 0.025))
    if rng.random() < 0.15:
        add_text(light, mean, rng)
    if rng.random() < 0.25:  # A camera's own sharpening.
        amount = rng.uniform(0.3, 1.2)
        light = cv2.addWeighted(light, 1 + amount, cv2.GaussianBlur(light, (7, 7), 1.2), -amount, 0)
    darkest = -1.8 if rng.random() < 0.15 else -0.7
    exposure = np.exp(rng.uniform(darkest, 0.5) + rng.normal(0, 0.15, 3))
    rgb = cv2.convertScaleAbs(cv2.max(cv2.transform(light, np.diag(exposure)), 0))
    pivot = np.minimum(mean * exposure, 200)
    curve = pivot * (np.arange(256)[:, None] / pivot) ** np.exp(rng.uniform(-0.4, 0.4))
    return np.asarray(cv2.LUT(rgb, np.rint(curve.clip(0, 255)).astype(np.uint8)[None]))


def as_jpeg(rgb: Picture, quality: int) -> Picture:
    """Return (H, W, 3) bytes after saving them as a JPEG of `quality`, 1..100."""
    stream = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(stream, cv2.IMREAD_COLOR_RGB))


def _dim_rim(light: Picture, mean: Picture, rng: Rng) -> Picture:
    """Darken, veil and defocus the picture towards its rim, as a small pupil does."""
    height, width = light.shape[:2]
    y, x = np.mgrid[-1:1:64j, -1:1:64j] + rng.normal(0, 0.15, (2, 1, 1))
    outer = np.minimum(
        (rng.uniform(0.9, 1.25) * np.hypot(x, y * height / width)) ** rng.uniform(2, 5), 1
    )
    outer = cv2.resize(outer.astype(np.float32), (width, height))
    if rng.random() < 0.5:
        blurred = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.7, 1.8) * width / 700)
        light = cv2.blendLinear(blurred, light, outer, 1 - outer)
    loss = outer * np.float32(rng.uniform(0.5, 0.92))
    veil = np.broadcast_to(mean * np.float32(rng.uniform(0, 0.45)), light.shape).copy()
    return cv2.blendLinear(veil, light, loss, 1 - loss)


def _soft_border(inside: NDArray[np.bool_], rng: Rng) -> Picture:
    """Gains that fade the field out, as an optical stop does, where a digital mask cuts it off."""
    unit = inside.shape[1] / 700
    depth = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    depth = depth / np.float32(unit) + np.float32(rng.uniform(0, 2.5)) * _smooth_noise(
        depth, 3, rng
    )
    width = np.float32(np.exp(rng.uniform(np.log(3), np.log(22))))
    rise = np.clip((depth - np.float32(rng.uniform(-0.4, 0.15)) * width) / width, 0, 1)
    gains = 1 - np.float32(rng.uniform(0.5, 1)) * (1 - rise * rise * (3 - 2 * rise))
    if rng.random() < 0.4:  # A bright ring just inside it.
        ring = np.maximum(1 - np.abs(depth - width) / np.float32(rng.uniform(4, 30)), 0)
        gains *= 1 + np.float32(rng.uniform(0.1, 0.6)) * ring * ring
    return np.asarray(gains, np.float32)


def _smooth_noise(like: Picture, knots: int, rng: Rng) -> Picture:
    values = rng.standard_normal((knots, knots), np.float32)
    return cv2.resize(values, like.shape[1::-1], interpolation=cv2.INTER_CUBIC)
