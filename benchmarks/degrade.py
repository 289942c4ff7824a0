"""Spoil a good photograph in the ways that real ones go wrong, from slightly to badly."""

from collections.abc import Iterator

import cv2
import numpy as np

from funduswatch.measures.flags import Flag
from funduswatch.retina.field import Field
from funduswatch.training.cascade.augment import as_jpeg


def degradations(rgb: np.ndarray, field: Field) -> Iterator[tuple[Flag, str, np.ndarray]]:
    """Each spoilt picture, with the flag that names its fault, and its own name."""
    for flag, name, pixels in _spoil(rgb.astype(np.float32), field):
        yield flag, name, (pixels + 0.5).clip(0, 255).astype(np.uint8)


def _spoil(rgb: np.ndarray, field: Field) -> Iterator[tuple[Flag, str, np.ndarray]]:
    inside = field.mask[..., None]
    noise = np.random.default_rng(0).standard_normal(rgb.shape, np.float32) * inside
    across = (np.arange(rgb.shape[1], dtype=np.float32) - field.centre_px[0]) / field.diameter_px
    across = across[:, None]
    for gain in (0.3, 0.15, 0.08, 0.04):
        yield Flag.TOO_DARK, f"exposure x{gain}", rgb * gain
    for gain in (0.3, 0.15, 0.08):
        yield Flag.TOO_DARK, f"exposure x{gain} with sensor noise", rgb * gain + 2 * noise
    for edge in (0.1, -0.1):
        shade = np.clip(0.5 - 8 * (across - edge), 0.03, 1)
        yield Flag.TOO_DARK, f"shadow from {edge}", rgb * shade + noise
    for gain in (1.7, 2.3, 3, 4, 6):
        yield Flag.OVER_EXPOSED, f"exposure x{gain}", rgb * gain
    for share in (0.002, 0.003, 0.0045, 0.006, 0.01):
        blurred = cv2.GaussianBlur(rgb, (0, 0), share * field.diameter_px)
        yield Flag.BLURRED_OR_HAZY, f"defocus {share}", blurred
        if share in (0.003, 0.006):
            yield Flag.BLURRED_OR_HAZY, f"defocus {share} with sensor noise", blurred + 2 * noise
    for share in (0.015, 0.03):
        shaken = cv2.blur(rgb, (round(share * field.diameter_px), 1))
        yield Flag.BLURRED_OR_HAZY, f"shake {share}", shaken
    for veil in (0.5, 0.75, 0.9):
        hazy = rgb + veil * inside * (np.float32([200, 170, 150]) - rgb)
        yield Flag.BLURRED_OR_HAZY, f"haze {veil}", hazy
        yield Flag.BLURRED_OR_HAZY, f"haze {veil} with sensor noise", hazy + 2 * noise
    for sigma in (8, 20):
        yield Flag.BLURRED_OR_HAZY, f"noise {sigma}", rgb + sigma * noise
    for quality in (20, 8):
        yield Flag.BLURRED_OR_HAZY, f"JPEG {quality}", as_jpeg(rgb.astype(np.uint8), quality)
    for offset in (100, 160):
        yield Flag.OVER_EXPOSED, f"lifted by {offset}", rgb + offset * inside
    yield Flag.TOO_DARK, "gamma 3", 255 * (rgb / 255) ** 3
    for edge in (0.3, 0.1):
        yield Flag.FIELD_CUT_OFF, f"cut at {edge}", rgb * (across < edge)
