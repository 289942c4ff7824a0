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
    """The top of the volume axis, which all charts share."""
    most_percent: int
    """The top of the flag rate axis, likewise."""


def camera_charts(tallies: Mapping[date, Mapping[str | None, Tally]]) -> list[Chart]:
    """One chart for each camera that sent an image: most flags first, and then the busiest."""
    counted = [(name, t) for day in tallies.values() for name, t in day.items() if _images(t)]
    if not counted:
        return []
    most_images = _round_up(max(_images(tally) for _, tally in counted))
    most_percent = _round_up(max(20, *(100 * t.flagged / (t.done or 1) for _, t in counted)))
    charts = [
        _chart(
            camera,
            {day: found.get(camera, Tally()) for day, found in tallies.items()},
            most_images,
            most_percent,
        )
        for camera in {name for name, _ in counted}
    ]
    return sorted(charts, key=lambda c: (-c.total.flagged, -_images(c.total), c.camera or ""))


def _chart(
    camera: str | None, tallies: Mapping[date, Tally], most_images: int, most_percent: int
) -> Chart:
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
    total = Tally(*map(sum, zip(*map(astuple, tallies.values()), strict=True)))
    return Chart(camera, total, days, most_images, most_percent)


def _images(tally: Tally) -> int:
    return tally.done + tally.rejected + tally.failed


def _round_up(value: float) -> int:
    """The next round number whose half is whole too."""
    unit: int = 10 ** max(0, math.ceil(math.log10(value)) - 1)
    return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= value)
