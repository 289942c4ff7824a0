"""What is measured where vessels cross circles round the disc: CRAE, CRVE and the arcades' angle.

A circle meets a trunk or else its branches, and never both, so each vessel counts once.
"""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.catalogue import KINDS, ZONES, Unmeasured
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.zones import Anchors

_KNUDTSON_FACTORS = {"artery": 0.88, "vein": 0.95}
_ALL_ROUND, _TEMPORAL = 6, 4
_CIRCLES = 11
_MIN_CIRCLES = 3
_MIN_SHARE_IN_VIEW = 0.98
_TEMPORAL_DEGREES = 85
# An arcade often runs right along the temporal limit. Averaging over limits to either side lets it
# count in part, where one limit would count it in one photograph and not in the next.
_TEMPORAL_LIMITS_DEGREES = _TEMPORAL_DEGREES + np.linspace(-10, 10, 9)
# A width is the segment's median over the circles' span and this many disc radii more.
_WIDTH_MARGIN_RADII = 0.25
# An artery and a vein that touch are one segment, this much wider than either is once they part.
_PAIR_WIDTH = 1.25
_ARCADE_SHARES_OF_AXIS = (0.6, 0.8)


@dataclass(frozen=True)
class _Crossing:
    kind: str
    width_px: float
    bearing_degrees: float


def knudtson(widths: Iterable[float], kind: str) -> float:
    """Merge the widths of vessels of one of `KINDS` into that of their trunk (Knudtson, 2003)."""
    left = sorted(widths)
    while len(left) > 1:
        pairs = len(left) // 2
        merged = [_KNUDTSON_FACTORS[kind] * math.hypot(left[i], left[-1 - i]) for i in range(pairs)]
        left = sorted(merged + left[pairs:-pairs])
    return left[0]


def measure_equivalents(
    tree: VesselTree, anchors: Anchors, fov: NDArray[np.bool_]
) -> dict[str, float | Unmeasured]:
    """CRAE and CRVE in pixels, AVR, and their temporal forms, by the catalogue's names."""
    radii = np.linspace(*ZONES["zone_b"], _CIRCLES)
    circles = _crossings(tree, anchors, radii)
    values: dict[str, float | Unmeasured] = {}
    for suffix, count, limits in (
        ("", _ALL_ROUND, [180.0]),
        ("_temporal", _TEMPORAL, _TEMPORAL_LIMITS_DEGREES.tolist()),
    ):
        seen = _in_view(circles, anchors.shares_in_view(fov, radii, float(np.median(limits))))
        if suffix and not anchors.fovea_px:
            seen = Unmeasured.NO_FOVEA
        crae, crve = (
            seen if isinstance(seen, Unmeasured) else _equivalent(seen, kind, count, limits)
            for kind in KINDS
        )
        values |= {f"crae{suffix}": crae, f"crve{suffix}": crve}
        if isinstance(crae, Unmeasured) or isinstance(crve, Unmeasured):
            values[f"avr{suffix}"] = crae if isinstance(crae, Unmeasured) else crve
        else:
            values[f"avr{suffix}"] = crae / crve
    return values


def measure_arcades(
    tree: VesselTree, anchors: Anchors, fov: NDArray[np.bool_]
) -> dict[str, float | Unmeasured]:
    """The angle in degrees between the upper and the lower arcade, by the catalogue's names."""
    seen: list[list[_Crossing]] | Unmeasured = Unmeasured.NO_FOVEA
    if anchors.axis_px:
        axis_radii = abs(anchors.axis_px) / (anchors.disc_diameter_px / 2)
        radii = axis_radii * np.linspace(*_ARCADE_SHARES_OF_AXIS, _CIRCLES)
        shares = anchors.shares_in_view(fov, radii, _TEMPORAL_DEGREES)
        seen = _in_view(_crossings(tree, anchors, radii), shares)
    return {
        f"{kind}_arcade_angle": seen if isinstance(seen, Unmeasured) else _arcade_angle(seen, kind)
        for kind in KINDS
    }


def _in_view(circles: list[list[_Crossing]], shares: Floats) -> list[list[_Crossing]] | Unmeasured:
    seen = [circles[index] for index in np.flatnonzero(shares >= _MIN_SHARE_IN_VIEW)]
    return seen if len(seen) > len(circles) / 2 else Unmeasured.ZONE_NOT_IN_VIEW


def _equivalent(
    circles: list[list[_Crossing]], kind: str, count: int, limits_degrees: list[float]
) -> float | Unmeasured:
    """For each limit the median over the circles that have enough vessels, and then the mean."""
    medians = []
    for limit in limits_degrees:
        found = []
        for circle in circles:
            widths = [
                c.width_px for c in circle if c.kind == kind and abs(c.bearing_degrees) <= limit
            ]
            if len(widths) >= count:
                found.append(knudtson(sorted(widths)[-count:], kind))
        if len(found) >= _MIN_CIRCLES:
            medians.append(statistics.median(found))
    return statistics.fmean(medians) if medians else Unmeasured.TOO_FEW_VESSELS


def _arcade_angle(circles: list[list[_Crossing]], kind: str) -> float | Unmeasured:
    angle = 0.0
    for side in (-1, 1):
        bearings = []
        for circle in circles:
            found = [
                (each.width_px, abs(each.bearing_degrees))
                for each in circle
                if each.kind == kind and 0 < side * each.bearing_degrees <= _TEMPORAL_DEGREES
            ]
            bearings += [max(found)[1]] if found else []
        if len(bearings) < _MIN_CIRCLES:
            return Unmeasured.TOO_FEW_VESSELS
        angle += statistics.median(bearings)
    return angle


def _crossings(tree: VesselTree, anchors: Anchors, radii: Floats) -> list[list[_Crossing]]:
    """For each circle, whose radius is in disc radii, the vessels that cross it outwards."""
    low, high = radii[0] - _WIDTH_MARGIN_RADII, radii[-1] + _WIDTH_MARGIN_RADII
    near = np.flatnonzero((tree.radii > low) & (tree.radii < high))
    widths = tree.median_widths((tree.radii > low) & (tree.radii < high))
    widths = np.where(np.isnan(widths), tree.calibres_px, widths)
    near = near[tree.graph.steps_px[near] > 0]
    bearings = anchors.bearings(tree.graph.points_px[near])
    end_radii = tree.radii[tree.end_points]
    circles = []
    for radius in radii:
        steps = (tree.radii[near] < radius) != (tree.radii[near + 1] < radius)
        crossed = dict(
            zip(tree.segment_of[near[steps]].tolist(), bearings[steps].tolist(), strict=True)
        )
        vessels = {}
        for segment, bearing in crossed.items():
            if end_radii[segment, 0] < radius <= end_radii[segment, 1]:
                vessels |= dict.fromkeys(_measurable(tree, widths, segment), bearing)
        circles.append([_Crossing(KINDS[tree.kinds[s]], widths[s], b) for s, b in vessels.items()])
    return circles


def _measurable(tree: VesselTree, widths: Floats, segment: int, depth: int = 3) -> list[int]:
    """The segment, or else those that lead on from it, if it has no width or is two vessels."""
    onward = tree.onward[segment] if depth else []
    branches = [s for each in onward for s in _measurable(tree, widths, each, depth - 1)]
    if np.isnan(widths[segment]):
        return branches
    widest = [max((widths[s] for s in branches if tree.kinds[s] == k), default=0) for k in (0, 1)]
    is_pair = widths[segment] > _PAIR_WIDTH * max(widest) and min(widest) > widths[segment] / 4
    return branches if is_pair else [segment]
