"""Say whether two maps are of one eye.

Vessels that lie on each other prove that they are. That none do proves the opposite only if both
photographs clearly show the same place, and the disc is the one place that can be known for sure.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from funduswatch.measures.flags import Flag
from funduswatch.retina.registration.refine import WHOLE_SHARE, Fit, refine
from funduswatch.retina.registration.search import find_candidates
from funduswatch.retina.registration.vessel_map import Places, VesselMap
from funduswatch.retina.registration.warp import apply

_MIN_POINTS = 60
_SURE_AGREEING, _MAX_TRIES = 40, 2
# Of `Fit.evidence`. Different eyes seldom reach the first, and have not come near the second.
_DOUBT, _PROOF = 200.0, 550.0
# In disc diameters of centre line that runs outwards, from the disc's rim to one diameter beyond.
# A disc has about 12, and a bright spot that is taken for one has about 1.
_MIN_LEAVING = 5.0
_MIN_OUTWARD_COSINE = 0.8
# In map pixels. With less centre line in common, the search can miss a match.
_MIN_COMMON_LENGTH = 2600.0
_ALL_TURNS: Places = np.exp(1j * np.radians(np.arange(0, 360, 30)))

TOO_POOR = "Too few vessels can be made out in one of the photographs."
NO_DISC = "No vessels match, but one of the photographs does not clearly show the optic disc."
NO_OVERLAP = "No vessels match, but the photographs may overlap too little."
UNCLEAR = "Some vessels match, but too few to be sure."


@dataclass(frozen=True, eq=False)
class Verdict:
    same_eye: bool | None
    reason: str | None
    """Why `same_eye` is None."""
    fit: Fit | None
    """The best warp that was found, however poor."""


class _Disc(NamedTuple):
    centre: complex
    diameter: float
    is_whole: bool


def judge(moving: VesselMap, fixed: VesselMap) -> Verdict:
    """Register two maps. It works best if `moving` is the one with fewer points."""
    if min(len(moving.places), len(fixed.places)) < _MIN_POINTS:
        return Verdict(None, TOO_POOR, None)
    ours, theirs = _sure_disc(moving), _sure_disc(fixed)
    fit = _best_fit(moving, fixed, ours, theirs)
    if fit and fit.evidence > _PROOF:
        return Verdict(True, None, fit)
    if any(not v.is_measurable or Flag.FEW_VESSELS in v.flags for v in (moving.view, fixed.view)):
        return Verdict(None, TOO_POOR, fit)
    if fit and fit.evidence > _DOUBT:
        return Verdict(None, UNCLEAR, fit)
    if not (ours and theirs):
        return Verdict(None, NO_DISC, fit)
    if _common_length(moving, ours, fixed, theirs) < _MIN_COMMON_LENGTH:
        return Verdict(None, NO_OVERLAP, fit)
    return Verdict(False, None, fit)


def _best_fit(
    moving: VesselMap, fixed: VesselMap, ours: _Disc | None, theirs: _Disc | None
) -> Fit | None:
    """Strong candidates are tried as they come, and the best of the others at the end."""
    # A disc that the field cuts has no sure size.
    is_whole = ours and theirs and ours.is_whole and theirs.is_whole
    zoom = theirs.diameter / ours.diameter if ours and theirs and is_whole else None
    fits, weak = [], []
    for agreeing, coefficients in find_candidates(moving, fixed, zoom):
        if agreeing >= _SURE_AGREEING:
            fits.append(refine(moving, fixed, coefficients))
            if fits[-1].evidence > _PROOF and fits[-1].share > WHOLE_SHARE:
                return fits[-1]
            continue
        # One that puts the discs on each other goes before the rest.
        if ours and theirs:
            centre = apply(coefficients, np.array([ours.centre]))[0][0]
            agreeing += _SURE_AGREEING * int(abs(centre - theirs.centre) < theirs.diameter / 2)
        weak.append((agreeing, coefficients))
    weak.sort(key=lambda candidate: -candidate[0])
    fits += [refine(moving, fixed, coefficients) for _, coefficients in weak[:_MAX_TRIES]]
    return max(fits, key=lambda fit: fit.evidence, default=None)


def _sure_disc(vessels: VesselMap) -> _Disc | None:
    """The disc, if the vessels are seen to leave it."""
    if vessels.view.disc is None or (diameter := vessels.view.disc_diameter) is None:
        return None
    centre = complex(*vessels.view.disc)
    offsets = (vessels.places - centre) / diameter
    near = np.flatnonzero(np.abs(np.abs(offsets) - 1) < 0.5)
    steps = vessels.steps[near]
    is_outward = np.abs(np.cos(np.angle(steps / offsets[near]))) > _MIN_OUTWARD_COSINE
    leaving = np.abs(steps[is_outward]).sum() / diameter
    is_whole = bool(vessels.sees(centre + diameter / 2 * _ALL_TURNS).all())
    return _Disc(centre, diameter, is_whole) if leaving >= _MIN_LEAVING else None


def _common_length(one: VesselMap, disc: _Disc, other: VesselMap, its_disc: _Disc) -> float:
    """The least centre line that both maps would show of one eye, with their discs on each other.

    The foveas say how they would be turned. Without both, it is the worst of all rotations.
    """
    zoom, turns = its_disc.diameter / disc.diameter, _ALL_TURNS
    if one.view.fovea and other.view.fovea:
        axes = np.angle(
            [complex(*one.view.fovea) - disc.centre, complex(*other.view.fovea) - its_disc.centre]
        )
        turns = np.exp(1j * np.diff(axes))
    factors = (zoom * turns)[:, np.newaxis]
    forwards = (one.places[::8] - disc.centre) * factors + its_disc.centre
    backwards = (other.places[::8] - its_disc.centre) / factors + disc.centre
    ours = other.sees(forwards) @ np.abs(one.steps[::8]) * zoom
    theirs = one.sees(backwards) @ np.abs(other.steps[::8])
    return 8 * float(min(ours.min(), theirs.min())) / max(zoom, 1)
