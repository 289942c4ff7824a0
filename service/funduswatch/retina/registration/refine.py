"""Bend a rough warp until the centre lines lie on each other, and say how well they then do."""

import math
from dataclasses import dataclass

import numpy as np

from funduswatch.forest.compiled import kernel
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.skeleton import Indices
from funduswatch.retina.registration.vessel_map import DIAMETER, Places, VesselMap
from funduswatch.retina.registration.warp import RADIUS, TERMS, apply, fill_terms, undo

# Distances are in pixels of the map with the wider angle of view.
# Each round pairs the points that lie within one of these.
_ROUGH_REACHES, _CLOSER_REACHES = (18.0, 13.0, 9.0, 6.0, 4.0), (8.0, 5.0, 3.0)
_ROUGH_EVERY = 4
_ON_LINE = 2.0
_HOPELESS_SHARE, WHOLE_SHARE = 0.3, 0.75
_MAX_PASSES = 5
_MIN_COSINE = math.cos(math.radians(25))
_HALF_STEP = 3.5
# How far the affine, quadratic and cubic terms may be expected to move the field's rim.
_USUAL_BENDS = (10.0, 8.0, 2.0)
_BENDS_TRIED = [
    (affine, quadratic, cubic)
    for affine in (0.02, 1.0, 10.0)
    for quadratic, cubic in ((0.02, 0.02), (1.0, 0.02), (8.0, 0.02), (8.0, 0.4), (8.0, 3.0))
]
# Neighbours on a centre line err together, so this many points count as one.
_POINTS_PER_ERROR = 5.0


@dataclass(frozen=True, eq=False)
class Pairs:
    """N points of the moving map as they lie on the fixed one, and their partners there."""

    places: Places
    steps: Places
    """As `VesselMap.steps`."""
    widenings: Floats
    """By how much the warp enlarges a width across the vessel."""
    partners: Indices
    """The nearest point of a centre line that runs the same way, or -1."""
    feet: Places
    """The nearest place on that centre line, or NaN."""

    @property
    def misses(self) -> Floats:
        return np.abs(self.feet - self.places)


@dataclass(frozen=True, eq=False)
class Fit:
    """A warp from the moving map to the fixed one. Lengths are on the wider-angled of the two."""

    coefficients: Places
    shared_length: float
    """Of the centre line that lies on the other map's."""
    share: float
    """That over all the centre line in the common view, on the map that has less of it."""

    @property
    def evidence(self) -> float:
        """Chance can give a long stretch of a dense map, or most of a small view, but not both."""
        return self.shared_length * self.share**2


def unit_of(coefficients: Places) -> float:
    """A pixel of the map with the wider angle of view, in those of the fixed map."""
    return max(float(abs(coefficients[1])) / RADIUS, 1.0)


def pair_up(
    moving: VesselMap, fixed: VesselMap, coefficients: Places, reach: float, every: int = 1
) -> Pairs:
    """Pair every so many points of the moving map with a centre line within `reach`."""
    places, turns, skews = apply(coefficients, np.ascontiguousarray(moving.places[::every]))
    before = moving.steps[::every]
    steps = turns * before + skews * before.conj()
    widenings = (np.abs(turns) ** 2 - np.abs(skews) ** 2) * np.abs(before) / np.abs(steps)
    lines = fixed.places, fixed.steps, fixed.segment_of
    partners, feet = find_partners(places, steps, *lines, reach * unit_of(coefficients))
    return Pairs(places, steps, widenings, partners, feet)


def refine(moving: VesselMap, fixed: VesselMap, coefficients: Places) -> Fit:
    """Improve a candidate's warp. One that fits hardly better than chance is given up early."""
    share = 0.0
    # A warp that fits only one part of the view takes in more of it with each pass.
    for _ in range(_MAX_PASSES):
        for reach in _ROUGH_REACHES:
            coefficients = _improve(
                moving, fixed, coefficients, reach, _ROUGH_EVERY, [_USUAL_BENDS]
            )
        fit = _assess(moving, fixed, coefficients, _ROUGH_EVERY)
        if fit.share < _HOPELESS_SHARE:
            return fit
        if fit.share < share + 0.02 or fit.share > WHOLE_SHARE:
            break
        share = fit.share
    for reach in _CLOSER_REACHES:
        coefficients = _improve(moving, fixed, coefficients, reach, 3, [_USUAL_BENDS])
    for _ in range(2):
        coefficients = _improve(moving, fixed, coefficients, _ON_LINE, 1, _BENDS_TRIED)
    return _assess(moving, fixed, coefficients, 1)


def _improve(
    moving: VesselMap,
    fixed: VesselMap,
    coefficients: Places,
    reach: float,
    every: int,
    bends: list[tuple[float, float, float]],
) -> Places:
    """One step of robust least squares, with whichever of `bends` explains the pairs best.

    So a warp bends only as far as the vessels show, and stays tame outside the common view.
    """
    pairs, unit = pair_up(moving, fixed, coefficients, reach, every), unit_of(coefficients)
    paired = np.flatnonzero(pairs.partners >= 0)
    if len(paired) < 2 * TERMS:
        return coefficients
    along = fixed.steps[pairs.partners[paired]]
    across = 1j * along / np.abs(along)
    misses = ((pairs.feet[paired] - pairs.places[paired]) * across.conj()).real
    spread = max(1.5 * float(np.median(np.abs(misses))), 0.01 * unit)
    weights = 1 / (spread**2 + (misses / 2) ** 2) / max(_POINTS_PER_ERROR / every, 1)
    rows = slopes_of(moving.places[paired * every], across)
    now = coefficients.view(np.float64)
    weighted = rows.T * weights
    # A slight pull to the last warp keeps parallel vessels from sliding along themselves.
    normal, pulls = weighted @ rows + 1e-4 * np.eye(2 * TERMS), weighted @ misses
    pulls += normal @ now
    stiffness = np.zeros((len(bends), 2 * TERMS))
    stiffness[:, 4:] = np.repeat((np.array(bends) * unit) ** -2, (2, 6, 8), axis=1)
    systems = normal + stiffness[:, :, np.newaxis] * np.eye(2 * TERMS)
    solutions = np.linalg.solve(systems, pulls[:, np.newaxis])[..., 0]
    evidence = (
        solutions @ pulls - np.linalg.slogdet(systems)[1] + np.log(stiffness[:, 4:]).sum(axis=1)
    )
    best: Places = solutions[evidence.argmax()].copy().view(np.complex128)
    return best


def _assess(moving: VesselMap, fixed: VesselMap, coefficients: Places, every: int) -> Fit:
    pairs = pair_up(moving, fixed, coefficients, _ON_LINE, every)
    lengths, is_seen = np.abs(pairs.steps) * every, fixed.sees(pairs.places)
    if not (pairs.widenings[is_seen] > 0).all():
        return Fit(coefficients, 0.0, 0.0)
    shared = lengths[is_seen & (pairs.partners >= 0)].sum()
    theirs = np.nan_to_num(undo(coefficients, fixed.places[::4].copy()), nan=DIAMETER * 4)
    in_view = min(lengths[is_seen].sum(), 4 * np.abs(fixed.steps[::4])[moving.sees(theirs)].sum())
    share = shared / max(in_view, shared, 1)
    return Fit(coefficients, float(shared) / unit_of(coefficients), float(share))


@kernel
def slopes_of(places: Places, across: Places) -> Floats:
    """(N, 2 * TERMS): how far each coefficient's real and imaginary part moves a place across."""
    rows, terms = np.empty((len(places), 2 * TERMS)), np.empty(TERMS, np.complex128)
    for index in range(len(places)):
        fill_terms(places[index], terms)
        for term in range(TERMS):
            slope = terms[term] * across[index].conjugate()
            rows[index, 2 * term], rows[index, 2 * term + 1] = slope.real, -slope.imag
    return rows


@kernel
def find_partners(
    places: Places, steps: Places, lines: Places, along: Places, segment_of: Indices, reach: float
) -> tuple[Indices, Places]:
    """`Pairs.partners` and `Pairs.feet` among a map's places `lines`, with their steps `along`."""
    cell = max(reach + _HALF_STEP, 8.0)
    side = int(1.5 * DIAMETER / cell) + 3
    firsts, nexts = np.full((side, side), -1, np.int32), np.empty(len(lines), np.int32)
    for index in range(len(lines)):
        x, y = lines[index].real / cell + side / 2, lines[index].imag / cell + side / 2
        if 0 <= x < side and 0 <= y < side:
            nexts[index], firsts[int(y), int(x)] = firsts[int(y), int(x)], index
    partners, feet = np.full(len(places), -1), np.full(len(places), complex(np.nan, np.nan))
    for index in range(len(places)):
        place, step = places[index], steps[index]
        x, y = place.real / cell + side / 2, place.imag / cell + side / 2
        if not (1 <= x < side - 1 and 1 <= y < side - 1):
            continue
        nearest, least = -1, (reach + _HALF_STEP) ** 2
        for row in range(int(y) - 1, int(y) + 2):
            for column in range(int(x) - 1, int(x) + 2):
                other = firsts[row, column]
                while other >= 0:
                    away = lines[other] - place
                    if away.real**2 + away.imag**2 < least:
                        turn = along[other] * step.conjugate()
                        if turn.real**2 > _MIN_COSINE**2 * (turn.real**2 + turn.imag**2):
                            nearest, least = other, away.real**2 + away.imag**2
                    other = nexts[other]
        if nearest < 0:
            continue
        # The foot lies on the chord to the next point on that side, or a little beyond the end.
        away, chord = place - lines[nearest], along[nearest]
        beside = nearest + (1 if (away * chord.conjugate()).real > 0 else -1)
        if 0 <= beside < len(lines) and segment_of[beside] == segment_of[nearest]:
            chord = lines[beside] - lines[nearest]
        share = (away * chord.conjugate()).real / (chord.real**2 + chord.imag**2)
        miss = away - share * chord
        if abs(share) <= 0.75 and miss.real**2 + miss.imag**2 < reach**2:
            partners[index], feet[index] = nearest, place - miss
    return partners, feet
