"""The course of the vessels: how they bend, how they fork, and how they fill the plane."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.courses import POINTS_PER_DISC, SURE_WIDTH, Courses, ramp
from funduswatch.measures.skeleton import Indices

_BOX_SIDES_PX = np.array([4, 8, 16, 32, 64])
_PAINTED_PX_PER_DISC = 128
# A vessel's ends come and go, so its bends count in full only this many disc diameters from them.
_TAPER = 0.3
_UNCLEAR_WEIGHT, _UNCLEAR_REACH = 0.3, 0.07
# Where a vessel is nearly straight, noise says whether it turns back. So the inflections are
# taken at each of these curvatures, in radians per disc diameter, and the outcomes are averaged.
_INFLECTIONS = (-0.2, 0.0, 0.2)
# Smoothing straightens a vessel's ends, which is no inflection.
_MIN_BEND_POINTS = 10
# A branch's direction is taken between these points, which lie clear of the junction.
_BRANCH_POINTS = (3, 16)
_SURE_BRANCH_LENGTHS = (0.15, 0.4)
# A wider angle is that of a vessel that was followed the wrong way.
_DOUBTFUL_DEGREES = (115, 140)


class Bends(NamedTuple):
    """How the vessels bend at each of the courses' M points. Lengths are in disc diameters."""

    weights: Floats
    """The vessel's width, but less near its ends and where its centre line is not seen."""
    arcs: Floats
    chords: Floats
    """Of the stretch that reaches half a disc diameter to either side."""
    curvatures: Floats
    """Absolute, in radians per disc diameter."""
    densities: Floats
    """Their mean over a whole vessel is its tortuosity density (Grisan, 2008)."""


class Forks(NamedTuple):
    """Each array has a last axis of F forks."""

    points: Indices
    """Of the courses: the fork itself."""
    branches: Indices
    """(2, F): a point on each branch."""
    degrees: Floats
    weights: Floats
    """From 0 to 1, as far as both branches are long and wide enough to be found every time."""


def measure_bends(courses: Courses) -> Bends:
    """The bends of whole vessels, so that a zone's edge cuts none of them short."""
    places, before, after = courses.places, courses.before, courses.after
    index, margins = np.arange(len(places)), np.minimum(before, after)
    steps = np.diff(places, append=0) * (after > 0)
    reached = np.append(0, np.cumsum(np.abs(steps)))
    curvatures = np.angle(steps * np.roll(steps, 1).conj()) * (margins > 0) * POINTS_PER_DISC

    def arcs_and_chords(first: Indices, last: Indices) -> tuple[Floats, Floats]:
        return reached[last] - reached[first], np.abs(places[last] - places[first])

    densities = np.zeros(len(places))
    for level in _INFLECTIONS:
        is_left = curvatures > level
        turns_back = (is_left != np.roll(is_left, 1)) & (margins >= _MIN_BEND_POINTS)
        first = np.flatnonzero(turns_back | (before == 0))
        sizes, vessels = np.diff(first, append=len(places)), courses.vessel_of[first]
        arcs, chords = arcs_and_chords(first, first + np.minimum(sizes, after[first]))
        excess = (arcs - chords).clip(0) / np.maximum(chords, 1 / POINTS_PER_DISC)
        excess *= 1 - 1 / np.bincount(vessels)[vessels]
        densities += np.repeat(excess / sizes * POINTS_PER_DISC, sizes) / len(_INFLECTIONS)

    clarity = courses.along(courses.clarity, np.ones(len(places)), _UNCLEAR_REACH)
    weights = courses.widths * ramp(margins / POINTS_PER_DISC, 0, _TAPER)
    weights *= _UNCLEAR_WEIGHT + (1 - _UNCLEAR_WEIGHT) * clarity
    half = POINTS_PER_DISC // 2
    stretches = arcs_and_chords(index - before.clip(max=half), index + after.clip(max=half))
    return Bends(weights, *stretches, np.abs(curvatures), densities)


def find_forks(courses: Courses) -> Forks:
    """Where one vessel leaves another, of whichever kinds."""
    has_origin = courses.origins >= 0
    points = courses.origins[has_origin]
    roots = np.array([courses.starts[:-1][has_origin], points])
    far = courses.after[roots].clip(max=_BRANCH_POINTS[1])
    near, branches = np.minimum(_BRANCH_POINTS[0], far // 3), roots + far // 2
    one, other = courses.traced[roots + far] - courses.traced[roots + near]
    degrees = np.abs(np.angle(one * other.conj(), deg=True))
    weights = ramp(courses.widths[branches].min(axis=0), 0, SURE_WIDTH)
    weights *= ramp(courses.after[roots].min(axis=0) / POINTS_PER_DISC, *_SURE_BRANCH_LENGTHS)
    # Two vessels that start side by side have no trunk in view.
    weights *= ramp(courses.before[points], 0, 2 * _BRANCH_POINTS[0])
    return Forks(points, branches, degrees, weights * (1 - ramp(degrees, *_DOUBTFUL_DEGREES)))


def paint_cells(courses: Courses) -> NDArray[np.int32]:
    """(2, 5, M): the rows and columns of dots across each point's vessel, half a box wide each.

    The boxes' grids are fixed to the disc's centre, so that the frame has no say.
    """
    steps = np.diff(courses.places, append=0)
    steps = np.where(courses.after > 0, steps, np.roll(steps, 1))
    across = 1j * steps / (np.abs(steps) + 1e-12) * courses.widths
    dots = courses.places + np.outer(np.linspace(-0.5, 0.5, 5), across)
    scale = 2 * _PAINTED_PX_PER_DISC / _BOX_SIDES_PX[0]
    return np.floor([dots.imag * scale, dots.real * scale]).astype(np.int32)


def dimension_of_cells(cells: NDArray[np.int32]) -> float | None:
    """The fractal dimension of some of `paint_cells`, (2, ...), or None if there are none."""
    if not cells.size:
        return None
    period = 2 * _BOX_SIDES_PX[-1] // _BOX_SIDES_PX[0]
    rows, columns = (each - each.min() // period * period for each in cells)
    plane = np.zeros((rows.max() + 1, columns.max() + 1), np.bool_)
    plane[rows, columns] = True
    return _dimension(plane)


def fractal_dimension(mask: NDArray[np.bool_]) -> float | None:
    """The slope of log boxes occupied against log 1/side, or None for an empty mask."""
    return _dimension(_merge(mask, step=2)) if mask.any() else None


def _dimension(halves: NDArray[np.bool_]) -> float:
    """`halves` says which cells are occupied, of half the smallest box's side."""
    # One grid's count depends on where its lines fall. So each side is counted on four grids,
    # half a box apart, which the level below gives at no cost.
    counts = []
    for _ in _BOX_SIDES_PX:
        boxes = _merge(halves)
        counts.append(np.count_nonzero(boxes) / 4)
        halves = boxes[::2, ::2]
    sides = np.log(_BOX_SIDES_PX) - np.log(_BOX_SIDES_PX).mean()
    return float(-np.log(counts) @ sides / (sides @ sides))


def _merge(cells: NDArray[np.bool_], step: int = 1) -> NDArray[np.bool_]:
    """Whether each 2 x 2 block that touches the plane holds anything, at every `step`th place."""
    padded = np.zeros(np.add(cells.shape, 2), np.bool_)
    padded[1:-1, 1:-1] = cells
    rows = padded[:-1:step] | padded[1::step]
    blocks: NDArray[np.bool_] = rows[:, :-1:step] | rows[:, 1::step]
    return blocks
