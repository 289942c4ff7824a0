"""The course of the vessels: how they bend, how they fork, and how they fill the plane."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.centre_lines import Floats, smooth_paths
from funduswatch.measures.graph import smoothing_weights
from funduswatch.measures.skeleton import Indices
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.zones import Anchors

BOX_SIDES_PX = (4, 8, 16, 32, 64)
# Courses have this many points to a disc diameter, so that bends mean the same on every camera.
POINTS_PER_DISC = 64
_PAINTED_PX_PER_DISC = 128
_SMOOTHING_POINTS = 7.0
_MAX_ONWARD_TURN_DEGREES = 50
_STRETCH_DISCS = (0.25, 1.0)
# Curvature must pass this, in radians per disc diameter, before a vessel counts as turning back.
_MIN_CURVATURE = 0.1


@dataclass(frozen=True, eq=False)
class Courses:
    """Whole vessels, followed through their junctions, as M evenly spaced points."""

    places: NDArray[np.complex128]
    """(M,): x + iy from the disc's centre, in disc diameters."""
    vessel_of: Indices
    """(M,): the number of each point's vessel. A vessel's points are in order."""
    kinds: Indices
    """(M,): as `VesselTree.kinds`."""
    widths: Floats
    """(M,): in disc diameters, and carried across junctions."""


@dataclass(frozen=True)
class Tortuosity:
    ratio: float
    curvature: float
    """Radians per disc diameter."""
    density: float
    """Per disc diameter."""


def trace_courses(tree: VesselTree, anchors: Anchors) -> Courses:
    """Join each segment to the child that carries it on, and smooth on the disc's scale."""
    places = (tree.graph.points_px - anchors.disc_px) @ np.array([1, 1j]) / anchors.disc_diameter_px
    columns: list[tuple[NDArray[np.complex128], Floats, int]] = []
    for segments in _vessels(tree):
        spans = [
            np.arange(inner, outer, 1 if outer > inner else -1)
            for inner, outer in tree.end_points[segments].tolist()
        ]
        points = np.concatenate([*spans, tree.end_points[segments[-1], 1:]])
        line, widths = places[points], tree.widths_px[points] / anchors.disc_diameter_px
        along = np.append(0, np.cumsum(np.abs(line[1:] - line[:-1])))
        if (is_known := np.isfinite(widths)).any():
            even = np.arange(0, along[-1], 1 / POINTS_PER_DISC)
            widths = np.interp(even, along[is_known], widths[is_known])
            columns.append((np.interp(even, along, line), widths, tree.kinds[segments[0]]))
    sizes = np.array([len(line) for line, _, _ in columns], np.int64)
    lines = np.concatenate([np.zeros(0, np.complex128), *(line for line, _, _ in columns)])
    smoothed = smooth_paths(
        lines.view(np.float64).reshape(-1, 2),
        np.append(0, np.cumsum(sizes)),
        smoothing_weights(_SMOOTHING_POINTS),
    )
    return Courses(
        smoothed @ np.array([1, 1j]),
        np.repeat(np.arange(len(sizes)), sizes),
        np.repeat(np.array([kind for _, _, kind in columns], np.int64), sizes),
        np.concatenate([np.zeros(0), *(widths for _, widths, _ in columns)]),
    )


def _vessels(tree: VesselTree) -> list[list[int]]:
    """Chains of segments. A parent is carried on by its widest child that goes roughly straight."""
    following, calibres = {}, np.nan_to_num(tree.calibres_px, nan=np.inf)
    for parent, children in tree.children.items():
        turns = np.angle(tree.directions[children, 0] / tree.directions[parent, 1], deg=True)
        if ahead := np.compress(np.abs(turns) < _MAX_ONWARD_TURN_DEGREES, children).tolist():
            following[parent] = max(ahead, key=lambda child: calibres[child])
    vessels = []
    for first in sorted({*np.flatnonzero(~tree.is_link).tolist()} - {*following.values()}):
        vessels.append([first])
        while vessels[-1][-1] in following:
            vessels[-1].append(following[vessels[-1][-1]])
    return vessels


def measure_tortuosity(courses: Courses, is_chosen: NDArray[np.bool_]) -> Tortuosity | None:
    """Of the (M,) chosen points, or None if no stretch of them is long enough.

    Stretches count by their area, so that a faint twig, found or not, changes little.
    """
    chosen = np.flatnonzero(is_chosen)
    breaks = (np.diff(chosen, prepend=-2) > 1) | (
        np.diff(courses.vessel_of[chosen], prepend=-1) > 0
    )
    sizes = np.diff(np.flatnonzero(breaks), append=len(chosen))
    shortest, longest = (round(discs * POINTS_PER_DISC) for discs in _STRETCH_DISCS)
    chosen, sizes = chosen[np.repeat(sizes > shortest, sizes)], sizes[sizes > shortest]
    if not len(chosen):
        return None
    places, widths = courses.places[chosen], courses.widths[chosen]
    firsts, run_of = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    place_in_run = np.arange(len(chosen)) - firsts[run_of]
    steps = np.diff(places, append=places[-1])
    steps[firsts + sizes - 1] = 0
    reached = np.append(0, np.cumsum(np.abs(steps)))
    turns = np.angle(steps * np.roll(steps, 1).conj()) * (steps != 0) * (place_in_run > 0)

    def parts(starts_part: NDArray[np.bool_]) -> tuple[Indices, Floats, Floats]:
        """Cut the runs at these points too. Returns each part's first point, arc and chord."""
        first = np.flatnonzero(starts_part | (place_in_run == 0))
        last = np.minimum(np.append(first[1:], len(chosen)), (firsts + sizes - 1)[run_of[first]])
        return first, reached[last] - reached[first], np.abs(places[last] - places[first])

    stretch_of = place_in_run * np.ceil(sizes / longest).astype(np.int64)[run_of] // sizes[run_of]
    first, arcs, chords = parts(np.diff(stretch_of, prepend=0) > 0)
    breadths = np.add.reduceat(widths, first) / np.diff(first, append=len(chosen))
    ratio = (arcs @ breadths) / (chords @ breadths)
    curvature = np.abs(turns) @ widths / (np.abs(steps) * (place_in_run > 0) @ widths)

    bent = np.flatnonzero(np.abs(turns) * POINTS_PER_DISC > _MIN_CURVATURE)
    turns_back = (np.diff(np.sign(turns[bent])) != 0) & (np.diff(run_of[bent]) == 0)
    is_inflection = np.zeros(len(chosen), np.bool_)
    is_inflection[(bent[:-1] + bent[1:] + 1)[turns_back] // 2] = True
    first, arcs, chords = parts(is_inflection)
    counts, lengths = np.bincount(run_of[first]), np.bincount(run_of[first], arcs)
    excess = np.bincount(run_of[first], (arcs - chords) / np.maximum(chords, 1 / POINTS_PER_DISC))
    density = np.average(
        (counts - 1) / counts * excess / lengths, weights=np.bincount(run_of, widths)
    )
    return Tortuosity(float(ratio), float(curvature), float(density))


def find_forks(tree: VesselTree, min_width_px: float) -> tuple[Indices, Floats]:
    """The segments that split into two of at least that width, and the degrees between those."""
    forks = np.array(
        [(parent, *pair) for parent, pair in tree.children.items() if len(pair) == 2], np.int64
    ).reshape(-1, 3)
    forks = forks[(tree.calibres_px[forks[:, 1:]] >= min_width_px).all(axis=1)]
    one, other = tree.directions[forks[:, 1:], 0].T
    return forks[:, 0], np.abs(np.angle(one / other, deg=True))


def paint(courses: Courses, is_chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Dot a plane with the (M,) chosen points' cross sections, closely enough to count boxes.

    The boxes' grids are fixed to the disc's centre, so that the frame has no say.
    """
    chosen = np.flatnonzero(is_chosen)
    first = np.searchsorted(courses.vessel_of, courses.vessel_of[chosen])
    ahead = courses.places[np.maximum(chosen, first + 1).clip(max=len(is_chosen) - 1)]
    across = 1j * np.exp(1j * np.angle(ahead - courses.places[np.maximum(chosen - 1, first)]))
    sections = np.outer(np.linspace(-0.5, 0.5, 5), across * courses.widths[chosen])
    dots = (courses.places[chosen] + sections).ravel() * _PAINTED_PX_PER_DISC
    cells = np.floor([dots.imag, dots.real]).astype(np.int64)
    cells -= cells.min(axis=1, keepdims=True) // BOX_SIDES_PX[-1] * BOX_SIDES_PX[-1]
    plane = np.zeros(cells.max(axis=1) + 1, np.bool_)
    plane[cells[0], cells[1]] = True
    return plane


def fractal_dimension(mask: NDArray[np.bool_]) -> float | None:
    """The slope of log boxes occupied against log 1/side, or None for an empty mask."""
    if not mask.any():
        return None
    # One grid's count depends on where its lines fall. So each side is counted on four grids,
    # half a box apart, which the level below gives at no cost.
    counts, halves = [], _merge(mask, step=2)
    for _ in BOX_SIDES_PX:
        boxes = _merge(halves)
        counts.append(np.count_nonzero(boxes) / 4)
        halves = boxes[::2, ::2]
    return float(-np.polyfit(np.log(BOX_SIDES_PX), np.log(counts), 1)[0])


def _merge(cells: NDArray[np.bool_], step: int = 1) -> NDArray[np.bool_]:
    """Whether each 2 x 2 block that touches the plane holds anything, at every `step`th place."""
    padded = np.zeros(np.add(cells.shape, 2), np.bool_)
    padded[1:-1, 1:-1] = cells
    rows = padded[:-1:step] | padded[1::step]
    blocks: NDArray[np.bool_] = rows[:, :-1:step] | rows[:, 1::step]
    return blocks
