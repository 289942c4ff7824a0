"""Whole arteries and veins on the disc's scale, each with a steady course, width and kind.

Where a mask breaks a vessel, or joins it to another, differs from one photograph to the next. What
is measured along whole vessels depends much less on that. All lengths are in disc diameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from funduswatch.forest.compiled import kernel
from funduswatch.measures.centre_lines import Floats, smooth_paths
from funduswatch.measures.graph import smoothing_weights
from funduswatch.measures.joins import DISC_RIM, Places, chain_segments, find_origins
from funduswatch.measures.skeleton import Indices
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.zones import Anchors

POINTS_PER_DISC = 64
_MIN_POINTS = 6
_SMOOTHING_POINTS = 5.5
# No vessel turns so far within so few points. Two that meet in the mask do.
_CORNER_DEGREES, _CORNER_POINTS = 60, 4
# Nor does one run back towards the disc by this much before it leaves.
_MAX_RETREAT = 0.15
# A width or a kind counts for 1/e of its weight at this distance along the vessel.
_REACH = 0.35
# A width this far from its neighbours', in logarithms, counts by half.
_STRAY_WIDTH = 0.2
# Shorter marks are mostly haemorrhages or the choroid. They count in part, up to this length.
_SURE_LENGTHS = (0.1, 0.6)
# About 70 micrometres. Whether a thinner vessel is found depends on the photograph's sharpness, so
# it counts in proportion to its width.
SURE_WIDTH = 0.04
# An artery and a vein that touch are wider than one of them by at least this share of the other.
_PAIR_SHARE = 0.7
_MIN_PAIR_WIDTH, _MIN_PAIR_POINTS = 0.03, 16
# A branch's own width, kind and direction show this many points from its start.
_BRANCH_POINTS = 10


@dataclass(frozen=True, eq=False)
class Courses:
    """M evenly spaced points, one vessel after another, each from its end nearer to the disc."""

    starts: Indices
    """(vessels + 1,)."""
    traced: Places
    """(M,): x + iy from the disc's centre, along the graph's centre lines and straight between."""
    sources: Indices
    """(M,): the nearest of the graph's points."""
    clarity: Floats
    """(M,): 1 on a centre line, and 0 in a gap, a junction or a pair of vessels."""
    widths: Floats
    """(M,)."""
    artery_shares: Floats
    """(M,): the probability of an artery."""

    @cached_property
    def vessel_of(self) -> Indices:
        """(M,): the number of each point's vessel."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @cached_property
    def before(self) -> Indices:
        """(M,): how many of the vessel's points precede each."""
        return np.arange(len(self.traced)) - self.starts[self.vessel_of]

    @cached_property
    def after(self) -> Indices:
        """(M,): how many follow."""
        return np.asarray(np.diff(self.starts)[self.vessel_of] - 1 - self.before)

    @cached_property
    def places(self) -> Places:
        """(M,): as `traced`, but smooth."""
        xy = self.traced.view(np.float64).reshape(-1, 2)
        smoothed = smooth_paths(xy, self.starts, smoothing_weights(_SMOOTHING_POINTS))
        return smoothed.view(np.complex128).ravel()

    @cached_property
    def radii(self) -> Floats:
        """(M,): the distance from the disc's centre, in disc radii."""
        return 2 * np.abs(self.places)

    @cached_property
    def sureness(self) -> Floats:
        """(M,): how far the vessel is long enough to count, from 0 to 1."""
        return ramp((self.before + self.after) / POINTS_PER_DISC, *_SURE_LENGTHS)

    @property
    def chances(self) -> tuple[Floats, Floats]:
        """The (M,) probabilities of each of `catalogue.KINDS`."""
        return self.artery_shares, 1 - self.artery_shares

    @cached_property
    def bodies(self) -> Indices:
        """(vessels,): a point near the start, but clear of the vessel that it branches from."""
        return np.minimum(self.starts[:-1] + _BRANCH_POINTS, self.starts[1:] - 1)

    @cached_property
    def origins(self) -> Indices:
        """(vessels,): the point of another vessel, of either kind, that each leaves, or -1."""
        backwards = np.exp(1j * np.angle(self.traced[self.starts[:-1]] - self.traced[self.bodies]))
        spacing = 1 / POINTS_PER_DISC
        return find_origins(self.traced, self.starts, backwards, self.artery_shares, spacing)

    def along(self, values: Floats, weights: Floats, reach: float, cuts: Any = 1.0) -> Floats:
        """The weighted mean of the (M,) values near each point of a vessel.

        Of the (M,) `cuts`, those below 1 let only that share pass between a point and the last.
        """
        keep = (self.before > 0) * np.exp(-1 / (POINTS_PER_DISC * reach)) * cuts
        return _average_along(values, weights, keep)

    def take(self, points: Indices, starts: Indices) -> Self:
        """The vessels that these points make up."""
        columns: list[Any] = [
            self.traced,
            self.sources,
            self.clarity,
            self.widths,
            self.artery_shares,
        ]
        return type(self)(starts, *(column[points] for column in columns))


_courses: WeakKeyDictionary[VesselTree, Courses] = WeakKeyDictionary()


def courses_of(tree: VesselTree, anchors: Anchors) -> Courses:
    """The courses of a tree whose arteries and veins are known. They are traced once."""
    if tree not in _courses:
        _courses[tree] = _steady(_part_pairs(_cut_at_corners(_trace(tree, anchors))))
    return _courses[tree]


def ramp(values: Any, low: float, high: float) -> Floats:
    """0 up to `low`, 1 from `high` on, and linear between: a threshold that nothing jumps over."""
    return np.asarray(np.clip((values - low) / (high - low), 0, 1))


def _trace(tree: VesselTree, anchors: Anchors) -> Courses:
    """With the widths as fitted, or NaN."""
    assert tree.artery_probability is not None
    disc_px = anchors.disc_diameter_px
    places = anchors.offsets(tree.graph.points_px) / disc_px
    points, starts, is_clear = chain_segments(tree, places, disc_px)
    reached = np.cumsum(np.abs(np.diff(places[points], prepend=0)))
    begins, ends = reached[starts[:-1]], reached[starts[1:] - 1]
    sizes = np.ceil((ends - begins) * POINTS_PER_DISC).astype(np.int64)
    starts = np.append(0, np.cumsum(sizes))
    even = np.arange(starts[-1]) / POINTS_PER_DISC
    even += np.repeat(begins - starts[:-1] / POINTS_PER_DISC, sizes)
    at = np.interp(even, reached, np.arange(len(points))) if len(points) else even
    last, nearest = at.astype(np.int64), np.rint(at).astype(np.int64)
    one, other = places[points[last]], places[points.take(last + 1, mode="clip")]
    sources, clarity = points[nearest], is_clear[nearest].astype(np.float64)
    widths = np.where(clarity > 0, tree.widths_px[sources] / disc_px, np.nan)
    chances = tree.artery_probability[sources].astype(np.float64)
    return Courses(starts, one + (at - last) * (other - one), sources, clarity, widths, chances)


def _cut_at_corners(courses: Courses) -> Courses:
    """Also turn each piece outwards, and drop those that are too short or have no width."""
    traced, reach = courses.traced, _CORNER_POINTS
    ahead = np.roll(traced, -reach) - traced
    turns = np.abs(np.angle(ahead * np.roll(ahead, reach).conj(), deg=True))
    turns *= np.minimum(courses.before, courses.after) >= reach
    is_corner = (turns >= np.roll(turns, 1)) & (turns > np.roll(turns, -1).clip(_CORNER_DEGREES))
    # Two branches that were joined to each other come nearest to the disc at their fork.
    away, starts = np.abs(traced), courses.starts
    ends = np.minimum(away[starts[:-1]], away[starts[1:] - 1])
    least = np.minimum.reduceat(away, starts[:-1])
    is_corner |= away == np.where(ends - least > _MAX_RETREAT, least, -1)[courses.vessel_of]
    firsts = np.flatnonzero(is_corner | (courses.before == 0))
    sizes = np.diff(firsts, append=len(traced))
    is_kept = (sizes >= _MIN_POINTS) & np.logical_or.reduceat(courses.widths > 0, firsts)
    firsts, sizes = firsts[is_kept], sizes[is_kept]
    lasts, starts = firsts + sizes - 1, np.append(0, np.cumsum(sizes))
    is_inward = np.abs(traced[firsts]) > np.abs(traced[lasts])
    steps = (np.arange(starts[-1]) - starts[:-1].repeat(sizes)) * (1 - 2 * is_inward).repeat(sizes)
    return courses.take(np.where(is_inward, lasts, firsts).repeat(sizes) + steps, starts)


def _part_pairs(courses: Courses) -> Courses:
    """Where an artery and a vein run as one before they part, give both that course.

    Each then takes its width and its kind from where it is alone.
    """
    rough, shared = _smoothed(courses), {}
    guests = np.flatnonzero((rough.origins >= 0) & (rough.sureness[rough.bodies] > 0.6))
    partings, bodies = rough.origins[guests], rough.bodies[guests]
    onward = partings + np.minimum(rough.after[partings], POINTS_PER_DISC // 2)
    is_pair = np.abs(rough.artery_shares[onward] - rough.artery_shares[bodies]) > 0.5
    is_pair &= rough.widths[bodies] > _MIN_PAIR_WIDTH
    limits = rough.widths[onward] + _PAIR_SHARE * rough.widths[bodies]
    for guest, parting, limit in zip(
        *(x[is_pair] for x in (guests, partings, limits)), strict=True
    ):
        upstream = courses.widths[parting - rough.before[parting] : parting + 1][::-1]
        votes = np.cumsum(np.nan_to_num(np.sign(upstream - limit)))
        if votes.max() >= _MIN_PAIR_POINTS:
            shared[guest] = np.arange(parting - votes.argmax(), parting + 1)
    if not shared:
        return courses
    sizes, copied = np.zeros(len(courses.starts), np.int64), np.concatenate([*shared.values()])
    sizes[np.array([*shared]) + 1] = [len(run) for run in shared.values()]
    clarity = courses.clarity.copy()
    clarity[copied] = 0
    points = np.insert(np.arange(len(clarity)), courses.starts[:-1].repeat(sizes[1:]), copied)
    return replace(courses, clarity=clarity).take(points, courses.starts + np.cumsum(sizes))


def _width_weights(courses: Courses) -> Floats:
    """(M,). The floor lets a vessel that is never seen well keep the widths that it has."""
    is_plain = (courses.clarity > 0) & (np.abs(courses.traced) > DISC_RIM)
    return np.asarray(np.isfinite(courses.widths) * (is_plain + 1e-3))


def _smoothed(courses: Courses) -> Courses:
    logs = np.log(np.nan_to_num(courses.widths, nan=1))
    return replace(
        courses,
        widths=np.exp(courses.along(logs, _width_weights(courses), _REACH)),
        artery_shares=courses.along(courses.artery_shares, courses.clarity + 1e-3, _REACH),
    )


def _steady(courses: Courses) -> Courses:
    """Average the widths along each vessel without the strays, and less so across a large fork."""
    rough, cuts = _smoothed(courses), np.ones(len(courses.traced))
    forks, bodies = (each[rough.origins >= 0] for each in (rough.origins, rough.bodies))
    shares = np.minimum(rough.widths[bodies] / rough.widths[forks], 1)
    cuts[forks] = np.exp(-3 * shares**3 * rough.sureness[bodies])
    logs, weights = np.log(np.nan_to_num(courses.widths, nan=1)), _width_weights(courses)
    means = courses.along(logs, weights, _REACH, cuts)
    for _ in range(2):
        strays = ((logs - means) / _STRAY_WIDTH) ** 2
        means = courses.along(logs, weights / (1 + strays), _REACH, cuts)
    return replace(rough, widths=np.exp(means))


@kernel
def _average_along(values: Floats, weights: Floats, keep: Floats) -> Floats:
    sums, totals = values * weights, weights.copy()
    for point in range(1, len(values)):
        sums[point] += keep[point] * sums[point - 1]
        totals[point] += keep[point] * totals[point - 1]
    later = total = 0.0
    for point in range(len(values) - 1, -1, -1):
        sums[point] = (sums[point] + later) / (totals[point] + total + 1e-300)
        later = keep[point] * (later + values[point] * weights[point])
        total = keep[point] * (total + weights[point])
    return sums
