"""How far a new model's results lie from those that staff have."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from funduswatch.measures.catalogue import CATALOGUE, MICROMETRES, PIXELS, version_of
from funduswatch.store.reprocessing import Pair

# Each key, with the version since which it has had its meaning. Lengths are compared relative to
# the field or the disc, so that cameras of any resolution can be pooled.
MEASURES = {
    key: each.since_version
    for each in CATALOGUE
    for key, unit in each.keys.items()
    if unit not in (PIXELS, MICROMETRES)
}
_LEAST_ALIKE = 5


@dataclass(frozen=True)
class Shift:
    """Medians over the images, and percentiles of each image's own change."""

    before: float
    after: float
    change_percent: float
    change_percent_p5: float
    change_percent_p95: float


@dataclass(frozen=True)
class Comparison:
    images: int
    dice: dict[str, float]
    least_alike: list[tuple[int, float]]
    shifts: dict[str, Shift]
    images_with_other_flags: int
    images_with_other_version: int
    """Of the measurements. These images count only in the shifts of those that have not changed."""


class _Tally:
    def __init__(self) -> None:
        self.images = self.other_flags = self.other_version = 0
        self.run_ids, self.dice = array("q"), array("d")
        self.values = {name: array("d") for name in MEASURES}

    def add(self, pair: Pair) -> None:
        self.images += 1
        self.other_flags += pair.has_other_flags
        if pair.dice is not None:
            self.run_ids.append(pair.run_id)
            self.dice.append(pair.dice)
        older, newer = sorted(map(version_of, (pair.before, pair.after)))
        self.other_version += older != newer
        for name, values in self.values.items():
            before, after = pair.before.get(name), pair.after.get(name)
            if before and after is not None and (older == newer or older >= MEASURES[name]):
                values.extend((before, after))

    def summary(self) -> Comparison:
        dice = {}
        if self.dice:
            lowest, p5, median = map(float, np.percentile(self.dice, [0, 5, 50]))
            dice = {"mean": float(np.mean(self.dice)), "median": median, "p5": p5, "lowest": lowest}
        scored = zip(self.run_ids, self.dice, strict=True)
        least_alike = heapq.nsmallest(_LEAST_ALIKE, scored, key=lambda each: each[1])
        shifts = {}
        for name, values in self.values.items():
            if values:
                before, after = np.reshape(values, (-1, 2)).T
                changes = np.percentile(100 * (after / before - 1), [50, 5, 95])
                shifts[name] = Shift(*map(float, (np.median(before), np.median(after), *changes)))
        return Comparison(
            self.images, dice, least_alike, shifts, self.other_flags, self.other_version
        )


def compare(pairs: Iterable[Pair]) -> dict[str, Comparison]:
    """Summarise the pairs, for each label of an earlier model. A site may have used several."""
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    for pair in pairs:
        tallies[pair.baseline_model].add(pair)
    return {label: tally.summary() for label, tally in tallies.items()}
