"""The geometry of each camera's chart: a bar of volume and a point of flag rate for each day."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from datetime import date

from funduswatch.store.summaries import Tally


@dataclass(frozen=True)
class Day:
    """Positions and heights are percentages of the plot."""

    day: date
    tally: Tally
    centre: float
    clear_height: float
    flagged_height: float
    lost_height: float

    @property
    def flagged_fraction(self) -> float | None:
        return self.tally.flagged / self.tally.done if self.tally.done else None


@dataclass(frozen=True)
class Chart:
    camera: str | None
    total: Tally
    days: list[Day]
    most_images: int
    """The top of the volume axis."""
    most_percent: int
    """The top of the flag rate axis."""


def camera_charts(tallies: Mapping[date, Mapping[str | None, Tally]]) -> list[Chart]:
    """One chart for each camera that sent an image, the busiest first."""
    cameras = {camera for day in tallies.values() for camera, t in day.items() if _images(t)}
    charts = [
        _chart(camera, {day: found.get(camera, Tally()) for day, found in tallies.items()})
        for camera in cameras
    ]
    return sorted(charts, key=lambda chart: (-_images(chart.total), chart.camera or ""))


def _chart(camera: str | None, tallies: Mapping[date, Tally]) -> Chart:
    most_images = _round_up(max(map(_images, tallies.values())))
    days = [
        Day(
            day,
            tally,
            centre=100 * (number + 0.5) / len(tallies),
            clear_height=100 * (tally.done - tally.flagged) / most_images,
            flagged_height=100 * tally.flagged / most_images,
            lost_height=100 * (tally.rejected + tally.failed) / most_images,
        )
        for number, (day, tally) in enumerate(tallies.items())
    ]
    worst_percent = max(100 * (day.flagged_fraction or 0) for day in days)
    total = Tally(*map(sum, zip(*map(astuple, tallies.values()), strict=True)))
    return Chart(camera, total, days, most_images, _round_up(max(20, worst_percent)))


def _images(tally: Tally) -> int:
    return tally.done + tally.rejected + tally.failed


def _round_up(value: float) -> int:
    """The next round number whose half is whole too."""
    unit: int = 10 ** max(0, math.ceil(math.log10(value)) - 1)
    return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= value)
