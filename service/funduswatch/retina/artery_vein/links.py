"""Links between segments that may be one vessel, or two that cross, and their features.

A link joins two segments' ends that lie close or face each other across a gap, or a vessel's tip
and the vessel that it points at. Forests say whether its two sides are of one class.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.measures.skeleton import Indices
from funduswatch.retina.artery_vein.appearance import Appearance, Trait
from funduswatch.retina.artery_vein.sites import Sites, Values, cross, unit

RIVAL_COUNT = 10
FEATURE_COUNT = 30 + RIVAL_COUNT

_NEAR_PX, _GAP_PX, _TIP_PX = 18.0, 60.0, 32
_MAX_LINKS_PER_END = 24
_SCRAP_POINTS = 10
_COMPARED = [
    *(Trait.CALIBRE, Trait.DEPTH, Trait.RED_DIP, Trait.GREEN_DIP),
    *(Trait.REDNESS, Trait.RED_REFLEX, Trait.GREEN_REFLEX),
]


@dataclass(frozen=True, eq=False)
class Links:
    """L links. Each has its wider side first."""

    ends: Indices
    """(2, L): numbers that tell which links share an end."""
    sites: Indices
    """(2, L): the site on each side."""
    features: Values
    """(FEATURE_COUNT, L)."""

    def rivals(self, scores: Values) -> Values:
        """(RIVAL_COUNT, L): each link's score, and what the other links of its two ends score."""
        return _rivals(self.ends, np.ascontiguousarray(scores, np.float32))


class _Ends(NamedTuple):
    """E ends of segments. A junction bends the last few points, so some values lie further back."""

    site: Indices
    body: Indices
    """A site clear of the junction."""
    junction: Indices
    """-1 for a tip, and -2 for the place on a vessel's side that a tip points at."""
    xy: Values
    anchor: Values
    """A point clear of the junction."""
    heading: Values
    course: Values
    """Unit vectors out of the segment, over a short and a long stretch."""


def find_links(sites: Sites, appearance: Appearance, disc_px: NDArray[Any] | None) -> Links:
    """Return the links between the sites' segments. `disc_px` is the disc's (x, y), if in view."""
    ends, pairs = _add_side_links(sites, *_link_ends(sites))
    width = sites.width[ends.body[pairs]]
    pairs = np.ascontiguousarray(np.where(width[0] < width[1], pairs[::-1], pairs))
    return Links(pairs, ends.site[pairs], _features(sites, appearance, disc_px, ends, pairs))


def _link_ends(sites: Sites) -> tuple[_Ends, Indices]:
    """The first ends of all segments and then their last, and (2, L) pairs of them."""
    graph = sites.graph
    points = (graph.points_px * sites.zoom).astype(np.float32)
    first, last = graph.starts[:-1], graph.starts[1:] - 1
    tip, inward = np.concatenate([first, last]), np.repeat([1, -1], len(first))
    span, junction = np.tile(last - first, 2), graph.ends.T.ravel()
    site = np.concatenate([sites.starts[:-1], sites.starts[1:] - 1])
    back = np.minimum(span // 3, 3 + sites.width[site].astype(np.int64) // 2)
    xy, anchor = points[tip], points[tip + inward * back]
    heading, course = (
        unit(anchor - points[tip + inward * np.minimum(span, back + reach)]) for reach in (9, 30)
    )
    body = site + inward * np.minimum(span // 10, 2)
    order = np.argsort(xy[:, 0], kind="stable")
    pairs = order[_pair_ends(xy[order], heading[order], sites.segment[site[order]])]
    # The scraps of centre line inside a junction have no course, and follow what they touch.
    is_inside = (junction >= 0) & (junction == np.roll(junction, len(first)))
    is_scrap = is_inside & (span < _SCRAP_POINTS)
    touches = np.abs(xy[pairs[0]] - xy[pairs[1]]).max(axis=1) < 0.5
    ends = _Ends(site, body, junction, xy, anchor, heading, course)
    return ends, pairs[:, touches | ~is_scrap[pairs].any(axis=0)]


def _add_side_links(sites: Sites, ends: _Ends, pairs: Indices) -> tuple[_Ends, Indices]:
    """Where a tip points at the side of a vessel, that place counts as one more end."""
    tips = np.flatnonzero(ends.junction < 0)
    met = sites.first_met(ends.site[tips], ends.heading[tips], _TIP_PX, 0.0)
    tips, met = tips[met >= 0], met[met >= 0]
    xy, tangent = sites.xy[met], sites.tangent[met]
    against = tangent * -np.sign(_dot(tangent, ends.heading[tips]))[:, None]
    more = _Ends(met, met, np.full(len(met), -2), xy, xy, against, against)
    pairs = np.hstack([pairs, [tips, len(ends.site) + np.arange(len(met))]])
    return _Ends._make(np.concatenate([ends[part], more[part]]) for part in range(len(ends))), pairs


def _features(
    sites: Sites, appearance: Appearance, disc_px: NDArray[Any] | None, ends: _Ends, pairs: Indices
) -> Values:
    (site, body, junction, xy, anchor, heading, course), (a, b) = ends, pairs
    degree = np.where(junction < 0, junction, np.bincount(junction + 2)[junction + 2] - 2)
    outward = np.zeros_like(xy) if disc_px is None else xy - np.float32(sites.zoom) * disc_px
    own = np.stack(
        [
            degree / 2,
            np.log(sites.length[site]) - 3,
            *appearance.traits[body, :2].T,
            3 * _dot(unit(outward), course),
            3 * _dot(heading, course) - 1,
            2 * np.log(sites.width[site] / sites.width[body]),
        ]
    )
    chord, gap = anchor[b] - anchor[a], np.hypot(*(xy[b] - xy[a]).T)
    ahead, one, other = unit(chord), heading[a], heading[b]
    bends = _angle(one, ahead), _angle(other, -ahead)
    turn, wide_turn = _angle(one, -other), _angle(course[a], -course[b])
    traits = appearance.traits[:, _COMPARED]
    unlike = (traits[body[a]] - traits[body[b]]).T
    fit = 3 - turn - (bends[0] + bends[1]) / 2 - 0.4 * np.abs(unlike[:2]).sum(axis=0) - gap / 30
    fit -= 3 * (sites.length[site[pairs]].min(axis=0) <= _SCRAP_POINTS)
    return np.vstack(
        [
            own[:, a],
            own[:, b],
            unlike,
            np.array([turn, wide_turn, *bends]) * 2 - 3,
            *(np.log1p(np.abs(cross(side, chord))) for side in (one, other)),
            np.log1p(gap),
            (junction[a] == junction[b]) & (junction[a] >= 0),
            np.log1p(np.hypot(*outward[a].T) / 30),
            _rivals(pairs, fit.astype(np.float32)),
        ],
        dtype=np.float32,
    )


def _dot(one: NDArray[Any], other: NDArray[Any]) -> Any:
    return one[:, 0] * other[:, 0] + one[:, 1] * other[:, 1]


def _angle(one: NDArray[Any], other: NDArray[Any]) -> Any:
    return np.arccos(_dot(one, other).clip(-1, 1))


@kernel
def _pair_ends(xy: Values, heading: Values, segment: Indices) -> Indices:
    """The (2, L) pairs of ends, which are sorted by x, that are near or face each other."""
    pairs, count = np.empty((2, _MAX_LINKS_PER_END * len(xy)), np.int64), 0
    for one in range(len(xy)):
        limit = count + _MAX_LINKS_PER_END
        for other in range(one + 1, len(xy)):
            x, y = xy[other, 0] - xy[one, 0], xy[other, 1] - xy[one, 1]
            if x > _GAP_PX or count == limit:
                break
            if abs(y) > _GAP_PX or segment[one] == segment[other]:
                continue
            gap = np.sqrt(x * x + y * y)
            facing = x * (heading[one, 0] - heading[other, 0])
            facing += y * (heading[one, 1] - heading[other, 1])
            if gap < _NEAR_PX or (gap < _GAP_PX and facing > gap * (1.2 + 0.6 * gap / _GAP_PX)):
                pairs[0, count], pairs[1, count] = one, other
                count += 1
    return pairs[:, :count].copy()


@kernel
def _rivals(ends: Indices, scores: Values) -> Values:
    """The score; for each side the best other link's score, the lead over it, and the score of
    the link from that rival to this link's other side; and what the rivals say of each other.
    """
    count, none = len(scores), np.float32(-4)
    size = 0
    for link in range(count):
        size = max(size, ends[0, link] + 1, ends[1, link] + 1)
    room = 2 * _MAX_LINKS_PER_END
    degree, partners = np.zeros(size, np.int64), np.empty((size, room), np.int64)
    values = np.empty((size, room), np.float32)
    for link in range(count):
        for side in range(2):
            end = ends[side, link]
            if degree[end] < room:
                partners[end, degree[end]] = ends[1 - side, link]
                values[end, degree[end]] = scores[link]
                degree[end] += 1
    rivals, best = np.zeros((RIVAL_COUNT, count), np.float32), np.empty(2, np.int64)
    for link in range(count):
        rivals[0, link] = scores[link]
        for side in range(2):
            end, far, top = ends[side, link], ends[1 - side, link], none
            best[side] = -1
            for slot in range(degree[end]):
                if partners[end, slot] != far and values[end, slot] > top:
                    best[side], top = partners[end, slot], values[end, slot]
            rivals[1 + side, link], rivals[3 + side, link] = top, scores[link] - top
            for slot in range(degree[far]):
                if partners[far, slot] == best[side]:
                    rivals[5 + side, link] = values[far, slot]
            if best[side] >= 0:
                rivals[7 + side, link] = none
                for slot in range(degree[best[side]]):
                    if partners[best[side], slot] != end:
                        rivals[7 + side, link] = max(
                            rivals[7 + side, link], values[best[side], slot]
                        )
        rivals[9, link] = best[0] == best[1]
    return rivals
