"""Density, calibre and shape of the arteries and of the veins, in the field and in each zone.

Each is a weighted sum over the courses' points. A vessel that is thin, short or of doubtful kind
counts in part, since one photograph finds it and the next does not.
"""

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures import shape
from funduswatch.measures.catalogue import KINDS, REGIONAL, ZONES, Unmeasured, regional_name
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.courses import POINTS_PER_DISC, SURE_WIDTH, courses_of, ramp
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.zones import Anchors

_MIN_SHARE_IN_VIEW = 0.9
_MIN_LENGTH_DISCS = 1.0
_MIN_FORKS = 2.0
# A fork within this many disc radii of a zone's edge counts in part.
_FORK_MARGIN = 0.3


def measure_regions(
    tree: VesselTree, anchors: Anchors, fov: NDArray[np.bool_]
) -> dict[str, float | Unmeasured]:
    """Each of `catalogue.REGIONAL` for each kind and region, by name, with calibres in pixels."""
    disc_px, courses = anchors.disc_diameter_px, courses_of(tree, anchors)
    bends, forks = shape.measure_bends(courses), shape.find_forks(courses)
    cells, widths = shape.paint_cells(courses), courses.widths
    counted = ramp(widths, 0, SURE_WIDTH) * courses.sureness
    values: dict[str, float | Unmeasured] = {}
    for zone, (inner, outer) in {"": (1.0, np.inf), **ZONES}.items():
        area_px, share = anchors.area_in_view(fov, *((inner, outer) if zone else (0, inner)))
        if not zone:
            area_px, share = max(np.count_nonzero(fov) - area_px, 1), 1
        is_seen = share >= _MIN_SHARE_IN_VIEW
        reason = Unmeasured.TOO_FEW_VESSELS if is_seen else Unmeasured.ZONE_NOT_IN_VIEW
        depths = np.minimum(courses.radii - inner, outer - courses.radii)
        fork_weights = forks.weights * ramp(depths[forks.points], -_FORK_MARGIN, _FORK_MARGIN)
        for kind, chances in zip(KINDS, courses.chances, strict=True):
            weights, found = counted * chances * (depths >= 0), {}
            if is_seen and weights.sum() >= _MIN_LENGTH_DISCS * POINTS_PER_DISC:
                area = float(weights @ widths)
                found = {
                    "density": area / POINTS_PER_DISC * disc_px**2 / area_px,
                    "calibre": float(weights @ widths**2) / area * disc_px,
                    "fractal_dimension": shape.dimension_of_cells(cells.compress(weights > 0.5, 2)),
                    "branching_angle": _branching_angle(forks, fork_weights, chances),
                    **_tortuosities(bends, weights * bends.weights),
                }
            for each in REGIONAL:
                value = found.get(each.name)
                values[regional_name(kind, each.name, zone)] = reason if value is None else value
    return values


def _tortuosities(bends: shape.Bends, weights: Floats) -> dict[str, float]:
    return {
        "tortuosity": float(weights @ bends.arcs / (weights @ bends.chords)),
        "curvature": float(weights @ bends.curvatures / weights.sum()),
        "tortuosity_density": float(weights @ bends.densities / weights.sum()),
    }


def _branching_angle(forks: shape.Forks, weights: Floats, chances: Floats) -> float | None:
    weights = weights * chances[forks.branches].min(axis=0)
    return float(weights @ forks.degrees / weights.sum()) if weights.sum() >= _MIN_FORKS else None
