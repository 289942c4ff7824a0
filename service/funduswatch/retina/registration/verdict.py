"""Say whether two maps are of one eye.

Vessels that lie on each other prove that they are. That none do proves the opposite only if both
photographs clearly show the same place, and the disc is the one place that can be known for sure.
"""

from dataclasses import dataclass

from funduswatch.retina.registration.refine import Fit, refine
from funduswatch.retina.registration.search import find_candidates
from funduswatch.retina.registration.vessel_map import VesselMap

_MIN_POINTS = 60
_SURE_AGREEING, _MAX_TRIES = 16, 3

TOO_POOR = "Too few vessels can be made out in one of the photographs."
NO_OVERLAP = "The photographs may show different parts of the retina."
UNCLEAR = "The vessels agree only in part."


@dataclass(frozen=True, eq=False)
class Verdict:
    same_eye: bool | None
    reason: str | None
    """Why `same_eye` is None."""
    fit: Fit | None
    """The best warp that was found, however poor."""


def judge(moving: VesselMap, fixed: VesselMap) -> Verdict:
    """Register two maps. It works best if `moving` is the one with fewer points."""
    if min(len(moving.places), len(fixed.places)) < _MIN_POINTS:
        return Verdict(None, TOO_POOR, None)
    fit = _best_fit(moving, fixed)
    if fit and _is_proof(fit):
        return Verdict(True, None, fit)
    if not (moving.view.is_measurable and fixed.view.is_measurable):
        return Verdict(None, TOO_POOR, fit)
    if moving.view.disc is None or fixed.view.disc is None:
        return Verdict(None, NO_OVERLAP, fit)
    if fit and fit.share > 0.45:
        return Verdict(None, UNCLEAR, fit)
    return Verdict(False, None, fit)


def _is_proof(fit: Fit) -> bool:
    return fit.share > 0.55 and fit.shared_length > 1000


def _best_fit(moving: VesselMap, fixed: VesselMap) -> Fit | None:
    """Strong candidates are tried as they come, and the best of the others at the end."""
    fits, weak = [], []
    for agreeing, coefficients in find_candidates(moving, fixed):
        if agreeing < _SURE_AGREEING:
            weak.append((agreeing, coefficients))
            continue
        fits.append(refine(moving, fixed, coefficients))
        if _is_proof(fits[-1]):
            return fits[-1]
    weak.sort(key=lambda candidate: -candidate[0])
    fits += [refine(moving, fixed, coefficients) for _, coefficients in weak[:_MAX_TRIES]]
    return max(fits, key=lambda fit: (_is_proof(fit), fit.share * fit.shared_length), default=None)
