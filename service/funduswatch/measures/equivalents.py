"""What is measured where vessels cross circles round the disc: CRAE, CRVE and the arcades' angle.

A circle meets a trunk or else its branches, and never both, so each vessel counts once.
"""

from collections.abc import Container
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.catalogue import KINDS, ZONES, Unmeasured
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.courses import courses_of
from funduswatch.measures.skeleton import Indices
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.zones import Anchors

_KNUDTSON_FACTORS = {"artery": 0.88, "vein": 0.95}
_NAMES = {"artery": "crae", "vein": "crve"}
_CIRCLES = 21
_ZONE_B = np.linspace(*ZONES["zone_b"], _CIRCLES)
_MIN_CIRCLES = 3
_MIN_SHARE_IN_VIEW = 0.98
_TEMPORAL_DEGREES = 85
# By the name's ending: how many vessels are merged, within what angles of the fovea's direction.
# An arcade often runs right along the temporal limit. Averaging over limits to either side lets it
# count in part, where one limit would count it in one photograph and not in the next.
_FORMS = {
    "": (6, np.array([180.0])),
    "_temporal": (4, _TEMPORAL_DEGREES + np.linspace(-10, 10, 11)),
}
# Likewise, a vessel of doubtful kind counts in part: these are the probabilities that it must pass.
_LEAST_CHANCES = np.array([0.2, 0.35, 0.5, 0.65, 0.8])
_ARCADE_SHARES_OF_AXIS = (0.6, 0.8)


class _Crossings(NamedTuple):
    """Each array is (circles, vessels). A vessel has width 0 on a circle that it does not cross."""

    artery_shares: Floats
    widths_px: Floats
    bearings_degrees: Floats
    segments: Indices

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
    crossings = _crossings(tree, anchors, _ZONE_B)
    values: dict[str, float | Unmeasured] = {}
    for suffix, (count, limits) in _FORMS.items():
        seen = _in_view(crossings, anchors.shares_in_view(fov, _ZONE_B, limits.mean()))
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


def merged_segments(tree: VesselTree, unmeasured: Container[str]) -> dict[str, Indices]:
    """By the name of each equivalent that has a value, the segments at which it merges a vessel.

    A vessel that is among the widest on under a fifth of the circles is left out.
    """
    wanted = [(k, s) for s in _FORMS for k in KINDS if _NAMES[k] + s not in unmeasured]
    if not wanted or tree.anchors is None or tree.artery_probability is None:
        return {}
    found, merged = _crossings(tree, tree.anchors, _ZONE_B), {}
    for kind, suffix in wanted:
        count, limits = _FORMS[suffix]
        widths = found.widths_of(kind) * (np.abs(found.bearings_degrees) <= limits.mean())
        is_merged = (widths > 0) & (np.argsort(np.argsort(-widths)) < count)
        is_merged &= is_merged.mean(axis=0) >= 0.2
        merged[_NAMES[kind] + suffix] = np.unique(found.segments[is_merged])
    return merged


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
    """Where each vessel first passes each circle. `radii` are in disc radii, and ascend."""
    courses = courses_of(tree, anchors)
    # The offset keeps one vessel's count of circles from running on into the next one's.
    offsets = (len(radii) + 1) * courses.vessel_of
    passed = np.maximum.accumulate(np.searchsorted(radii, courses.radii) + offsets) - offsets
    counts = np.diff(passed, append=0) * (courses.after > 0)
    points = np.repeat(np.arange(len(counts)), counts)
    circles = passed[points] + np.arange(len(points)) - np.searchsorted(points, points)
    vessels, columns = np.unique(courses.vessel_of[points], return_inverse=True)
    table = np.zeros((4, len(radii), len(vessels)))
    table[:, circles, columns] = (
        courses.artery_shares[points],
        courses.widths[points] * courses.sureness[points] * anchors.disc_diameter_px,
        np.angle(courses.places[points] / (anchors.axis_px or 1), deg=True),
        tree.segment_of[courses.sources[points]],
    )
    return _Crossings(table[0], table[1], table[2], table[3].astype(np.int64))
