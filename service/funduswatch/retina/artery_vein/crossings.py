"""Find crossings: an artery and a vein each carry on through a link, and the links intersect."""

import numpy as np

from funduswatch.retina.artery_vein.links import Links
from funduswatch.retina.artery_vein.sites import Sites, Values, cross, unit

_SURE_LINK = 1.0
_MAX_LINKS = 2000
_MIN_SINE = 0.4
"""Vessels that meet at a smaller angle than this run side by side."""
_CORE = 0.6
"""The share of each vessel's width that is marked. Nearer to the wall the overlap is uncertain."""


def find_crossings(sites: Sites, links: Links, link_scores: Values, scores: Values) -> Values:
    """Return (C, 4, 2) parallelograms, in the photograph's pixels, where the two classes overlap.

    `link_scores` are the (L,) log-odds of one class, and `scores` the (S,) log-odds of an artery.
    """
    is_artery = scores[links.sites] > 0
    meets_other = np.zeros(len(scores), np.bool_)
    meets_other[links.sites[:, is_artery[0] != is_artery[1]]] = True
    chosen = meets_other[links.sites].all(axis=0) & (link_scores > _SURE_LINK)
    ends = sites.inwards(links.sites[:, np.flatnonzero(chosen)[:_MAX_LINKS]], 1)
    artery, vein = (ends[:, (sign * scores[ends] > 0).all(axis=0)] for sign in (1, -1))
    start, other_start = sites.xy[artery[0]], sites.xy[vein[0]]
    run, other_run = sites.xy[artery[1]] - start, sites.xy[vein[1]] - other_start
    apart, area = other_start - start[:, None], cross(run[:, None], other_run) + 1e-9
    share, other_share = cross(apart, other_run) / area, cross(apart, run[:, None]) / area
    a, v = np.nonzero(np.maximum(np.abs(share - 0.5), np.abs(other_share - 0.5)) < 0.45)
    heading, other_heading = unit(run[a]), unit(other_run[v])
    sine = np.abs(cross(heading, other_heading))
    reach = _CORE / 2 / np.maximum(sine, _MIN_SINE)
    along = heading * (reach * sites.width[vein[:, v]].min(axis=0))[:, None]
    across = other_heading * (reach * sites.width[artery[:, a]].min(axis=0))[:, None]
    corners = np.stack([along + across, along - across, -along - across, across - along], axis=1)
    centres = start[a] + share[a, v, None] * run[a]
    return np.asarray((centres[:, None] + corners)[sine > _MIN_SINE] / sites.zoom, np.float32)
