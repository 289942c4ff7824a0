"""The features of each forest, for fitting and for serving alike.

The first forest sees one site. Each later one also sees the last answer: along the vessel, through
the links, on the vessels to either side, and as this photograph's own colours bear it out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.graph import VesselGraph
from funduswatch.measures.skeleton import Indices
from funduswatch.retina.artery_vein import links
from funduswatch.retina.artery_vein.appearance import (
    TAP_COUNT,
    Appearance,
    Trait,
    as_bytes,
    describe_sites,
)
from funduswatch.retina.artery_vein.links import Links, find_links
from funduswatch.retina.artery_vein.propagation import Tree
from funduswatch.retina.artery_vein.sites import Sites, Values, place_sites
from funduswatch.retina.field import Field

Bytes = NDArray[np.uint8]

PROJECTION_COUNT = 24
LOCAL_COUNT = 2 * len(Trait) + PROJECTION_COUNT
LINK_COUNTS = links.FEATURE_COUNT, links.FEATURE_COUNT + links.RIVAL_COUNT
CONTEXT_COUNT = 41
HALF_COUNT = 38

_SIDEWAYS_PX, _LEVEL_PX = 120, 70
_EVIDENCE_SHARES = np.array([0.06, 0.25, 0.08, 0.3, 0.05], np.float32)
"""Sites that follow each other repeat their evidence, so each passes on only a share."""
_CONTEXT_TRAITS = [Trait.CALIBRE, Trait.DEPTH, Trait.WALL, Trait.HALO, Trait.WIDTH]
_HALF_TRAITS = [*_CONTEXT_TRAITS, Trait.REDNESS, Trait.RED_REFLEX, Trait.GREEN_REFLEX]


class _Neighbours(NamedTuple):
    """(4, S): the next vessel on each side, then the next of like width, the nearer side first."""

    sites: Indices
    """-1 where there is none."""
    distance_px: Values
    parallel: Values
    """The squared cosine of the angle between the two vessels."""


@dataclass(frozen=True, eq=False)
class Vessels:
    """All that the forests are told of one photograph. Features are bytes, (features, samples)."""

    sites: Sites
    appearance: Appearance
    links: Links
    disc_px: NDArray[Any] | None

    def local_features(self, projections: Values) -> Bytes:
        """`projections` is (PROJECTION_COUNT, TAP_COUNT + 1), with the biases last."""
        seen = self.appearance
        projected = projections[:, :-1] @ seen.taps.T + projections[:, -1:]
        return as_bytes(np.vstack([seen.traits.T, seen.contrasts.T, projected]))

    def link_features(self, earlier: Values | None = None) -> Bytes:
        """For the first forest of links, or given its (L,) log-odds, for the second."""
        if earlier is None:
            return self._link_bytes
        return np.vstack([self._link_bytes, as_bytes(self.links.rivals(earlier * 0.7))])

    def context_features(self, tree: Tree, local: Values, last: Values | None) -> Bytes:
        """`local` and `last` are (S,) log-odds of an artery: the first forest's, and the answer
        of the forest before this one if that is another.
        """
        sites, seen, beside = self.sites, self.appearance, self._beside
        weights = sites.width / sites.width.mean()
        vote = np.tanh((tree.propagate(0.25 * local[:, None])[:, 0] if last is None else last) / 2)
        # Where all nearby vessels look like veins, the light is more likely to be the cause.
        level = sites.nearby(np.column_stack([local, 3 * vote]), weights, _LEVEL_PX)
        adapted = self._adapted(vote, weights)
        scores = np.column_stack([local, adapted, local if last is None else last])
        evidence = scores[:, [0, 0, 1, 1, 2]] * _EVIDENCE_SHARES * np.sqrt(weights)[:, None]
        whole = sites.along(scores, 0.93)
        # Arteries and veins take turns, so a parallel neighbour is likely of the other class.
        votes = np.where(beside.sites < 0, 0, vote[beside.sites])
        leads = np.where(beside.sites < 0, 0, whole[:, 0] - whole[beside.sites, 0])
        closeness = np.exp(-beside.distance_px / 64) * beside.parallel
        pulls, lead = votes * closeness, (leads * closeness).sum(axis=0) / 2
        flanks = sites.along(
            np.column_stack([pulls[0] + pulls[1], pulls[2] + pulls[3], lead]), 0.85
        )
        columns = [
            scores.T / 2,
            sites.along(scores[:, :2], 0.7).T / 2,
            whole.T / 2,
            tree.propagate(evidence).T / 3,
            level.T,
            flanks.T * 2,
            tree.propagate(flanks[:, 1:] * np.float32(0.1)).T,
            3 * votes,
            leads[2:] / 2,
            seen.traits.T[_CONTEXT_TRAITS],
            seen.contrasts.T[[Trait.DEPTH, Trait.REDNESS]],
        ]
        return np.vstack([as_bytes(np.vstack(columns)), self._place_bytes])

    def half_features(self, last: Values) -> Bytes:
        """For each site's half on its normal's side, and then for each other half: 2 S samples.

        An artery and a vein that run side by side are one segment. Its halves then differ in
        colour, and vessels of two classes leave its ends. `last` is the sites' (S,) log-odds.
        """
        sites, seen, count = self.sites, self.appearance, len(last)
        own, other = np.concatenate([self.links.sites, self.links.sites[::-1]], axis=1)
        other = sites.inwards(other, 3)
        aside = ((sites.xy[other] - sites.xy[own]) * sites.normal[own]).sum(axis=1)
        share = np.minimum(sites.width[other] / sites.width[own], 1) ** 2
        share *= np.minimum(sites.length[other] / 5, 4) * np.abs(np.tanh(last[other] / 2))
        slots = 4 * own + 2 * (aside < 0) + (last[other] < 0)
        leaving = sites.along(np.bincount(slots, share, 4 * count).reshape(count, 4), 0.9)
        leaving = 3 * np.sqrt(leaving.T) - 3
        swelling = 6 * (sites.calibre - sites.along(sites.calibre[:, None], 0.95)[:, 0])
        shared = as_bytes(np.vstack([last / 2, swelling, seen.traits.T[_HALF_TRAITS]]))
        sign, halves = np.tanh(last), []
        for lean, ends in ((seen.lean.T, leaving), (-seen.lean.T, leaving[[2, 3, 0, 1]])):
            rivals = np.where(last > 0, ends[[1, 0, 3, 2]], ends)
            sided = as_bytes(np.vstack([lean, lean[:9] * sign, rivals]))
            halves.append(np.vstack([shared, sided, self._place_bytes[:3]]))
        return np.hstack(halves)

    def _adapted(self, vote: Values, weights: Values) -> Values:
        """A score from this photograph alone: the votes, regressed on the sites' contrasts."""
        contrasts = self.appearance.taps[:, TAP_COUNT // 2 :]
        # Sites that follow each other are alike, so every other one is enough.
        some, votes = np.ascontiguousarray(contrasts[::2]), vote[::2]
        weighted = some * (weights[::2] * np.abs(votes))[:, None]
        ridge = 0.03 * len(votes) * np.eye(some.shape[1])
        slopes = np.linalg.solve(weighted.T @ some + ridge, votes @ weighted)
        return np.asarray(contrasts @ (4 * slopes).astype(np.float32))

    @cached_property
    def _link_bytes(self) -> Bytes:
        return as_bytes(self.links.features)

    @cached_property
    def _beside(self) -> _Neighbours:
        sites, found, distances = self.sites, [], []
        every = np.arange(len(sites.xy))
        for share in (0.0, 0.7):
            rays = (sites.first_met(every, s * sites.normal, _SIDEWAYS_PX, share) for s in (1, -1))
            met = np.array(list(rays))
            x, y = (axis[met] - axis for axis in sites.xy.T)
            away = np.where(met < 0, _SIDEWAYS_PX, np.sqrt(x * x + y * y))
            found.append(np.where(away[0] > away[1], met[::-1], met))
            distances += [away.min(axis=0), away.max(axis=0)]
        beside = np.vstack(found)
        x, y = (axis[beside] * axis for axis in sites.tangent.T)
        return _Neighbours(beside, np.array(distances), (x + y) ** 2)

    @cached_property
    def _place_bytes(self) -> Bytes:
        sites, beside = self.sites, self._beside
        index, to_disc = np.arange(len(sites.xy)), np.zeros(len(sites.xy))
        first, last = sites.starts[sites.segment], sites.starts[sites.segment + 1] - 1
        if self.disc_px is not None:
            to_disc = np.hypot(*(sites.xy - sites.zoom * self.disc_px).T)
        columns = [
            np.log(sites.length) - 3,
            np.log1p(np.minimum(index - first, last - index)),
            np.log1p(to_disc / 30),
            beside.distance_px[[0, 2, 3]] / 32,
            3 * beside.parallel[::2],
        ]
        return as_bytes(np.vstack(columns, dtype=np.float32))


def describe_vessels(
    rgb: NDArray[np.uint8], field: Field, graph: VesselGraph, disc_px: NDArray[Any] | None
) -> Vessels:
    """Measure a graph of at least one segment in its (H, W, 3) photograph.

    `disc_px` is the (x, y) of the optic disc's centre, or None if that is not known.
    """
    sites = place_sites(graph)
    appearance = describe_sites(rgb, field, sites)
    return Vessels(sites, appearance, find_links(sites, appearance, disc_px), disc_px)
