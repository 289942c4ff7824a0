"""How the vessels differ between two photographs, on the stretches that both show.

Each vessel is compared with itself, so it does not matter which others a photograph has missed.
Lengths are all in one frame, in which the wider of the two fields is 1024 across.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from funduswatch.measures.centre_lines import Floats, smooth_paths
from funduswatch.measures.graph import smoothing_weights
from funduswatch.measures.skeleton import Indices

CHANGES = ("artery_calibre", "vein_calibre", "avr", "tortuosity")

_MIN_CLASS_CHANCE = 0.7
_MIN_SEGMENTS = 5
_STRETCH_POINTS = (8, 28)
_SMOOTHING_POINTS = 2.0


@dataclass(frozen=True)
class Change:
    """The second photograph against the first: 0.08 is 8% more."""

    fraction: float
    margin_fraction: float
    """Half the width of the 95% interval round `fraction`."""

    def reversed(self) -> "Change":
        """The first against the second."""
        ratio = 1 + self.fraction
        return Change(1 / ratio - 1, self.margin_fraction / ratio**2)


@dataclass(frozen=True, eq=False)
class SharedVessels:
    """N points of centre line that two photographs both show, in order along the first's."""

    points: Floats
    """(2, N, 2): x and y, by each photograph."""
    widths: Floats
    """(2, N), or NaN."""
    artery_chances: Floats
    """(2, N), or NaN."""
    segment_of: Indices
    """(N,): the first photograph's segment."""
    run_starts: Indices
    """Where each run of points starts that is unbroken in both, and then N."""
    blurs: tuple[float, float]
    """The sigma of each photograph's blur."""
    pixels: tuple[float, float]
    """The size of each photograph's own pixels."""


class _Estimate(NamedTuple):
    """The logarithm of a ratio, and its 95% margin."""

    value: float
    margin: float

    def as_change(self, systematic: float) -> Change:
        ratio = math.exp(self.value)
        return Change(ratio - 1, ratio * math.hypot(self.margin, systematic))


def calibre_changes(shared: SharedVessels) -> dict[str, Change]:
    """Those of `artery_calibre`, `vein_calibre` and `avr` for which there are enough vessels."""
    first, second = shared.artery_chances
    chances = (np.fmin(first, second) + np.fmax(first, second)) / 2
    arteries = _widening(shared, chances >= _MIN_CLASS_CHANCE)
    veins = _widening(shared, 1 - chances >= _MIN_CLASS_CHANCE)
    systematic = math.hypot(0.015, 0.06 * math.log(shared.blurs[1] / shared.blurs[0]))
    changes = {}
    if arteries:
        changes["artery_calibre"] = arteries.as_change(systematic)
    if veins:
        changes["vein_calibre"] = veins.as_change(systematic)
    if arteries and veins:
        ratio = _Estimate(arteries.value - veins.value, math.hypot(arteries.margin, veins.margin))
        changes["avr"] = ratio.as_change(systematic)
    return changes


def _widening(shared: SharedVessels, is_chosen: np.typing.NDArray[np.bool_]) -> _Estimate | None:
    chosen = np.flatnonzero(is_chosen & np.isfinite(shared.widths).all(axis=0))
    first, second = shared.widths[:, chosen]
    return _robust_mean(np.log(second / first), first * second, shared.segment_of[chosen])


def tortuosity_change(shared: SharedVessels) -> Change | None:
    """Of arc over chord, or None with too few long stretches. Both are smoothed alike."""
    shortest, longest = _STRETCH_POINTS
    sizes = np.diff(shared.run_starts)
    counts = np.where(sizes >= shortest, -(-sizes // longest), 0)
    run = np.repeat(np.arange(len(sizes)), counts)
    place = np.arange(len(run)) - (np.cumsum(counts) - counts)[run]
    first = shared.run_starts[run] + place * sizes[run] // counts[run]
    last = shared.run_starts[run] + (place + 1) * sizes[run] // counts[run] - 1
    ratios = []
    for points in shared.points:
        line = smooth_paths(points, shared.run_starts, smoothing_weights(_SMOOTHING_POINTS))
        reached = np.append(0, np.cumsum(np.hypot(*np.diff(line, axis=0).T)))
        ratios.append((reached[last] - reached[first]) / np.hypot(*(line[last] - line[first]).T))
    found = _mean(np.log(ratios[1] / ratios[0]), last - first + 0.0, shared.segment_of[first])
    return found.as_change(0.001) if found else None


def _robust_mean(values: Floats, weights: Floats, groups: Indices) -> _Estimate | None:
    """As `_mean`, with the values that stray far from the rest drawn in."""
    if not len(values):
        return None
    middle = np.median(values)
    reach = 3 * np.median(np.abs(values - middle))
    return _mean(values.clip(middle - reach, middle + reach), weights, groups)


def _mean(values: Floats, weights: Floats, groups: Indices) -> _Estimate | None:
    """The weighted mean, where the values of one group err together. None for too few groups."""
    if not len(values):
        return None
    weights = weights / weights.sum()
    count = 1 / float((np.bincount(groups, weights) ** 2).sum())
    if count < _MIN_SEGMENTS:
        return None
    mean = float(values @ weights)
    variance = (np.bincount(groups, weights * (values - mean)) ** 2).sum() * count / (count - 1)
    # Within 2% of Student's t for four or more degrees of freedom.
    return _Estimate(mean, (1.96 + 2.4 / (count - 2)) * math.sqrt(variance))
