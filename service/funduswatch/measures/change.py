"""How the vessels differ between two photographs, on the stretches that both show.

Each vessel is compared with itself, so it does not matter which others a photograph has missed.
Lengths are all in one frame, in which the wider of the two fields is 1024 across.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.centre_lines import Floats, smooth_paths
from funduswatch.measures.graph import smoothing_weights
from funduswatch.measures.skeleton import Indices

# All vessels of a kind also differ together between sharp shots of one sitting, which no scatter
# among them shows. These margins are for that.
_SITTING_MARGINS = {"artery_calibre": 0.07, "vein_calibre": 0.05, "avr": 0.05, "tortuosity": 0.001}
CHANGES = tuple(_SITTING_MARGINS)
# By the square of the blur over the width. An error that both photographs share mostly cancels.
_BLUR_MARGIN, _COMMON_BLUR_SHARE = 1.0, 0.7
_WIDTH_POWER = 4
# A point's change is drawn in to the others', but may differ from their median by at least this.
_LEAST_REACH = 0.05

_MIN_CLASS_CHANCE = 0.7
_MIN_SEGMENTS = 5
_STRETCH_POINTS = (8, 28)
_SMOOTHING_PX = 10.0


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


class _Estimate(NamedTuple):
    """The logarithm of a ratio, and its 95% margin."""

    value: float
    margin: float

    def as_change(self, name: str) -> Change:
        ratio = math.exp(self.value)
        return Change(ratio - 1, ratio * math.hypot(self.margin, _SITTING_MARGINS[name]))


def calibre_changes(shared: SharedVessels) -> dict[str, Change]:
    """Those of `artery_calibre`, `vein_calibre` and `avr` for which there are enough vessels."""
    first, second = shared.artery_chances
    # The mean of the two, or the one that is known.
    chances = (np.fmin(first, second) + np.fmax(first, second)) / 2
    arteries = _widening(shared, chances >= _MIN_CLASS_CHANCE)
    veins = _widening(shared, 1 - chances >= _MIN_CLASS_CHANCE)
    found = {"artery_calibre": arteries, "vein_calibre": veins}
    if arteries and veins:
        margin = math.hypot(arteries.margin, veins.margin)
        found["avr"] = _Estimate(arteries.value - veins.value, margin)
    return {name: each.as_change(name) for name, each in found.items() if each}


def _widening(shared: SharedVessels, is_chosen: NDArray[np.bool_]) -> _Estimate | None:
    """Of the (N,) chosen points. Wide vessels count most, as blur hides least of them."""
    chosen = np.flatnonzero(is_chosen & np.isfinite(shared.widths).all(axis=0))
    if not len(chosen):
        return None
    first, second = shared.widths[:, chosen]
    ratios, widths = np.log(second / first), np.sqrt(first * second)
    middle, weights = np.median(ratios), widths**_WIDTH_POWER
    reach = 2 * np.median(np.abs(ratios - middle)) + _LEAST_REACH
    found = _mean(ratios.clip(middle - reach, middle + reach), weights, shared.segment_of[chosen])
    if found is None:
        return None
    # A fit allows for blur only roughly, and errs the same way on every vessel of a photograph.
    sharper, softer = np.square(np.sort(shared.blurs) / np.average(widths, weights=weights))
    by_blur = _BLUR_MARGIN * (softer - _COMMON_BLUR_SHARE * sharper)
    return _Estimate(found.value, math.hypot(found.margin, by_blur))


def tortuosity_change(shared: SharedVessels) -> Change | None:
    """Of arc over chord, or None with too few long stretches. Both are smoothed alike."""
    shortest, longest = _STRETCH_POINTS
    sizes = np.diff(shared.run_starts)
    counts = np.where(sizes >= shortest, -(-sizes // longest), 0)
    run = np.repeat(np.arange(len(sizes)), counts)
    place = np.arange(len(run)) - (np.cumsum(counts) - counts)[run]
    first = shared.run_starts[run] + place * sizes[run] // counts[run]
    last = shared.run_starts[run] + (place + 1) * sizes[run] // counts[run] - 1
    step = np.median(np.hypot(*np.diff(shared.points[0], axis=0).T))
    ratios, weights = [], smoothing_weights(_SMOOTHING_PX / step)
    for points in shared.points:
        line = smooth_paths(points, shared.run_starts, weights)
        reached = np.append(0, np.cumsum(np.hypot(*np.diff(line, axis=0).T)))
        ratios.append((reached[last] - reached[first]) / np.hypot(*(line[last] - line[first]).T))
    found = _mean(np.log(ratios[1] / ratios[0]), last - first + 0.0, shared.segment_of[first])
    return found.as_change("tortuosity") if found else None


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
