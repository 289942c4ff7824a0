"""The sites at which vessels are judged: short stretches of centre line, and what lies near each.

Lengths here are in the graph's working pixels, of which every field is equally many across.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.measures.graph import WORKING_DIAMETER_PX, VesselGraph
from funduswatch.measures.skeleton import Indices

Values = NDArray[np.float32]

_POINTS_PER_SITE = 5
_CELL_PX = 2
_WIDTH_STEP = 0.3
"""Widths whose logarithms differ by about this much are alike."""


@dataclass(frozen=True, eq=False)
class Sites:
    """S sites, in the order of the graph's segments. Each segment has at least one."""

    graph: VesselGraph
    zoom: float
    """Working pixels to a pixel of the photograph."""
    bounds: Indices
    """(S + 1,): site i stands for `graph.points_px[bounds[i] : bounds[i + 1]]`."""
    starts: Indices
    """(segments + 1,): the first site of each segment."""
    segment: Indices
    xy: Values
    """(S, 2)."""
    tangent: Values
    """(S, 2): unit vectors towards the segment's last point."""
    width: Values

    @cached_property
    def normal(self) -> Values:
        """(S, 2): unit vectors across the vessel."""
        return np.ascontiguousarray(self.tangent[:, ::-1] * np.array([1, -1], np.float32))

    @cached_property
    def calibre(self) -> Values:
        """(S,): the log of the width over that of the photograph's main vessels."""
        return np.asarray(np.log(self.width / np.percentile(self.width, 88)), np.float32)

    @cached_property
    def length(self) -> Values:
        """(S,): the number of points in each site's segment."""
        return np.diff(self.graph.starts)[self.segment].astype(np.float32)

    def at_points(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat (S, ...) values for the graph's points that each site stands for: (N, ...)."""
        return np.repeat(values, np.diff(self.bounds), axis=0)

    def inwards(self, ends: Indices, steps: int) -> Indices:
        """The sites up to `steps` from the sites `ends`, away from their segments' ends."""
        first, last = self.starts[self.segment[ends]], self.starts[self.segment[ends] + 1] - 1
        return np.asarray((ends + np.where(ends == first, steps, -steps)).clip(first, last))

    def along(self, values: NDArray[Any], keep: float) -> Values:
        """Average (S, F) values along each segment, with weights that fall by `keep` a site."""
        return _along(np.ascontiguousarray(values, np.float32), self.segment, np.float32(keep))

    def nearby(self, values: NDArray[Any], weights: NDArray[Any], reach_px: float) -> Values:
        """The weighted mean of (S, F) values over the sites of like width within about a reach."""
        scale = np.array([1 / reach_px, 1 / reach_px, 1], np.float32)
        places, largest = (each * scale for each in self._grid_places)
        values, weights = (np.ascontiguousarray(each, np.float32) for each in (values, weights))
        grid = _scatter(places, values, weights, largest.astype(np.int64) + 2)
        for _ in range(3):  # Each product blurs the first axis, and the axes then take turns.
            steps = np.arange(len(grid), dtype=np.float32)
            blur = 1 / (1 + (steps - steps[:, None]) ** 2) ** 2
            grid = np.moveaxis(np.tensordot(blur, grid, 1), 0, 2)
        return _gather(places, np.ascontiguousarray(grid))

    @cached_property
    def _grid_places(self) -> tuple[Values, Values]:
        """(S, 3): x, y and the steps of width, each from 0, and (3,) the largest of each."""
        columns = np.vstack([self.xy.T, self.calibre.clip(-1.2, 0.3) / _WIDTH_STEP])
        columns -= columns.min(axis=1, keepdims=True)
        return np.ascontiguousarray(columns.T), columns.max(axis=1)

    def first_met(
        self, origins: Indices, directions: Values, reach_px: int, share: float
    ) -> Indices:
        """The first site of another segment on a ray from each of `origins`, or -1.

        Vessels that are narrower than `share` of the origin's are passed over.
        """
        cells, corner = self._cells
        starts = (self.xy[origins] - corner) / np.float32(_CELL_PX)
        rays = starts, np.ascontiguousarray(directions, np.float32), reach_px // _CELL_PX
        return _first_met(cells, origins, *rays, self.segment, self.width, share)

    @cached_property
    def _cells(self) -> tuple[NDArray[np.int32], Values]:
        """A coarse map of the site in each cell, or -1, and the place of its corner."""
        points = (self.graph.points_px * self.zoom).astype(np.float32)
        corner = np.array([axis.min() for axis in points.T])
        return _mark_cells((points - corner) / np.float32(_CELL_PX), self.bounds), corner


def place_sites(graph: VesselGraph) -> Sites:
    """Divide each segment of a graph, which has at least one, into sites of about equal length."""
    zoom, lengths = WORKING_DIAMETER_PX / graph.field_diameter_px, np.diff(graph.starts)
    counts = -(-lengths // _POINTS_PER_SITE)
    starts = np.concatenate([[0], np.cumsum(counts)])
    segment = np.repeat(np.arange(len(counts)), counts)
    first, last = graph.starts[segment], graph.starts[segment + 1] - 1
    inside = (np.arange(len(segment)) - starts[segment]) * lengths[segment] // counts[segment]
    bounds = np.append(first + inside, len(graph.points_px))
    middles, points = (bounds[:-1] + bounds[1:] - 1) // 2, graph.points_px
    chord = points[np.minimum(middles + 3, last)] - points[np.maximum(middles - 3, first)]
    widths = graph.widths_px[middles] * zoom
    known = np.isfinite(widths)
    # Where no width is known, as at a junction, the segment's other sites lend theirs.
    sums = np.column_stack([np.where(known, widths, 3e-3), np.where(known, 1, 1e-3)])
    total, count = _along(sums.astype(np.float32), segment, np.float32(0.4)).T
    xy = (points[middles] * zoom).astype(np.float32)
    return Sites(graph, zoom, bounds, starts, segment, xy, unit(chord), (total / count).clip(1, 40))


def unit(vectors: NDArray[Any]) -> Values:
    """Scale (N, 2) vectors to length 1. Those of length 0 stay."""
    lengths = np.sqrt(vectors[:, 0] ** 2 + vectors[:, 1] ** 2) + 1e-9
    return np.asarray(vectors / lengths[:, None], np.float32)


def cross(one: NDArray[Any], other: NDArray[Any]) -> Values:
    """The cross products of (..., 2) vectors."""
    return np.asarray(one[..., 0] * other[..., 1] - one[..., 1] * other[..., 0])


@kernel
def _along(values: Values, segment: Indices, keep: np.float32) -> Values:
    count, features = values.shape
    sums, weights = values.copy(), np.ones(count, np.float32)
    for site in range(1, count):
        if segment[site] == segment[site - 1]:
            weights[site] += keep * weights[site - 1]
            for feature in range(features):
                sums[site, feature] += keep * sums[site - 1, feature]
    later, weight = np.zeros(features, np.float32), np.float32(0)
    for site in range(count - 1, -1, -1):
        share = keep if site + 1 < count and segment[site] == segment[site + 1] else np.float32(0)
        scale = np.float32(1) / (weights[site] + share * weight)
        weight = share * weight + np.float32(1)
        for feature in range(features):
            sums[site, feature] = (sums[site, feature] + share * later[feature]) * scale
            later[feature] = share * later[feature] + values[site, feature]
    return sums


@kernel
def _scatter(places: Values, values: Values, weights: Values, shape: Indices) -> Values:
    """The weighted sums in each cell, and then the weights' sum."""
    count = values.shape[1]
    grid = np.zeros((shape[0], shape[1], shape[2], count + 1), np.float32)
    for site in range(len(places)):
        x, y, z = int(places[site, 0] + 0.5), int(places[site, 1] + 0.5), int(places[site, 2] + 0.5)
        for feature in range(count):
            grid[x, y, z, feature] += values[site, feature] * weights[site]
        grid[x, y, z, count] += weights[site]
    return grid


@kernel
def _gather(places: Values, grid: Values) -> Values:
    """The weighted means, from trilinear sums."""
    count = grid.shape[3] - 1
    means = np.zeros((len(places), count), np.float32)
    for site in range(len(places)):
        u, v, w, total = places[site, 0], places[site, 1], places[site, 2], np.float32(1e-6)
        for corner in range(8):
            x, y, z = int(u) + (corner & 1), int(v) + (corner >> 1 & 1), int(w) + (corner >> 2)
            share = np.float32((1 - abs(u - x)) * (1 - abs(v - y)) * (1 - abs(w - z)))
            total += share * grid[x, y, z, count]
            for feature in range(count):
                means[site, feature] += share * grid[x, y, z, feature]
        for feature in range(count):
            means[site, feature] /= total
    return means


@kernel
def _mark_cells(points: Values, bounds: Indices) -> NDArray[np.int32]:
    cells = np.full((int(points[:, 1].max()) + 1, int(points[:, 0].max()) + 2), -1, np.int32)
    for site in range(len(bounds) - 1):
        for point in range(bounds[site], bounds[site + 1]):
            row, column = int(points[point, 1]), int(points[point, 0])
            # Two cells wide, so that no ray slips through a diagonal line.
            cells[row, column] = cells[row, column + 1] = site
    return cells


@kernel
def _first_met(
    cells: NDArray[np.int32],
    origins: Indices,
    starts: Values,
    directions: Values,
    steps: int,
    segment: Indices,
    width: Values,
    share: float,
) -> Indices:
    met = np.full(len(origins), -1, np.int64)
    rows, columns = np.float32(cells.shape[0]), np.float32(cells.shape[1])
    for ray in range(len(origins)):
        own, least = segment[origins[ray]], share * width[origins[ray]]
        for step in range(2, steps):
            x = starts[ray, 0] + np.float32(step) * directions[ray, 0]
            y = starts[ray, 1] + np.float32(step) * directions[ray, 1]
            if not (min(x, y) >= 0 and x < columns and y < rows):
                break
            site = cells[np.uint32(y), np.uint32(x)]
            if site >= 0 and segment[site] != own and width[site] >= least:
                met[ray] = site
                break
    return met
