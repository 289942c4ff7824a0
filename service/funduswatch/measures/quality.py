"""Score a photograph's quality, and flag what makes its segmentation suffer.

`python -m benchmarks.quality` shows how the limits below follow from degraded training images.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.values import Flag, Measurements, Quality

_DIAMETER_PX = 512
_RIM_PX = 12
_SHADOW_LEVEL = 12
_CLIPPED_LEVEL = 245
# The nearest that a camera's even crop comes to the centre, in radii: top and bottom, then sides.
_USUAL_CROP_RADII = (0.6, 0.68)


@dataclass(frozen=True)
class Limit:
    flag: Flag
    score: str
    value: float
    is_floor: bool

    def is_passed_by(self, scores: dict[str, float]) -> bool:
        score = scores[self.score]
        return score < self.value if self.is_floor else score > self.value


LIMITS = (
    Limit(Flag.TOO_DARK, "brightness_level", 15, is_floor=True),
    Limit(Flag.TOO_DARK, "shadow_fraction", 0.4, is_floor=False),
    Limit(Flag.OVER_EXPOSED, "clipped_fraction", 0.1, is_floor=False),
    Limit(Flag.BLURRED_OR_HAZY, "contrast_ratio", 0.02, is_floor=True),
    Limit(Flag.BLURRED_OR_HAZY, "sharpness_ratio", 0.3, is_floor=True),
    Limit(Flag.BLURRED_OR_HAZY, "contrast_to_noise_ratio", 2, is_floor=True),
    Limit(Flag.FIELD_CUT_OFF, "field_missing_fraction", 0.08, is_floor=False),
    Limit(Flag.FEW_VESSELS, "centre_line_length_field_diameters", 7, is_floor=True),
)


def assess_quality(
    rgb: NDArray[np.uint8],
    fov: NDArray[np.bool_],
    centre_px: tuple[float, float],
    measurements: Measurements,
    *,
    is_grey_of_unknown_kind: bool = False,
) -> Quality:
    diameter_px = measurements.field_diameter_px
    left, top, width, height = cv2.boundingRect(fov.view(np.uint8))
    box = slice(top, top + height), slice(left, left + width)
    size = [max(1, round(side * _DIAMETER_PX / diameter_px)) for side in (width, height)]
    # Green holds nearly all of the vessels' contrast, and red is often clipped at no cost.
    fine = cv2.extractChannel(cv2.resize(rgb[box], (2 * size[0], 2 * size[1])), 1)
    green = cv2.resize(fine.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    field = cv2.resize(fov[box].view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    x, y = centre_px
    reach_px = (max(y - top, top + height - y), max(x - left, left + width - x))
    scores = {
        **_picture_scores(green, field),
        "field_missing_fraction": _missing(int(np.count_nonzero(fov)), reach_px, diameter_px / 2),
        "centre_line_length_field_diameters": measurements.centre_line_length_field_diameters,
    }
    scores = {name: round(float(score), 4) for name, score in scores.items()}
    raised = {limit.flag for limit in LIMITS if limit.is_passed_by(scores)}
    if is_grey_of_unknown_kind:
        raised.add(Flag.GREY_UNKNOWN_KIND)
    return Quality(tuple(flag for flag in Flag if flag in raised), scores)


def _picture_scores(green: NDArray[Any], field: NDArray[Any]) -> dict[str, Any]:
    rim = np.ones((2 * _RIM_PX + 1,) * 2, np.uint8)
    inner = cv2.erode(field, rim, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    inside = (inner if inner[::2, ::2].any() else np.ones_like(field))[::2, ::2] > 0
    fine, middle, wide = (cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (1, 2, 4))
    level, fine, middle, wide = (plane[::2, ::2][inside] for plane in (green, fine, middle, wide))
    # Vessels are the darkest twentieth of each band, and noise is what most pixels differ by.
    thin, thick = (float(np.percentile(band, 97)) for band in (middle - fine, wide - middle))
    noise = np.median(np.abs(level - fine))
    return {
        "brightness_level": np.median(level),
        "shadow_fraction": np.mean(middle < _SHADOW_LEVEL),
        "clipped_fraction": np.mean(level > _CLIPPED_LEVEL),
        "contrast_ratio": np.percentile((wide - fine) / (wide + _SHADOW_LEVEL), 97),
        "sharpness_ratio": thin / max(thick, 0.01),
        "contrast_to_noise_ratio": thick / max(noise, 0.05),
    }


def _missing(area_px: int, reach_px: tuple[float, float], radius_px: float) -> float:
    """The share of the circle that is absent, beyond an even crop of two opposite sides."""
    bands = [
        min(1.0, max(reach / radius_px, usual))
        for reach, usual in zip(reach_px, _USUAL_CROP_RADII, strict=True)
    ]
    half = min(bands)
    expected_px = 2 * radius_px**2 * (math.asin(half) + half * math.sqrt(1 - half**2))
    return max(0.0, 1 - area_px / expected_px)
