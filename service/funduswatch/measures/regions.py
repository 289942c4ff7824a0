"""Density, calibre and shape of the arteries and of the veins, in the field and in each zone."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures import shape
from funduswatch.measures.catalogue import KINDS, REGIONAL, ZONES, Unmeasured, regional_name
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.zones import Anchors

# About 30 micrometres. Whether a thinner vessel is found depends on the photograph's sharpness.
MIN_WIDTH_DISCS = 1 / 60
_MIN_SHARE_IN_VIEW = 0.9
_MIN_LENGTH_DISCS = 1.0
_MIN_FORKS = 3


def measure_regions(
    tree: VesselTree, anchors: Anchors, fov: NDArray[np.bool_]
) -> dict[str, float | Unmeasured]:
    """Each of `catalogue.REGIONAL` for each kind and region, by name, with calibres in pixels."""
    disc_px = anchors.disc_diameter_px
    courses = shape.trace_courses(tree, anchors)
    radii = 2 * np.abs(courses.places)
    forks, angles = shape.find_forks(tree, MIN_WIDTH_DISCS * disc_px)
    fork_radii = tree.radii[tree.end_points[forks, 1]]
    values: dict[str, float | Unmeasured] = {}
    for zone, (inner, outer) in {"": (0.0, np.inf), **ZONES}.items():
        area_px, share = anchors.area_in_view(fov, zone) if zone else (np.count_nonzero(fov), 1)
        is_inside = (radii >= inner) & (radii < outer)
        has_fork = (fork_radii >= inner) & (fork_radii < outer)
        for number, kind in enumerate(KINDS):
            found: dict[str, float | None] = {}
            reason = Unmeasured.ZONE_NOT_IN_VIEW
            if share >= _MIN_SHARE_IN_VIEW:
                is_chosen = is_inside & (courses.kinds == number)
                own_angles = angles[has_fork & (tree.kinds[forks] == number)]
                found = _measure(courses, is_chosen, own_angles, float(area_px), disc_px)
                reason = Unmeasured.TOO_FEW_VESSELS
            for each in REGIONAL:
                value = found.get(each.name)
                values[regional_name(kind, each.name, zone)] = reason if value is None else value
    return values


def _measure(
    courses: shape.Courses,
    is_chosen: NDArray[np.bool_],
    fork_angles: Floats,
    area_px: float,
    disc_px: float,
) -> dict[str, float | None]:
    # A vessel's width wavers, and would cut it into scraps. So whole vessels are kept or left out.
    vessels = courses.vessel_of[is_chosen]
    means = np.bincount(vessels, courses.widths[is_chosen])[vessels] / np.bincount(vessels)[vessels]
    is_counted = is_chosen.copy()
    is_counted[is_chosen] = means >= MIN_WIDTH_DISCS
    widths = courses.widths[is_counted]
    if len(widths) < _MIN_LENGTH_DISCS * shape.POINTS_PER_DISC:
        return {}
    bends = shape.measure_tortuosity(courses, is_counted)
    return {
        "density": float(widths.sum()) / shape.POINTS_PER_DISC * disc_px**2 / area_px,
        "calibre": float(np.average(widths, weights=widths)) * disc_px,
        "tortuosity": bends.ratio if bends else None,
        "curvature": bends.curvature if bends else None,
        "tortuosity_density": bends.density if bends else None,
        "fractal_dimension": shape.fractal_dimension(shape.paint(courses, is_counted)),
        "branching_angle": float(fork_angles.mean()) if len(fork_angles) >= _MIN_FORKS else None,
    }
