"""Measure a photograph's vessels. The catalogue defines each measurement."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.catalogue import Scale, Unmeasured, none_measured
from funduswatch.measures.equivalents import measure_arcades, measure_equivalents
from funduswatch.measures.graph import trace_graph
from funduswatch.measures.profiles import fit_widths
from funduswatch.measures.regions import measure_regions
from funduswatch.measures.shape import fractal_dimension
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.zones import Anchors

_MIN_TORTUOSITY_PATH_DIAMETERS = 0.03
# Such a blur spreads a line over about 100 micrometres, which is the width of a main artery.
MAX_BLUR_DISCS = 0.023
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


class ImplausibleScaleError(ValueError):
    """A scale under which the field would not have the size of a real one."""


def check_scale(diameter_px: float, um_per_px: float) -> None:
    """Raise `ImplausibleScaleError` for a scale that `choose_scale` would pass over."""
    if choose_scale(diameter_px, None, um_per_px) is None:
        low, high = (um / diameter_px for um in _PLAUSIBLE_FIELD_UM)
        raise ImplausibleScaleError(
            f"micrometres_per_pixel={um_per_px} is implausible: a field of view that is "
            f"{diameter_px:.0f} pixels wide has from {low:.3g} to {high:.3g}"
        )


def measure_vessels(tree: VesselTree, fov: NDArray[np.bool_]) -> dict[str, float | Unmeasured]:
    """Every measurement of the catalogue by name, with lengths in pixels, or why there is none.

    `fov` is the (H, W) field of view. `catalogue.in_all_units` takes the outcome.
    """
    graph, anchors = tree.graph, tree.anchors
    median, spread = _median_and_spread(tree)
    dimension = fractal_dimension(graph.working_mask)
    values: dict[str, float | Unmeasured] = {
        "vessel_density": graph.density,
        "field_diameter": graph.field_diameter_px,
        "centre_line_length": float(graph.steps_px.sum()),
        "calibre_median": median,
        "calibre_iqr": spread,
        "tortuosity": _tortuosity(tree),
        "fractal_dimension": Unmeasured.TOO_FEW_VESSELS if dimension is None else dimension,
        "branch_point": len(graph.junctions_px),
    }
    if anchors is None:
        return none_measured(Unmeasured.NO_DISC) | values
    values["disc_diameter"] = anchors.disc_diameter_px
    values["disc_to_fovea"] = abs(anchors.axis_px) if anchors.axis_px else Unmeasured.NO_FOVEA
    if tree.artery_probability is None:
        return none_measured(Unmeasured.NO_ARTERY_VEIN) | values
    if tree.fitted.blur_px > MAX_BLUR_DISCS * anchors.disc_diameter_px:
        return none_measured(Unmeasured.TOO_BLURRED) | values
    for measure in (measure_equivalents, measure_arcades, measure_regions):
        values |= measure(tree, anchors, fov)
    return values


def warm_up() -> None:
    """Compile or load every kernel that measuring needs, so that no photograph waits for it."""
    mask, fov = np.eye(64, dtype=np.bool_), np.ones((64, 64), np.bool_)
    graph = trace_graph(mask, fov, diameter_px=1024)
    fitted = fit_widths(np.zeros((64, 64, 3), np.uint8), mask, fov, graph)
    measure_vessels(
        VesselTree(graph, fitted, np.ones(len(graph.points_px)), Anchors((0, 0), 9)), fov
    )


def _median_and_spread(tree: VesselTree) -> tuple[float | Unmeasured, float | Unmeasured]:
    """Weighted by length, so that the diagonal vessels, which have fewer points, count in full."""
    known = np.isfinite(tree.widths_px) & (tree.graph.steps_px > 0)
    if not known.any():
        return Unmeasured.TOO_FEW_VESSELS, Unmeasured.TOO_FEW_VESSELS
    widths = tree.widths_px[known]
    order = np.argsort(widths)
    reached = np.cumsum(tree.graph.steps_px[known][order])
    low, median, high = np.interp((0.25, 0.5, 0.75), reached / reached[-1], widths[order])
    return float(median), float(high - low)


def _tortuosity(tree: VesselTree) -> float | Unmeasured:
    # The test is on the chord, so that a loop, whose ends meet, is left out.
    long = tree.chords_px >= _MIN_TORTUOSITY_PATH_DIAMETERS * tree.graph.field_diameter_px
    if not long.any():
        return Unmeasured.TOO_FEW_VESSELS
    return float(tree.lengths_px[long].sum() / tree.chords_px[long].sum())
