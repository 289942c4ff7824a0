"""Find rough similarities between two maps, at any rotation.

A point on a main vessel is described by the directions of the vessels round it, on a grid that is
turned to its own vessel. A few points of one map are looked up among many of the other. Matches
that agree on one similarity are a candidate.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.measures.skeleton import Indices
from funduswatch.retina.registration.vessel_map import DIAMETER, Places, VesselMap
from funduswatch.retina.registration.warp import RADIUS, TERMS

# The grid's spacing on the map with the wider angle of view.
_SPACING = 22.0
_CELLS_PER_SPACING, _BLUR_SPACINGS = 3, 0.5
# It is symmetric, so that the description for the opposite direction is the same one backwards.
_GRID = np.array([x + 1j * y for y in range(-4, 5) for x in range(-4, 5) if x * x + y * y <= 20])
_QUERIES, _QUERY_SHARE, _INDEXED_POINTS = 160, 0.6, 1800
_ZOOM_STEP, _MAX_ZOOM = 1.26, 3.0
# Zooms are tried this many steps either way. A disc's diameter can be out by half.
_ZOOM_STEPS, _STEPS_BY_DISCS = 4, 2
_SEEDS, _MIN_AGREEING = 48, 4
_MIN_COSINE = math.cos(math.radians(20))


def find_candidates(
    moving: VesselMap, fixed: VesselMap, expected_zoom: float | None
) -> Iterator[tuple[int, Places]]:
    """For each zoom, the likeliest first: how many matches agree, and their warp's coefficients.

    A zoom is how much larger the retina is on the fixed map.
    """
    queries, indexed = _Described(moving), _Described(fixed)
    asked = _main_points(moving, round(max(_QUERY_SHARE * len(moving.places), _QUERIES)))
    asked = asked[:: max(1, round(len(asked) / _QUERIES))]
    known = _main_points(fixed, _INDEXED_POINTS)
    for zoom in _zooms(expected_zoom):
        offered = known[:: round(2 * max(zoom, 1))]
        forwards = queries.at(asked, _SPACING * max(1 / zoom, 1))
        both_ways = np.stack([forwards, forwards[:, ::-1]], axis=1).reshape(2 * len(asked), -1)
        others = indexed.at(offered, _SPACING * max(zoom, 1)).reshape(len(offered), -1)
        likeness = (both_ways @ others.T).reshape(len(asked), -1)
        order = np.argsort(-likeness.max(axis=1), kind="stable")
        is_backwards, found = np.divmod(likeness.argmax(axis=1)[order], len(offered))
        ours, theirs = asked[order], offered[found]
        turns = indexed.directions[theirs] / queries.directions[ours] * (1 - 2 * is_backwards)
        sources, targets = moving.places[ours], fixed.places[theirs]
        agreeing = largest_consensus(sources, targets, turns, zoom)
        if agreeing.sum() >= _MIN_AGREEING:
            yield int(agreeing.sum()), _similarity(sources[agreeing], targets[agreeing])


def _zooms(expected: float | None) -> list[float]:
    likeliest = round(math.log(min(max(expected or 1, 1 / _MAX_ZOOM), _MAX_ZOOM), _ZOOM_STEP))
    reach = _STEPS_BY_DISCS if expected else _ZOOM_STEPS
    return [_ZOOM_STEP ** (likeliest + step) for step in sorted(range(-reach, reach + 1), key=abs)]


def _main_points(vessels: VesselMap, count: int) -> Indices:
    return np.sort(np.argsort(-vessels.prominence, kind="stable")[:count])


def _similarity(sources: Places, targets: Places) -> Places:
    spread = sources - sources.mean()
    factor = np.vdot(spread, targets) / np.vdot(spread, spread)
    coefficients = np.zeros(TERMS, np.complex128)
    coefficients[:2] = targets.mean() - factor * sources.mean(), factor * RADIUS
    return coefficients


class _Described:
    """Descriptions of a map's points. Half of the zooms ask for the same ones."""

    def __init__(self, vessels: VesselMap) -> None:
        steps = vessels.steps_over(3)
        self.directions, self._places = steps / np.abs(steps), vessels.places
        # Squaring a direction makes it the same from either end of the vessel.
        self._strokes = vessels.steps**2 / np.abs(vessels.steps) * vessels.prominence
        self._made: dict[float, NDArray[np.float32]] = {}

    def at(self, points: Indices, spacing: float) -> NDArray[np.float32]:
        """(points, grid, 2), each of length 1. One spacing always comes with the same points."""
        if spacing not in self._made:
            cell = spacing / _CELLS_PER_SPACING
            plane = draw_strokes(self._places / cell, self._strokes, int(1.2 * DIAMETER / cell))
            cv2.GaussianBlur(plane, (9, 9), _BLUR_SPACINGS * _CELLS_PER_SPACING, plane)
            grid = _GRID * _CELLS_PER_SPACING
            found = read_grids(plane, self._places[points] / cell, self.directions[points], grid)
            # All have their own vessel through the middle, which tells them apart by nothing.
            usual = found.mean(axis=0)
            found -= (usual + usual[::-1]) / 2
            found /= np.sqrt(np.einsum("ijk,ijk->i", found, found))[:, None, None] + 1e-9
            self._made[spacing] = found
        return self._made[spacing]


@kernel
def draw_strokes(cells: Places, strokes: Places, side: int) -> NDArray[np.float32]:
    """Sum the strokes on a (side, side, 2) plane, whose middle is the cell 0."""
    plane = np.zeros((side, side, 2), np.float32)
    for index in range(len(cells)):
        x, y = cells[index].real + side / 2, cells[index].imag + side / 2
        if 0 <= x < side and 0 <= y < side:
            plane[int(y), int(x), 0] += strokes[index].real
            plane[int(y), int(x), 1] += strokes[index].imag
    return plane


@kernel
def read_grids(
    plane: NDArray[np.float32], cells: Places, directions: Places, grid: Places
) -> NDArray[np.float32]:
    """The plane's values on each point's grid, turned with it, and with roots of their sizes."""
    side = len(plane)
    found = np.zeros((len(cells), len(grid), 2), np.float32)
    for index in range(len(cells)):
        back = (directions[index] * directions[index]).conjugate()
        for node in range(len(grid)):
            at = cells[index] + directions[index] * grid[node]
            x, y = at.real + side / 2, at.imag + side / 2
            if 0 <= x < side and 0 <= y < side:
                real, imag = plane[int(y), int(x), 0], plane[int(y), int(x), 1]
                size = np.sqrt(np.sqrt(real * real + imag * imag + np.float32(0.01)))
                found[index, node, 0] = (real * back.real - imag * back.imag) / size
                found[index, node, 1] = (real * back.imag + imag * back.real) / size
    return found


@kernel
def largest_consensus(
    sources: Places, targets: Places, turns: Places, zoom: float
) -> NDArray[np.bool_]:
    """Which matches agree with the best similarity through two of them. The best come first."""
    count, unit = len(sources), max(zoom, 1.0)
    best, now, most = np.zeros(count, np.bool_), np.zeros(count, np.bool_), 0
    alike = np.empty(count, np.int64)
    for seed in range(min(count, _SEEDS)):
        size = 0
        for other in range(count):
            if (turns[other] * turns[seed].conjugate()).real > _MIN_COSINE:
                alike[size] = other
                size += 1
        for partner in alike[: min(size, _SEEDS // 3)]:
            span = sources[partner] - sources[seed]
            if size <= most or abs(span) * zoom < 2 * _SPACING * unit:
                continue
            factor = (targets[partner] - targets[seed]) / span
            is_turned_so = (factor * turns[seed].conjugate()).real > _MIN_COSINE * abs(factor)
            if not (is_turned_so and 1 / 1.3 < abs(factor) / zoom < 1.3):
                continue
            now[:] = False
            agreeing = 0
            for other in alike[:size]:
                away = factor * (sources[other] - sources[seed])
                miss = targets[other] - targets[seed] - away
                allowed = (0.6 * _SPACING * unit) ** 2 + 0.002 * (away.real**2 + away.imag**2)
                if miss.real**2 + miss.imag**2 < allowed:
                    now[other] = True
                    agreeing += 1
            if agreeing > most:
                best, now, most = now, best, agreeing
    return best
