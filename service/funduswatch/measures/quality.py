"""Score a photograph's quality, and flag what makes its segmentation suffer.

`python -m benchmarks.quality` shows how the limits below follow from degraded training images.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.catalogue import Measurements
from funduswatch.measures.flags import Flag, Quality

_DIAMETER_PX = 512
_RIM_PX = 12
_SHADOW_LEVEL = 12
_CLIPPED_LEVEL = 245
_ALONG_ROW = np.array([[0, 0, 0], [1, -2, 1], [0, 0, 0]], np.float32)
_ALONG_DIAGONAL = np.diag(_ALONG_ROW[1])
_CURVATURES = (_ALONG_ROW, _ALONG_ROW.T.copy(), _ALONG_DIAGONAL, _ALONG_DIAGONAL[::-1].copy())
# The nearest that a camera's even crop comes to the centre, in radii: top and bottom, then sides.
_USUAL_CROP_RADII = (0.6, 0.68)


@dataclass(frozen=True)
class Limit:
    flag: Flag
    score: str
    value: float
    is_floor: bool

    def is_passed_by(self, scores: dict[str, float]) -> bool:
        """Whether the scores, by name, raise this limit's flag."""
        score = scores[self.score]
        return score < self.value if self.is_floor else score > self.value


LIMITS = (
    Limit(Flag.TOO_DARK, "brightness_level", 38, is_floor=True),
    Limit(Flag.TOO_DARK, "shadow_fraction", 0.15, is_floor=False),
    Limit(Flag.OVER_EXPOSED, "clipped_fraction", 0.34, is_floor=False),
    Limit(Flag.BLURRED_OR_HAZY, "contrast_ratio", 0.049, is_floor=True),
    Limit(Flag.BLURRED_OR_HAZY, "sharpness_ratio", 4.6, is_floor=True),
    Limit(Flag.BLURRED_OR_HAZY, "contrast_to_noise_ratio", 2.0, is_floor=True),
    Limit(Flag.BLURRED_OR_HAZY, "even_fraction", 0.16, is_floor=False),
    Limit(Flag.FIELD_CUT_OFF, "field_missing_fraction", 0.1, is_floor=False),
    Limit(Flag.FEW_VESSELS, "centre_line_length_field_diameters", 7.2, is_floor=True),
)


def assess_quality(
    rgb: NDArray[np.uint8],
    fov: NDArray[np.bool_],
    centre_px: tuple[float, float],
    measurements: Measurements,
    *,
    is_grey_of_unknown_kind: bool = False,
) -> Quality:
    """The flags and scores of an (H, W, 3) photograph with the (H, W) field `fov`.

    `centre_px` is the field's centre as x, y.
    """
    diameter_px = measurements.field_diameter_px
    left, top, width, height = cv2.boundingRect(fov.view(np.uint8))
    box = slice(top, top + height), slice(left, left + width)
    size = [max(1, round(side * _DIAMETER_PX / diameter_px)) for side in (width, height)]
    fine = cv2.resize(rgb[box], (2 * size[0], 2 * size[1]))
    # Green holds nearly all of the vessels' contrast, and red is often clipped at no cost.
    green = cv2.extractChannel(fine, 1).astype(np.float32)
    red = fine[::4, ::4, 0]
    green = np.asarray(cv2.resize(green, size, interpolation=cv2.INTER_AREA))
    field = cv2.resize(fov[box].view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    x, y = centre_px
    reach_px = (max(y - top, top + height - y), max(x - left, left + width - x))
    # Where a shadow hides one side, the shape that was fitted is narrower than the aperture.
    radius_px = max(diameter_px, width, height) / 2
    scores = {
        **_picture_scores(green, red, field),
        "field_missing_fraction": _missing(int(np.count_nonzero(fov)), reach_px, radius_px),
        "centre_line_length_field_diameters": measurements.centre_line_length_field_diameters,
    }
    scores = {name: round(float(score), 4) for name, score in scores.items()}
    raised = {limit.flag for limit in LIMITS if limit.is_passed_by(scores)}
    if is_grey_of_unknown_kind:
        raised.add(Flag.GREY_UNKNOWN_KIND)
    return Quality(tuple(flag for flag in Flag if flag in raised), scores)


def _picture_scores(green: NDArray[Any], red: NDArray[Any], field: NDArray[Any]) -> dict[str, Any]:
    """Taken at every second pixel of `green` and `field`, which is all that `red` has."""
    rim = np.ones((2 * _RIM_PX + 1,) * 2, np.uint8)
    inner = cv2.erode(field, rim, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    inside = np.flatnonzero((inner if inner[::2, ::2].any() else np.ones_like(field))[::2, ::2])

    def sample(plane: NDArray[Any]) -> NDArray[Any]:
        return plane[::2, ::2].ravel()[inside]

    planes = [cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (1, 2, 4)]
    level, fine, middle, wide = map(sample, (green, *planes))
    light = np.maximum(middle, red.ravel()[inside])
    # Vessels are the strongest few percent of each band, and noise is what most pixels differ by.
    thick, noise = _top(wide - middle), float(np.median(np.abs(level - fine)))
    # Shake blurs one direction only, so the least sharp one counts.
    sharpness = min(
        _top(sample(cv2.filter2D(planes[0], -1, step)))
        / max(_top(sample(cv2.filter2D(planes[2], -1, step))), 1e-3)
        for step in _CURVATURES
    )
    # Heavy compression leaves sharp edges and contrast, but between them no detail at all.
    is_even = sample(cv2.morphologyEx(green, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))) == 0
    return {
        "brightness_level": np.median(light),
        "shadow_fraction": np.mean(light < _SHADOW_LEVEL),
        "clipped_fraction": np.mean(level > _CLIPPED_LEVEL),
        "contrast_ratio": _top((wide - fine) / (wide + _SHADOW_LEVEL)),
        "sharpness_ratio": sharpness,
        "contrast_to_noise_ratio": thick / max(noise, 0.05),
        "even_fraction": np.mean(is_even & (level > _SHADOW_LEVEL) & (level < _CLIPPED_LEVEL)),
    }


def _top(samples: NDArray[Any]) -> float:
    """The 97th percentile."""
    rank = len(samples) * 97 // 100
    return float(np.partition(samples, rank)[rank])


def _missing(area_px: int, reach_px: tuple[float, float], radius_px: float) -> float:
    """The share of the circle that is absent, beyond an even crop of two opposite sides."""
    bands = [
        min(1.0, max(reach / radius_px, usual))
        for reach, usual in zip(reach_px, _USUAL_CROP_RADII, strict=True)
    ]
    half = min(bands)
    expected_px = 2 * radius_px**2 * (math.asin(half) + half * math.sqrt(1 - half**2))
    return max(0.0, 1 - area_px / expected_px)
