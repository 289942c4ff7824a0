"""Score a photograph's quality, and flag what a grader would send back.

docs/quality.md says where each limit comes from, and `python -m benchmarks.quality` tries them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.catalogue import Measurements
from funduswatch.measures.flags import Flag, Quality

_DIAMETER_PX = 512
_RIM_PX = 12
_SHADOW_LEVEL = 12
_CLIPPED_LEVEL = 245
_PALE_LEVEL, _BRIGHT_LEVEL = 170, 200
_SHADE_SHARE = 0.3
_GLARE_GAIN, _GLARE_LEVEL = 1.6, 200
_OUTER_RADIUS_PX = 0.8 * _DIAMETER_PX / 4
"""Where the outer ring of the field begins, on the grid of every second pixel."""
_MIN_REGION_PIXELS = 30
_ALONG_ROW = np.array([[0, 0, 0], [1, -2, 1], [0, 0, 0]], np.float32)
_ALONG_DIAGONAL = np.diag(_ALONG_ROW[1])
_CURVATURES = (_ALONG_ROW, _ALONG_ROW.T.copy(), _ALONG_DIAGONAL, _ALONG_DIAGONAL[::-1].copy())
# The nearest that a camera's even crop comes to the centre, in radii: top and bottom, then sides.
_USUAL_CROP_RADII = (0.6, 0.68)


class Region(NamedTuple):
    """A circle in the photograph's pixels."""

    x_px: float
    y_px: float
    radius_px: float


@dataclass(frozen=True)
class Limit:
    flag: Flag
    score: str
    value: float
    is_floor: bool

    def is_passed_by(self, scores: dict[str, float]) -> bool:
        """Whether the scores, by name, raise this limit's flag."""
        if (score := scores.get(self.score)) is None:
            return False
        return score < self.value if self.is_floor else score > self.value


LIMITS = (
    Limit(Flag.TOO_DARK, "brightness_level", 38, is_floor=True),
    Limit(Flag.TOO_DARK, "shadow_fraction", 0.15, is_floor=False),
    Limit(Flag.TOO_DARK, "shade_fraction", 0.05, is_floor=False),
    Limit(Flag.OVER_EXPOSED, "clipped_fraction", 0.34, is_floor=False),
    Limit(Flag.OVER_EXPOSED, "washed_out_fraction", 0.16, is_floor=False),
    Limit(Flag.BLURRED_OR_HAZY, "contrast_ratio", 0.044, is_floor=True),
    Limit(Flag.BLURRED_OR_HAZY, "sharpness_ratio", 4.2, is_floor=True),
    Limit(Flag.BLURRED_OR_HAZY, "contrast_to_noise_ratio", 2.0, is_floor=True),
    Limit(Flag.BLURRED_OR_HAZY, "even_fraction", 0.25, is_floor=False),
    Limit(Flag.FIELD_CUT_OFF, "field_missing_fraction", 0.1, is_floor=False),
    Limit(Flag.FEW_VESSELS, "centre_line_length_field_diameters", 6.0, is_floor=True),
    Limit(Flag.GLARE, "glare_fraction", 0.01, is_floor=False),
    Limit(Flag.DISC_TOO_DARK, "disc_brightness_level", 60, is_floor=True),
    Limit(Flag.DISC_HAZY, "disc_contrast_ratio", 0.035, is_floor=True),
    Limit(Flag.DISC_CUT_OFF, "disc_missing_fraction", 0.03, is_floor=False),
    Limit(Flag.MACULA_TOO_DARK, "macula_brightness_level", 50, is_floor=True),
    Limit(Flag.MACULA_HAZY, "macula_contrast_ratio", 0.02, is_floor=True),
    Limit(Flag.MACULA_CUT_OFF, "macula_missing_fraction", 0.05, is_floor=False),
)
# A flag is left out beside one that explains it, because its own remedy would not help.
_EXPLAINED_BY = {
    Flag.BLURRED_OR_HAZY: {Flag.OVER_EXPOSED},
    Flag.DISC_HAZY: {Flag.OVER_EXPOSED, Flag.BLURRED_OR_HAZY, Flag.DISC_TOO_DARK},
    Flag.MACULA_HAZY: {Flag.OVER_EXPOSED, Flag.BLURRED_OR_HAZY, Flag.MACULA_TOO_DARK},
}
_MEASURABLE = {"centre_line_length_field_diameters": 2.0, "contrast_to_noise_ratio": 1.0}


def assess_quality(
    rgb: NDArray[np.uint8],
    fov: NDArray[np.bool_],
    centre_px: tuple[float, float],
    measurements: Measurements,
    disc: Region | None = None,
    macula: Region | None = None,
    *,
    is_grey_of_unknown_kind: bool = False,
) -> Quality:
    """Judge an (H, W, 3) photograph within its (H, W) field, and its disc and macula if given.

    `centre_px` is the field's centre as x, y.
    """
    diameter_px = measurements.field_diameter_px
    left, top, width, height = cv2.boundingRect(fov.view(np.uint8))
    box = slice(top, top + height), slice(left, left + width)
    size = [max(1, round(side * _DIAMETER_PX / diameter_px)) for side in (width, height)]
    fine = cv2.resize(rgb[box], (2 * size[0], 2 * size[1]))
    # Green holds nearly all of the vessels' contrast, and red is often clipped at no cost.
    green = cv2.extractChannel(fine, 1).astype(np.float32)
    green = np.asarray(cv2.resize(green, size, interpolation=cv2.INTER_AREA))
    field = cv2.resize(fov[box].view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    x, y = centre_px
    reach_px = (max(y - top, top + height - y), max(x - left, left + width - x))
    # Where a shadow hides one side, the shape that was fitted is narrower than the aperture.
    radius_px = max(diameter_px, width, height) / 2
    zoom = _DIAMETER_PX / diameter_px / 2
    regions = {
        name: Region((at.x_px - left) * zoom, (at.y_px - top) * zoom, at.radius_px * zoom)
        for name, at in (("disc", disc), ("macula", macula))
        if at
    }
    scores = {
        **_picture_scores(green, fine[::4, ::4], field, regions),
        "field_missing_fraction": _missing(int(np.count_nonzero(fov)), reach_px, radius_px),
        "centre_line_length_field_diameters": measurements.centre_line_length_field_diameters,
    }
    scores = {name: round(float(score), 4) for name, score in scores.items()}
    flags = flags_for(scores)
    return Quality((*flags, Flag.GREY_UNKNOWN_KIND) if is_grey_of_unknown_kind else flags, scores)


def flags_for(scores: dict[str, float], limits: Sequence[Limit] = LIMITS) -> tuple[Flag, ...]:
    """Return the flags that a photograph's scores raise, in the order of `Flag`."""
    raised = {limit.flag for limit in limits if limit.is_passed_by(scores)}
    return tuple(f for f in Flag if f in raised and raised.isdisjoint(_EXPLAINED_BY.get(f, ())))


def is_measurable(quality: Quality) -> bool:
    """Say whether enough vessel stands out from the grain for measurements to mean anything."""
    return all(quality.scores[name] >= least for name, least in _MEASURABLE.items())


def _picture_scores(
    green: NDArray[Any], rgb: NDArray[Any], field: NDArray[Any], regions: dict[str, Region]
) -> dict[str, Any]:
    """Taken at every second pixel of `green` and `field`, the grid of `rgb` and the regions."""
    rim = np.ones((2 * _RIM_PX + 1,) * 2, np.uint8)
    inner = cv2.erode(field, rim, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    inside = np.flatnonzero((inner if inner[::2, ::2].any() else np.ones_like(field))[::2, ::2])

    def sample(plane: NDArray[Any]) -> NDArray[Any]:
        return plane[::2, ::2].ravel()[inside]

    planes = [cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (1, 2, 4)]
    level, fine, middle, wide = map(sample, (green, *planes))
    red, blue = (rgb[..., channel].ravel()[inside] for channel in (0, 2))
    light = np.maximum(middle, red)
    contrast = (wide - fine) / (wide + _SHADOW_LEVEL)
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
    is_pale = red.astype(np.float32) + level + blue > 3 * _PALE_LEVEL
    usual, bright = np.percentile(light, (50, 75))
    rows, columns = (axis.astype(np.float32) for axis in np.divmod(inside, rgb.shape[1]))
    middle_px = float(columns.mean()), float(rows.mean())
    is_inner = _is_within(Region(*middle_px, _OUTER_RADIUS_PX), columns, rows)
    scores = {
        "brightness_level": usual,
        "shadow_fraction": np.mean(light < _SHADOW_LEVEL),
        "shade_fraction": np.sum(light[is_inner] < _SHADE_SHARE * bright) / max(is_inner.sum(), 1),
        "clipped_fraction": np.mean(level > _CLIPPED_LEVEL),
        "washed_out_fraction": np.mean(is_pale & (red > _BRIGHT_LEVEL)),
        "glare_fraction": _glare(rgb, field[::2, ::2], middle_px, usual, regions.get("disc")),
        "contrast_ratio": _top(contrast),
        "sharpness_ratio": sharpness,
        "contrast_to_noise_ratio": thick / max(noise, 0.05),
        "even_fraction": np.mean(is_even & (level > _SHADOW_LEVEL) & (level < _CLIPPED_LEVEL)),
    }
    if regions.keys() == {"disc"}:  # Aiming at the disc leaves the macula's side in shade.
        del scores["shade_fraction"]
    for name, region in regions.items():
        missing = _share_outside(region, field[::2, ::2])
        if name == "macula" and missing > 0.5:  # It is not in view, which is no fault of this kind.
            continue
        scores[f"{name}_missing_fraction"] = missing
        if (is_here := _is_within(region, columns, rows)).sum() >= _MIN_REGION_PIXELS:
            scores[f"{name}_brightness_level"] = np.median(light[is_here])
            # The middle of a macula has no vessels, so its contrast is taken further out too.
            around = region._replace(radius_px=region.radius_px * (1.5 if name == "macula" else 1))
            scores[f"{name}_contrast_ratio"] = _top(contrast[_is_within(around, columns, rows)])
    return scores


def _is_within(region: Region, columns: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.bool_]:
    x, y, radius = map(float, region)
    return np.asarray((columns - x) ** 2 + (rows - y) ** 2 < radius**2)


def _share_outside(region: Region, field: NDArray[Any]) -> float:
    """The share of a region that the field, or the frame, cuts off."""
    x, y, radius = region
    reach = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
    columns, rows = np.meshgrid(round(x) + reach, round(y) + reach)
    is_here = _is_within(region, columns, rows)
    rows, columns = rows[is_here], columns[is_here]
    in_frame = (rows >= 0) & (rows < field.shape[0]) & (columns >= 0) & (columns < field.shape[1])
    return 1 - np.count_nonzero(field[rows[in_frame], columns[in_frame]]) / max(len(rows), 1)


def _glare(
    rgb: NDArray[Any],
    field: NDArray[Any],
    middle_px: tuple[float, float],
    usual_level: float,
    disc: Region | None,
) -> float:
    """The share of the field that lies in its outer ring, away from the disc, and is dazzling."""
    brightest = np.maximum(rgb[..., 0], rgb[..., 1]) * field
    rows, columns = np.nonzero(brightest > max(_GLARE_GAIN * usual_level, _GLARE_LEVEL))
    is_glare = ~_is_within(Region(*middle_px, _OUTER_RADIUS_PX), columns, rows)
    if disc:
        is_glare &= ~_is_within(disc._replace(radius_px=2 * disc.radius_px), columns, rows)
    return int(is_glare.sum()) / max(cv2.countNonZero(field), 1)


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
