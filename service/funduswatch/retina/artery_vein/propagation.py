"""Pass evidence along the vessels: exact belief propagation on the tree of the surest links."""

from dataclasses import dataclass

import numpy as np

from funduswatch.forest.compiled import inline, kernel
from funduswatch.measures.skeleton import Indices
from funduswatch.retina.artery_vein.links import Links
from funduswatch.retina.artery_vein.sites import Sites, Values

_ALONG = 6.5
"""The log-odds that a segment keeps its class from one site to the next."""
_TRUST = 0.7
"""Links at one junction share their evidence, so each counts for less than it claims."""


@dataclass(frozen=True, eq=False)
class Tree:
    """A spanning forest of the S sites."""

    order: Indices
    """(S,): the sites, each after its parent."""
    parent: Indices
    """(S,): -1 for a root."""
    odds: Values
    """(S,): the odds that a site is of its parent's class."""

    def propagate(self, evidence: Values) -> Values:
        """Return each site's log-odds given all sites' (S, F) log-odds, column by column."""
        odds = _propagate(self.order, self.parent, self.odds, np.exp(evidence, dtype=np.float32))
        return np.asarray(np.log(odds), np.float32)


def span(sites: Sites, links: Links, scores: Values) -> Tree:
    """Join the sites along their segments, then by the links whose (L,) log-odds are surest."""
    inner = np.flatnonzero(np.diff(sites.segment) == 0)
    order = np.argsort(-np.abs(scores), kind="stable")
    pairs = np.concatenate([[inner, inner + 1], links.sites[:, order]], axis=1)
    log_odds = np.append(
        np.full(len(inner), _ALONG), (_TRUST * scores[order]).clip(-_ALONG, _ALONG)
    )
    odds = np.exp(log_odds).astype(np.float32)
    return Tree(*_span(len(sites.segment), np.ascontiguousarray(pairs), odds))


@inline
def _root(leaders: Indices, site: int) -> int:
    while leaders[site] != site:
        leaders[site] = leaders[leaders[site]]
        site = leaders[site]
    return site


@kernel
def _span(count: int, pairs: Indices, odds: Values) -> tuple[Indices, Indices, Values]:
    """Kruskal's algorithm on sorted pairs, and then a walk outwards from each root."""
    leaders, latest = np.arange(count), np.full(count, -1)
    earlier = np.empty(2 * len(odds), np.int64)  # Each site's pairs, as a linked list.
    for pair in range(len(odds)):
        one, other = _root(leaders, pairs[0, pair]), _root(leaders, pairs[1, pair])
        if one != other:
            leaders[other] = one
            for side in range(2):
                site = pairs[side, pair]
                earlier[2 * pair + side], latest[site] = latest[site], 2 * pair + side
    order, parent, kept = np.empty(count, np.int64), np.full(count, -1), np.ones(count, np.float32)
    done = filled = 0
    for root in range(count):
        if leaders[root] == root:
            order[filled] = root
            filled += 1
        while done < filled:
            site = order[done]
            done += 1
            entry = latest[site]
            while entry >= 0:
                child = pairs[1 - entry % 2, entry // 2]
                if child != parent[site]:
                    order[filled], parent[child], kept[child] = child, site, odds[entry // 2]
                    filled += 1
                entry = earlier[entry]
    return order, parent, kept


@kernel
def _propagate(order: Indices, parent: Indices, odds: Values, evidence: Values) -> Values:
    beliefs, sent, one = evidence.copy(), np.empty_like(evidence), np.float32(1)
    for site in order[::-1]:
        for column in range(evidence.shape[1] if parent[site] >= 0 else 0):
            own = beliefs[site, column]
            sent[site, column] = (own * odds[site] + one) / (own + odds[site])
            beliefs[parent[site], column] = min(
                max(beliefs[parent[site], column] * sent[site, column], 1e-15), 1e15
            )
    for site in order:
        for column in range(evidence.shape[1] if parent[site] >= 0 else 0):
            rest = beliefs[parent[site], column] / sent[site, column]
            beliefs[site, column] *= (rest * odds[site] + one) / (rest + odds[site])
    return beliefs
