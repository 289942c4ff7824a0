"""The geometry of one eye's charts: a measurement's value at each visit, with its margin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from funduswatch.measures.catalogue import (
    DISC_DIAMETERS,
    MICROMETRES,
    VERSION_KEY,
    Unit,
    version_of,
)
from funduswatch.store.records import ViewRow
from funduswatch.web.readings import EQUIVALENTS, MEASUREMENTS, TEMPORAL, value_of
from funduswatch.web.timeline import day_of

SHOT_TO_SHOT_PERCENT = {
    "crae": 2.5,
    "crve": 2.0,
    "avr": 2.8,
    "crae_temporal": 3.0,
    "crve_temporal": 2.7,
    "avr_temporal": 3.3,
    "tortuosity": 0.5,
    "disc_diameter": 1.0,
}
"""The coefficients of variation in docs/measurements.md. A test holds them to it."""

KEYS = (
    *(key for name in SHOT_TO_SHOT_PERCENT for key in MEASUREMENTS[name].keys),
    *("field_diameter_px", "scale_um_per_px", VERSION_KEY),
)
"""The stored measurements that the charts need."""

_SIGMAS_FOR_95_PERCENT = 1.96
# One camera's field varies by a few pixels. More means another camera, angle or export size.
_SAME_FIELD_FRACTION = 0.05


@dataclass(frozen=True)
class Setup:
    """What must be equal for two photographs' values to compare."""

    camera: str | None
    models: str
    version: int
    um_per_px: float | None
    field_px: float


@dataclass(frozen=True)
class Point:
    """`x`, `y`, `top` and `bottom` are percentages of the plot, from its top left."""

    photograph: ViewRow
    series: int
    """The place of its setup in `Trends.setups`."""
    text: str
    x: float
    y: float
    top: float
    bottom: float


@dataclass(frozen=True)
class Chart:
    label: str
    points: list[Point]
    """Earliest first."""
    lowest: str
    highest: str
    """The ends of the axis."""
    is_in_discs: bool

    @cached_property
    def texts(self) -> dict[int, str]:
        """Each value with its margin, by run id."""
        return {point.photograph["run_id"]: point.text for point in self.points}


@dataclass(frozen=True)
class Trends:
    charts: list[Chart]
    setups: list[str]
    """What sets each series apart from the others, in words."""


def trends_of(visits: Sequence[ViewRow]) -> Trends:
    """Chart one photograph for each day, earliest first. Lengths are never in pixels."""
    setups: list[Setup] = []
    series = [_place_in(setups, _setup_of(each)) for each in visits]

    def count(form: str) -> int:
        return sum(value_of(each["measurements"], f"avr{form}") is not None for each in visits)

    form = max(("", TEMPORAL), key=count)
    names = [*(name + form for name in EQUIVALENTS), "tortuosity"]
    charts = [chart for name in names if (chart := _chart(name, visits, series))]
    return Trends(charts, _differences(setups))


def _setup_of(photograph: ViewRow) -> Setup:
    values = photograph["measurements"]
    return Setup(
        photograph["camera"],
        photograph["models"],
        version_of(values),
        values.get("scale_um_per_px"),
        values.get("field_diameter_px") or 0,
    )


def _place_in(setups: list[Setup], setup: Setup) -> int:
    """The place of a like setup in the list, to which it is added if there is none."""
    for place, other in enumerate(setups):
        if _is_like_field(other, setup) and replace(other, field_px=setup.field_px) == setup:
            return place
    setups.append(setup)
    return len(setups) - 1


def _is_like_field(one: Setup, other: Setup) -> bool:
    return math.isclose(one.field_px, other.field_px, rel_tol=_SAME_FIELD_FRACTION)


def _differences(setups: Sequence[Setup]) -> list[str]:
    is_one_field = all(_is_like_field(setup, setups[0]) for setup in setups)
    traits = [
        (
            setup.camera or "camera not recorded",
            setup.models,
            f"measurements version {setup.version}",
            f"{setup.um_per_px:g} µm/px" if setup.um_per_px else "no scale",
            "" if is_one_field else f"field of {setup.field_px:.0f} px",
        )
        for setup in setups
    ]
    differing = [column for column in zip(*traits, strict=True) if len(set(column)) > 1]
    return ["; ".join(column[place] for column in differing) for place in range(len(setups))]


def _chart(name: str, visits: Sequence[ViewRow], series: Sequence[int]) -> Chart | None:
    measured = [
        (each, place)
        for each, place in zip(visits, series, strict=True)
        if value_of(each["measurements"], name) is not None
    ]
    if not measured:
        return None
    key, unit = _common_unit(name, [each["measurements"] for each, _ in measured])
    of_unit = SHOT_TO_SHOT_PERCENT["disc_diameter"] if unit is DISC_DIAMETERS else 0
    margin = _SIGMAS_FOR_95_PERCENT * math.hypot(SHOT_TO_SHOT_PERCENT[name], of_unit) / 100
    values = [each["measurements"][key] for each, _ in measured]
    # The margins take at most half of the height, so that noise does not look like a trend.
    low, high = min(values) * (1 - 2 * margin), max(values) * (1 + 2 * margin)
    first, last = _ordinal(visits[0]), _ordinal(visits[-1])
    points = [
        Point(
            each,
            place,
            f"{_number(value, unit)} ± {_number(value * margin, unit)}{_unit_name(unit)}",
            100 * (_ordinal(each) - first) / (last - first) if last > first else 50,
            *(100 * (high - value * f) / (high - low or 1) for f in (1, 1 + margin, 1 - margin)),
        )
        for (each, place), value in zip(measured, values, strict=True)
    ]
    ends = _number(low, unit), _number(high, unit)
    return Chart(MEASUREMENTS[name].label, points, *ends, unit is DISC_DIAMETERS)


def _common_unit(name: str, results: Sequence[ViewRow]) -> tuple[str, Unit]:
    """Micrometres if every result has a scale, or else disc diameters, or a ratio's own unit."""
    keys = {unit: key for key, unit in MEASUREMENTS[name].keys.items()}
    if MICROMETRES not in keys:
        return next(iter(MEASUREMENTS[name].keys.items()))
    has_scale = all(values.get(keys[MICROMETRES]) is not None for values in results)
    unit = MICROMETRES if has_scale else DISC_DIAMETERS
    return keys[unit], unit


def _number(value: float, unit: Unit) -> str:
    return f"{value:.0f}" if unit is MICROMETRES else f"{value:.3f}"


def _unit_name(unit: Unit) -> str:
    return {MICROMETRES: " µm", DISC_DIAMETERS: " discs"}.get(unit, "")


def _ordinal(photograph: ViewRow) -> int:
    return date.fromisoformat(str(day_of(photograph))).toordinal()
