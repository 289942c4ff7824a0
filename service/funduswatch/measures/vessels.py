"""Measure a vessel mask. docs/measurements.md gives the definitions."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.centre_lines import (
    Floats,
    cut_widths,
    redraw_ends,
    smooth_paths,
    steady_widths,
)
from funduswatch.measures.fractal import fractal_dimension
from funduswatch.measures.skeleton import Indices, trace_skeleton
from funduswatch.measures.values import Measurements, Scale

# Every camera's mask is brought to this field diameter, so that "short" and "smooth" mean the same.
WORKING_DIAMETER_PX = 1024
_SMOOTHING_PX = 4.0
_MIN_TORTUOSITY_PATH_DIAMETERS = 0.03
_MAX_RADIUS_DIAMETERS = 0.05
# A 20-degree field spans about 6 mm of retina and a 60-degree field about 18.
_PLAUSIBLE_FIELD_UM = (5_000, 20_000)


def choose_scale(
    diameter_px: float, dicom_um_per_px: float | None, site_um_per_px: float | None
) -> Scale | None:
    """The first scale under which the field has the size of a real one."""
    low, high = (um / diameter_px for um in _PLAUSIBLE_FIELD_UM)
    if dicom_um_per_px and low <= dicom_um_per_px <= high:
        return Scale(dicom_um_per_px, "dicom")
    if site_um_per_px and low <= site_um_per_px <= high:
        return Scale(site_um_per_px, "settings")
    return None


def measure_vessels(
    mask: NDArray[np.bool_], fov: NDArray[np.bool_], diameter_px: float, scale: Scale | None = None
) -> Measurements:
    """`mask` and `fov` are (H, W), and the mask is empty outside the field."""
    levels = np.ascontiguousarray(mask).view(np.uint8)
    left, top, width, height = cv2.boundingRect(fov.view(np.uint8))
    zoom = WORKING_DIAMETER_PX / diameter_px
    working = _resample(levels[top : top + height, left : left + width], zoom)
    skeleton = trace_skeleton(working)

    # An enlarged mask has enlarged steps, and those must be smoothed away too.
    weights = _smoothing_weights(max(_SMOOTHING_PX, 2.5 * zoom))
    points = smooth_paths(skeleton.points, skeleton.starts, weights)
    points = (points + 0.5) * (width / working.shape[1], height / working.shape[0]) - 0.5
    points += (left, top)
    limit_px = round(_MAX_RADIUS_DIAMETERS * diameter_px) + 2
    redraw_ends(levels, points, skeleton.starts, skeleton.is_free, limit_px)
    steps = _step_lengths(points, skeleton.starts)
    widths = steady_widths(cut_widths(levels, points, skeleton.starts, limit_px), skeleton.starts)
    median, spread = _median_and_spread(widths, steps)
    length = float(steps.sum())

    def in_units(name: str, pixels: float | None) -> dict[str, Any]:
        factors = {"px": 1, "field_diameters": 1 / diameter_px, "um": scale and scale.um_per_px}
        return {
            f"{name}_{unit}": _tidy(pixels * factor) if pixels is not None and factor else None
            for unit, factor in factors.items()
        }

    tortuosity = _tortuosity(points, skeleton.starts, steps, diameter_px)
    dimension = fractal_dimension(working)
    return Measurements(
        vessel_density_fraction=_tidy(np.count_nonzero(mask) / np.count_nonzero(fov)),
        field_diameter_px=_tidy(diameter_px),
        **in_units("centre_line_length", length),
        **in_units("calibre_median", median),
        **in_units("calibre_iqr", spread),
        tortuosity_ratio=tortuosity and _tidy(tortuosity),
        fractal_dimension=dimension and _tidy(dimension),
        branch_point_count=int(skeleton.branch_point_count),
        scale_um_per_px=scale.um_per_px if scale else None,
        scale_source=scale.source if scale else None,
    )


def _resample(levels: NDArray[np.uint8], zoom: float) -> NDArray[np.bool_]:
    """Resize a 0/1 mask. Averaging four samples a pixel keeps thin vessels in one piece."""
    height, width = (max(1, round(side * zoom)) for side in levels.shape)
    fine = cv2.resize(levels * np.uint8(255), (2 * width, 2 * height))
    return np.greater(cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA), 110)


def _smoothing_weights(sigma_px: float) -> Floats:
    """A Gaussian, corrected so that it does not pull a bend towards its centre."""
    reach = round(3.5 * sigma_px)
    squares = (np.arange(-reach, reach + 1) / sigma_px) ** 2
    weights: Floats = (3 - squares) * np.exp(-squares / 2)
    return weights


def _step_lengths(points: Floats, starts: Indices) -> Floats:
    """The distance from each point to the next on its path; zero at a path's last point."""
    steps: Floats = np.hypot(*np.diff(points, axis=0, append=points[-1:]).T)
    steps[starts[1:] - 1] = 0
    return steps


def _median_and_spread(widths: Floats, steps: Floats) -> tuple[float | None, float | None]:
    """Weighted by length, so that the diagonal vessels, which have fewer points, count in full."""
    known = np.isfinite(widths) & (steps > 0)
    if not known.any():
        return None, None
    order = np.argsort(widths[known])
    reached = np.cumsum(steps[known][order])
    low, median, high = np.interp((0.25, 0.5, 0.75), reached / reached[-1], widths[known][order])
    return float(median), float(high - low)


def _tortuosity(points: Floats, starts: Indices, steps: Floats, diameter_px: float) -> float | None:
    arcs = np.add.reduceat(steps, starts[:-1])
    chords = np.hypot(*(points[starts[1:] - 1] - points[starts[:-1]]).T)
    # The test is on the chord, so that a loop, whose ends meet, is left out.
    long = chords >= _MIN_TORTUOSITY_PATH_DIAMETERS * diameter_px
    return float(arcs[long].sum() / chords[long].sum()) if long.any() else None


def _tidy(value: float) -> float:
    return float(f"{value:.6g}")
