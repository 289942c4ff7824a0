"""Measure a vessel graph. The catalogue defines each measurement."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.catalogue import Measurements, Scale, in_all_units
from funduswatch.measures.graph import VesselGraph

_MIN_TORTUOSITY_PATH_DIAMETERS = 0.03
# A 20-degree field spans about 6 mm of retina and a 60-degree field about 18.
_PLAUSIBLE_FIELD_UM = (5_000, 20_000)
BOX_SIDES_PX = (4, 8, 16, 32, 64)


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


def measure_vessels(graph: VesselGraph, scale: Scale | None = None) -> Measurements:
    """Every measurement of the catalogue. Without `scale`, those in micrometres are None."""
    median, spread = _median_and_spread(graph)
    values = {
        "vessel_density": graph.density,
        "field_diameter": graph.field_diameter_px,
        "centre_line_length": float(graph.steps_px.sum()),
        "calibre_median": median,
        "calibre_iqr": spread,
        "tortuosity": _tortuosity(graph),
        "fractal_dimension": fractal_dimension(graph.working_mask),
        "branch_point": len(graph.junctions_px),
    }
    return in_all_units(values, scale)


def _median_and_spread(graph: VesselGraph) -> tuple[float | None, float | None]:
    """Weighted by length, so that the diagonal vessels, which have fewer points, count in full."""
    known = np.isfinite(graph.widths_px) & (graph.steps_px > 0)
    if not known.any():
        return None, None
    widths = graph.widths_px[known]
    order = np.argsort(widths)
    reached = np.cumsum(graph.steps_px[known][order])
    low, median, high = np.interp((0.25, 0.5, 0.75), reached / reached[-1], widths[order])
    return float(median), float(high - low)


def _tortuosity(graph: VesselGraph) -> float | None:
    points, starts = graph.points_px, graph.starts
    arcs = np.add.reduceat(graph.steps_px, starts[:-1])
    chords = np.hypot(*(points[starts[1:] - 1] - points[starts[:-1]]).T)
    # The test is on the chord, so that a loop, whose ends meet, is left out.
    long = chords >= _MIN_TORTUOSITY_PATH_DIAMETERS * graph.field_diameter_px
    return float(arcs[long].sum() / chords[long].sum()) if long.any() else None


def fractal_dimension(mask: NDArray[np.bool_]) -> float | None:
    """The slope of log boxes occupied against log 1/side, or None for an empty mask."""
    if not mask.any():
        return None
    # One grid's count depends on where its lines fall. So each side is counted on four grids,
    # half a box apart, which the level below gives at no cost.
    counts, halves = [], _merge(mask)[::2, ::2]
    for _ in BOX_SIDES_PX:
        boxes = _merge(halves)
        counts.append(np.count_nonzero(boxes) / 4)
        halves = boxes[::2, ::2]
    return float(-np.polyfit(np.log(BOX_SIDES_PX), np.log(counts), 1)[0])


def _merge(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each 2 x 2 block that touches the plane holds anything."""
    padded = np.pad(cells, 1)
    rows = padded[:-1] | padded[1:]
    blocks: NDArray[np.bool_] = rows[:, :-1] | rows[:, 1:]
    return blocks
