"""Follow each vessel through forks, crossings and gaps in the mask, by pairing the segments' ends.

Places are x + iy from the disc's centre, and all lengths are in disc diameters.
"""

import math

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.skeleton import Indices
from funduswatch.measures.tree import VesselTree

Places = NDArray[np.complex128]

# The vessels are a tangle within this distance of the disc's centre.
DISC_RIM = 0.55
# A shorter segment between two junctions is part of a crossing, and is bridged.
_SCRAP = 0.1
_HEADING_REACH = 0.15
# Each such difference between two ends costs 1: in radians, log width, and chance of an artery.
_BEND, _WIDTH_STEP, _KIND_STEP = 0.55, 0.6, 0.4
# So does this gap between the tips of main vessels, or twice that between junctions.
_GAP, _MAIN_WIDTH = 0.21, 0.035
# Blood flows on outwards, so two ends that both face the disc, or both face away, cost up to this.
_BACKFLOW = 3.0
_MAX_COST, _MAX_GAP = 5.5, 0.9
# A vessel of the other kind counts as this much further from a branch's start.
_FORK_REACH, _UNLIKE_FORK = 0.15, 0.06


def chain_segments(
    tree: VesselTree, places: Places, disc_px: float
) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    """Whole vessels, as the indices of the graph's (N,) `places`, one vessel after another.

    Returns those (M,), where each vessel starts in them (vessels + 1,), and whether each of the
    (M,) is clear of the ends, where thinning bends a centre line into its junction.
    """
    graph, lengths, calibres = tree.graph, tree.lengths_px / disc_px, tree.calibres_px / disc_px
    tips = np.column_stack([graph.starts[:-1], graph.starts[1:] - 1])
    is_kept = np.isfinite(calibres) & (np.abs(places[tips]).max(axis=1) > DISC_RIM)
    is_kept &= (lengths >= _SCRAP) | (graph.ends < 0).any(axis=1)
    widest = np.zeros(len(graph.junctions_px) + 1)
    np.fmax.at(widest, graph.ends, calibres[:, np.newaxis])
    widest[-1] = 0

    segments = np.flatnonzero(is_kept).repeat(2)
    tips, junctions = tips[is_kept].ravel(), graph.ends[is_kept].ravel()
    inward, spans = 1 - np.arange(len(tips)) % 2 * 2, np.diff(graph.starts)[segments] - 1
    points_per_disc = spans / lengths[segments]
    bent = np.minimum(np.rint((widest[junctions] / 2 + 0.01) * points_per_disc), spans // 3)
    behind = np.minimum(bent + np.rint(_HEADING_REACH * points_per_disc) + 1, spans)
    ends, behind = (tips + inward * steps.astype(np.int64) for steps in (bent, behind))
    headings = np.exp(1j * np.angle(places[ends] - places[behind]))
    chances, widths = tree.artery_shares[segments], calibres[segments]
    mates = _pair_ends(places[ends], headings, widths, chances, junctions >= 0)
    order = np.lexsort((np.abs(places[tips]), mates >= 0))
    return _walk(order, mates, tips, ends, len(places))


@kernel
def _pair_ends(
    at: Places, headings: Places, widths: Floats, chances: Floats, has_junction: NDArray[np.bool_]
) -> Indices:
    """For each end, the one that carries it on, or -1. Ends 2i and 2i + 1 are of one segment."""
    costs, pairs = [], []
    for one in range(len(at)):
        for other in range((one | 1) + 1, len(at)):
            chord = at[other] - at[one]
            squared = chord.real**2 + chord.imag**2
            if squared > _MAX_GAP**2:
                continue
            usual = _GAP * min(max(min(widths[one], widths[other]) / _MAIN_WIDTH, 0.5), 1.3)
            cost = squared / (usual * (1 + (has_junction[one] and has_junction[other]))) ** 2
            cost += ((chances[one] - chances[other]) / _KIND_STEP) ** 2
            # Ends that touch have no line between them but that of their headings.
            chord += 0.02 * (headings[one] - headings[other])
            ahead = (chord * (headings[one] - headings[other]).conjugate()).real
            bends = 4 - 2 * ahead / math.sqrt(chord.real**2 + chord.imag**2)
            cost += bends / _BEND**2 * (1 + math.sqrt(squared) / (3 * _GAP))
            if not cost < _MAX_COST or min(abs(at[one]), abs(at[other])) < DISC_RIM:
                continue
            outward = (headings[one] * at[one].conjugate()).real / abs(at[one])
            alike = outward * (headings[other] * at[other].conjugate()).real / abs(at[other])
            if outward < 0 and alike > 0.1 and abs(at[one] + at[other]) < 2.4:
                continue  # Two vessels that leave the disc.
            cost += (math.log(widths[one] / widths[other]) / _WIDTH_STEP) ** 2
            cost += _BACKFLOW * max(alike, 0)
            if cost < _MAX_COST:
                costs.append(cost)
                pairs.append((one, other))
    mates = np.full(len(at), -1)
    for pair in np.argsort(np.array(costs)):
        one, other = pairs[pair]
        if mates[one] < 0 and mates[other] < 0:
            mates[one], mates[other] = other, one
    return mates


@kernel
def _walk(
    order: Indices, mates: Indices, tips: Indices, ends: Indices, size: int
) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    points, is_clear = np.empty(size, np.int64), np.empty(size, np.bool_)
    starts, is_done = np.zeros(len(order) + 1, np.int64), np.zeros(len(order) // 2, np.bool_)
    used = count = 0
    for end in order:
        if is_done[end // 2]:
            continue
        while end >= 0 and not is_done[end // 2]:
            far, step = end ^ 1, 1 - end % 2 * 2
            first = ends[end] if mates[end] >= 0 else tips[end]
            last = ends[far] if mates[far] >= 0 else tips[far]
            for point in range(first, last + step, step):
                points[used], is_clear[used] = point, (point - ends[end]) * (point - ends[far]) < 0
                used += 1
            is_done[end // 2], end = True, mates[far]
        count += 1
        starts[count] = used
    return points[:used], starts[: count + 1], is_clear[:used]


@kernel
def find_origins(
    places: Places, starts: Indices, backwards: Places, chances: Floats, spacing: float
) -> Indices:
    """For each vessel, the point of another at which it starts or back to which it points, or -1.

    The (M,) `places` are at most `spacing` apart, and `backwards` is each vessel's unit direction.
    """
    origins = np.full(len(backwards), -1)
    for vessel in range(len(backwards)):
        first, least = starts[vessel], np.inf
        for other in range(len(backwards)):
            point = starts[other]
            while other != vessel and point < starts[other + 1]:
                offset = places[point] - places[first]
                beyond = max(abs(offset.real), abs(offset.imag)) - _FORK_REACH
                if beyond > 0:
                    point += 1 + int(beyond / spacing)
                    continue
                offset *= backwards[vessel].conjugate()
                cost = math.sqrt((offset.real * (1 + (offset.real < 0))) ** 2 + 4 * offset.imag**2)
                unlike = _UNLIKE_FORK * abs(chances[point] - chances[first])
                if cost < _FORK_REACH and cost + unlike < least:
                    origins[vessel], least = point, cost + unlike
                point += 1
    return origins
