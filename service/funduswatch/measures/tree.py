"""The vessel graph as trees that grow from the disc: each segment's kind, calibre and parent."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.graph import VesselGraph
from funduswatch.measures.profiles import FittedWidths
from funduswatch.measures.skeleton import Indices
from funduswatch.measures.zones import Anchors

# A segment's direction at a junction is taken over this share of the disc's diameter.
_DIRECTION_DISCS = 0.25


@dataclass(frozen=True, eq=False)
class VesselTree:
    """A graph of N points and S segments, with all else that is known of the vessels."""

    graph: VesselGraph
    fitted: FittedWidths
    artery_probability: Floats | None = None
    """(N,), or None if arteries and veins were not told apart."""
    anchors: Anchors | None = None
    """None if no disc is in view."""

    def __post_init__(self) -> None:
        chances = self.artery_probability
        if chances is not None and len(chances) != len(self.graph.points_px):
            raise ValueError("the arteries and veins must be those of the same vessel mask")

    @cached_property
    def segment_of(self) -> Indices:
        """(N,): each point's segment."""
        return np.repeat(np.arange(len(self.graph.ends)), np.diff(self.graph.starts))

    @cached_property
    def along_px(self) -> Floats:
        """(N,): the distance along the centre line from the segment's first point."""
        reached = np.cumsum(self.graph.steps_px) - self.graph.steps_px
        return reached - reached[self.graph.starts[self.segment_of]]

    @cached_property
    def lengths_px(self) -> Floats:
        """(S,): along the centre line."""
        return self.along_px[self.graph.starts[1:] - 1]

    @cached_property
    def chords_px(self) -> Floats:
        """(S,): the distance between each segment's ends."""
        first, last = self.graph.points_px[self.end_points.T]
        chords: Floats = np.hypot(*(last - first).T)
        return chords

    @cached_property
    def widths_px(self) -> Floats:
        """(N,): the fitted widths, but NaN within a width of a junction, where vessels overlap."""
        has_junction = (self.graph.ends >= 0)[self.segment_of]
        away = np.column_stack([self.along_px, self.lengths_px[self.segment_of] - self.along_px])
        is_near = (has_junction & (away < self.fitted.widths_px[:, np.newaxis])).any(axis=1)
        return np.where(is_near, np.nan, self.fitted.widths_px)

    @cached_property
    def calibres_px(self) -> Floats:
        """(S,): the median width, or NaN."""
        known = np.flatnonzero(np.isfinite(self.widths_px))
        segments, widths = self.segment_of[known], self.widths_px[known]
        ordered = np.append(widths[np.lexsort((widths, segments))], np.nan)
        counts = np.bincount(segments, minlength=len(self.graph.ends))
        firsts = np.cumsum(counts) - counts
        middles = (ordered[firsts + (counts - 1) // 2] + ordered[firsts + counts // 2]) / 2
        return np.where(counts > 0, middles, np.nan)

    @cached_property
    def artery_shares(self) -> Floats:
        """(S,): the mean probability that the segment is an artery, or NaN."""
        if self.artery_probability is None:
            return np.full(len(self.graph.ends), np.nan)
        sums = np.bincount(self.segment_of, self.artery_probability, len(self.graph.ends))
        shares: Floats = sums / np.diff(self.graph.starts)
        return shares

    @cached_property
    def kinds(self) -> Indices:
        """(S,): an index into `catalogue.KINDS`, or -1 if that is not known."""
        return np.where(np.isnan(self.artery_shares), -1, self.artery_shares < 0.5)

    @cached_property
    def radii(self) -> Floats:
        """(N,): the distance from the disc's centre in disc radii, or NaN without a disc."""
        points = self.graph.points_px
        return self.anchors.radii(points) if self.anchors else np.full(len(points), np.nan)

    @cached_property
    def is_reversed(self) -> NDArray[np.bool_]:
        """(S,): whether the graph lists the segment's points towards the disc."""
        return self.radii[self.graph.starts[:-1]] > self.radii[self.graph.starts[1:] - 1]

    @cached_property
    def end_points(self) -> Indices:
        """(S, 2): the index of the segment's end that is nearer to the disc, and of the other."""
        return self._outwards(np.column_stack([self.graph.starts[:-1], self.graph.starts[1:] - 1]))

    @cached_property
    def junctions(self) -> Indices:
        """(S, 2): the junction at each of `end_points`, or -1."""
        return self._outwards(self.graph.ends)

    @cached_property
    def is_link(self) -> NDArray[np.bool_]:
        """(S,): whether the segment lies within one junction, as in the middle of a crossing."""
        is_link: NDArray[np.bool_] = self.junctions[:, 0] == self.junctions[:, 1]
        return is_link & (self.junctions[:, 0] >= 0)

    @cached_property
    def directions(self) -> NDArray[np.complex128]:
        """(S, 2): the outward direction near each of `end_points`, as unit x + iy."""
        reach_px = _DIRECTION_DISCS * self.anchors.disc_diameter_px if self.anchors else np.inf
        inner, outer = self.end_points.T
        share = np.minimum(reach_px / np.maximum(self.lengths_px, 1e-9), 1)
        places = self.graph.points_px @ np.array([1, 1j])
        directions = []
        for end, onward in ((inner, 1), (outer, -1)):
            # Thinning bends a centre line into its junction, so the nearest part is left out.
            near, far = (
                end + onward * np.rint(part * share * (outer - inner)).astype(np.int64)
                for part in (0.25, 1)
            )
            directions.append(np.exp(1j * np.angle(onward * (places[far] - places[near]))))
        return np.column_stack(directions)

    @cached_property
    def onward(self) -> list[list[int]]:
        """For each segment, those of any kind that lead outwards from its outer junction."""
        leaving = defaultdict(list)
        for segment in np.flatnonzero(~self.is_link & (self.junctions[:, 0] >= 0)).tolist():
            leaving[self.junctions[segment, 0]].append(segment)
        return [leaving.get(junction, []) for junction in self.junctions[:, 1]]

    @cached_property
    def parents(self) -> Indices:
        """(S,): the segment of the same kind that leads most directly into this one, or -1."""
        parents, turns = np.full(len(self.kinds), -1), np.full(len(self.kinds), np.inf)
        if self.anchors is None:
            return parents
        start_radii = self.radii[self.end_points[:, 0]]
        for parent in np.flatnonzero(~self.is_link).tolist():
            for child in self.onward[parent]:
                # A parent starts nearer to the disc, so that no segment is its own ancestor.
                is_kin = self.kinds[child] == self.kinds[parent]
                if is_kin and start_radii[parent] < start_radii[child]:
                    turn = abs(self.directions[child, 0] - self.directions[parent, 1])
                    if turn < turns[child]:
                        parents[child], turns[child] = parent, turn
        return parents

    def _outwards(self, pairs: Indices) -> Indices:
        return np.where(self.is_reversed[:, np.newaxis], pairs[:, ::-1], pairs)
