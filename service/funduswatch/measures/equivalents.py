"""What is measured where vessels cross circles round the disc: CRAE, CRVE and the arcades' angle.

A circle meets a trunk or else its branches, and never both, so each vessel counts once.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.catalogue import KINDS, ZONES, Unmeasured
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.zones import Anchors

_KNUDTSON_FACTORS = {"artery": 0.88, "vein": 0.95}
_ALL_ROUND, _TEMPORAL = 6, 4
_CIRCLES = 21
_MIN_CIRCLES = 3
_MIN_SHARE_IN_VIEW = 0.98
_TEMPORAL_DEGREES = 85
# An arcade often runs right along the temporal limit. Averaging over limits to either side lets it
# count in part, where one limit would count it in one photograph and not in the next.
_TEMPORAL_LIMITS_DEGREES = _TEMPORAL_DEGREES + np.linspace(-10, 10, 11)
# Likewise, a vessel of doubtful kind counts in part: these are the probabilities that it must pass.
_LEAST_CHANCES = np.array([0.2, 0.35, 0.5, 0.65, 0.8])
# A width is the mean of two medians: over the circles' span and this many disc radii more, and over
# the whole segment, which steadies it where a reflex or a shadow lies on the zone.
_WIDTH_MARGIN_RADII = 0.25
# An artery and a vein that touch are one segment, this much wider than the vessels that lead
# into it or on from it.
_PAIR_WIDTH = 1.4
_ARCADE_SHARES_OF_AXIS = (0.6, 0.8)


class _Crossings(NamedTuple):
    """Each array is (circles, vessels). A vessel has width 0 on a circle that it does not cross."""

    artery_shares: Floats
    widths_px: Floats
    bearings_degrees: Floats

    def widths_of(self, kind: str, least_chance: float = 0.5) -> Floats:
        """The widths, with 0 for the vessels that are no likelier than that to be of the kind."""
        chances = self.artery_shares if kind == "artery" else 1 - self.artery_shares
        return self.widths_px * (chances > least_chance)


def knudtson(widths: Floats, kind: str) -> Floats:
    """Merge the (..., vessels) widths of arteries, or of veins, into their trunk's (...) width.

    The widest merges with the narrowest and so on inwards, round after round (Knudtson, 2003).
    """
    while pairs := widths.shape[-1] // 2:
        widths = np.sort(widths)
        merged = _KNUDTSON_FACTORS[kind] * np.hypot(widths, widths[..., ::-1])[..., :pairs]
        widths = np.concatenate([merged, widths[..., pairs:-pairs]], axis=-1)
    return widths[..., 0]


def measure_equivalents(
    tree: VesselTree, anchors: Anchors, fov: NDArray[np.bool_]
) -> dict[str, float | Unmeasured]:
    """CRAE and CRVE in pixels, AVR, and their temporal forms, by the catalogue's names."""
    radii = np.linspace(*ZONES["zone_b"], _CIRCLES)
    crossings = _crossings(tree, anchors, radii)
    values: dict[str, float | Unmeasured] = {}
    for suffix, count, limits in (
        ("", _ALL_ROUND, np.array([180.0])),
        ("_temporal", _TEMPORAL, _TEMPORAL_LIMITS_DEGREES),
    ):
        seen = _in_view(crossings, anchors.shares_in_view(fov, radii, limits.mean()))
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
    seen: _Crossings | Unmeasured = Unmeasured.NO_FOVEA
    if anchors.axis_px:
        axis_radii = abs(anchors.axis_px) / (anchors.disc_diameter_px / 2)
        radii = axis_radii * np.linspace(*_ARCADE_SHARES_OF_AXIS, _CIRCLES)
        shares = anchors.shares_in_view(fov, radii, _TEMPORAL_DEGREES)
        seen = _in_view(_crossings(tree, anchors, radii), shares)
    return {
        f"{kind}_arcade_angle": seen if isinstance(seen, Unmeasured) else _arcade_angle(seen, kind)
        for kind in KINDS
    }


def _in_view(crossings: _Crossings, shares: Floats) -> _Crossings | Unmeasured:
    is_seen = shares >= _MIN_SHARE_IN_VIEW
    if is_seen.mean() < 0.5:
        return Unmeasured.ZONE_NOT_IN_VIEW
    return _Crossings._make(column[is_seen] for column in crossings)


def _equivalent(found: _Crossings, kind: str, count: int, limits: Floats) -> float | Unmeasured:
    """The mean, over the limits and chances, of the middle half of the circles' values."""
    is_within = np.abs(found.bearings_degrees) <= limits[:, np.newaxis, np.newaxis]
    met = np.count_nonzero(found.widths_of(kind) * is_within[-1], axis=1)
    if met.max() < count or np.median(met) < count - 1:
        return Unmeasured.TOO_FEW_VESSELS
    # The thinnest of them comes and goes from circle to circle, and adds little where it is seen.
    widths = np.concatenate([found.widths_of(kind, each) * is_within for each in _LEAST_CHANCES])
    merged = np.sort(knudtson(np.sort(widths)[..., -count:], kind))
    quarter = merged.shape[1] // 4
    return float(merged[:, quarter:-quarter].mean())


def _arcade_angle(found: _Crossings, kind: str) -> float | Unmeasured:
    angle = 0.0
    for bearings in (found.bearings_degrees, -found.bearings_degrees):
        widths = found.widths_of(kind) * ((bearings > 0) & (bearings <= _TEMPORAL_DEGREES))
        if len(circles := np.flatnonzero(widths.any(axis=1))) < _MIN_CIRCLES:
            return Unmeasured.TOO_FEW_VESSELS
        angle += float(np.median(bearings[circles, widths[circles].argmax(axis=1)]))
    return angle


def _crossings(tree: VesselTree, anchors: Anchors, radii: Floats) -> _Crossings:
    """The vessels that cross each circle outwards. `radii` are in disc radii, and ascend."""
    low, high = radii[0] - _WIDTH_MARGIN_RADII, radii[-1] + _WIDTH_MARGIN_RADII
    medians = tree.median_widths((tree.radii > low) & (tree.radii < high))
    medians = np.where(np.isnan(medians), tree.calibres_px, medians)
    widths, kinds = ((medians + tree.calibres_px) / 2).tolist(), tree.kinds

    entering = np.zeros(len(tree.graph.junctions_px) + 1)
    np.fmax.at(entering, tree.junctions[~tree.is_link, 1], np.compress(~tree.is_link, widths))
    upstream = np.append(entering[:-1], 0)[tree.junctions[:, 0]].tolist()

    @cache
    def measurable(segment: int, depth: int = 3) -> list[int]:
        """The segment, or those that lead on from it if it has no width or is two vessels."""
        onward = tree.onward[segment] if depth else []
        branches = [each for following in onward for each in measurable(following, depth - 1)]
        widest = [max((widths[s] for s in branches if kinds[s] == k), default=0) for k in (0, 1)]
        single = widths[segment] / _PAIR_WIDTH
        is_pair = max(widest) < single and (
            min(widest) > single / 3 or single / 3 < upstream[segment] < single
        )
        return branches if is_pair or math.isnan(widths[segment]) else [segment]

    passed = np.searchsorted(radii, tree.radii)
    steps = np.flatnonzero((np.diff(passed) != 0) & (tree.graph.steps_px[:-1] > 0))
    circles, segments = np.minimum(passed[steps], passed[steps + 1]), tree.segment_of[steps]
    inner, outer = tree.radii[tree.end_points[segments]].T
    is_outward = (inner <= radii[circles]) & (radii[circles] < outer)
    bearings = anchors.bearings(tree.graph.points_px[steps])
    crossed = {
        (circle, vessel): bearing
        for circle, segment, bearing in zip(
            *(column[is_outward].tolist() for column in (circles, segments, bearings)), strict=True
        )
        for vessel in measurable(segment)
    }
    rows, found = np.array(list(crossed), np.int64).reshape(-1, 2).T
    vessels, columns = np.unique(found, return_inverse=True)
    table = np.zeros((2, len(radii), len(vessels)))
    table[:, rows, columns] = np.take(widths, found), list(crossed.values())
    return _Crossings(np.tile(tree.artery_shares[vessels], (len(radii), 1)), *table)
