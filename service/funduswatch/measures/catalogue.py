"""Every measurement, described once.

`result.json`, the `measurements` view, exports, the DICOM report, the review page, the comparison
of models and the table in docs/measurements.md all follow from `CATALOGUE`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, make_dataclass
from typing import TYPE_CHECKING, Any, Literal

# The standard has no codes for most retinal vessel measurements.
OUR_SCHEME = "99FUNDUSWATCH"


@dataclass(frozen=True)
class Unit:
    suffix: str
    """Ends the measurement's key."""
    layout: str
    """How a value is written for people."""
    ucum: tuple[str, str]
    """DICOM's code and meaning for it."""


PIXELS = Unit("px", "{:,.1f} px", ("{pixels}", "pixels"))
FIELD_DIAMETERS = Unit("field_diameters", "{:.4g} fields", ("{field_diameters}", "field diameters"))
MICROMETRES = Unit("um", "{:.0f} µm", ("um", "micrometer"))
LENGTH = (PIXELS, FIELD_DIAMETERS, MICROMETRES)
FRACTION = Unit("fraction", "{:.1%}", ("{ratio}", "ratio"))
RATIO = Unit("ratio", "{:.3f}", ("{ratio}", "ratio"))
NUMBER = Unit("", "{:.3f}", ("1", "no units"))
COUNT = Unit("count", "{:,d}", ("{count}", "count"))


@dataclass(frozen=True)
class Measurement:
    name: str
    label: str
    units: tuple[Unit, ...]
    """A length is computed in pixels, and given in each of its units."""
    explanation: str
    dicom: tuple[str, str, str]
    """Its concept's code, scheme and meaning."""
    rank: int = 2
    """People see lower ranks first. From 3 on, it is about the picture and not about the eye."""

    @property
    def keys(self) -> dict[str, Unit]:
        """Each key under which it is stored, with that key's unit."""
        return {f"{self.name}_{unit.suffix}".removesuffix("_"): unit for unit in self.units}


CATALOGUE = (
    Measurement(
        "vessel_density",
        "Vessel density",
        (FRACTION,),
        "Vessel pixels over field pixels",
        ("DENSITY", OUR_SCHEME, "Vessel density"),
        rank=0,
    ),
    Measurement(
        "field_diameter",
        "Field diameter",
        (PIXELS,),
        "Diameter of the circle fitted to the field, however much of it the frame cuts off",
        ("FIELD_DIAMETER", OUR_SCHEME, "Diameter of the field of view"),
        rank=3,
    ),
    Measurement(
        "centre_line_length",
        "Centre-line length",
        LENGTH,
        "Total length of the centre lines",
        ("LENGTH", OUR_SCHEME, "Vessel centre-line length"),
    ),
    Measurement(
        "calibre_median",
        "Median calibre",
        LENGTH,
        "Median width of the mask at right angles to the centre line, weighted by length",
        ("CALIBRE_MEDIAN", OUR_SCHEME, "Median vessel calibre"),
        rank=1,
    ),
    Measurement(
        "calibre_iqr",
        "Spread of calibre (IQR)",
        LENGTH,
        "Interquartile range of those widths",
        ("CALIBRE_IQR", OUR_SCHEME, "Interquartile range of vessel calibre"),
        rank=1,
    ),
    Measurement(
        "tortuosity",
        "Tortuosity",
        (RATIO,),
        "Summed length over summed end-to-end distance, of the stretches between branch points "
        "and tips whose ends lie at least 3% of the field's diameter apart. 1 is straight",
        ("TORTUOSITY", OUR_SCHEME, "Vessel tortuosity"),
    ),
    Measurement(
        "fractal_dimension",
        "Fractal dimension",
        (NUMBER,),
        "Box-counting dimension of the mask, with boxes from 1/256 to 1/16 of the field's diameter",
        ("126050", "DCM", "Fractal Dimension"),
    ),
    Measurement(
        "branch_point",
        "Branch points",
        (COUNT,),
        "Forks and crossings. Junctions within about a vessel's width count once",
        ("BRANCH_POINTS", OUR_SCHEME, "Vessel branch points"),
    ),
)

KEYS = (*(key for each in CATALOGUE for key in each.keys), "scale_um_per_px", "scale_source")


@dataclass(frozen=True)
class Scale:
    um_per_px: float
    source: Literal["dicom", "settings"]


if TYPE_CHECKING:

    @dataclass(frozen=True)
    class Measurements:
        """An attribute for each of `KEYS`. None if there is nothing to measure, or no scale."""

        def __getattr__(self, key: str) -> Any: ...

else:
    Measurements = make_dataclass("Measurements", [(key, Any) for key in KEYS], frozen=True)
    Measurements.__module__ = __name__


def unmeasured(field_diameter_px: float, scale: Scale | None) -> Measurements:
    """For a picture too poor to measure: every measurement of the eye is None."""
    values: dict[str, float | None] = dict.fromkeys(each.name for each in CATALOGUE)
    return in_all_units(values | {"field_diameter": field_diameter_px}, scale)


def in_all_units(values: Mapping[str, float | None], scale: Scale | None) -> Measurements:
    """`values` has every measurement by its name, and no other, with lengths in pixels."""
    if unknown := values.keys() - {each.name for each in CATALOGUE}:
        raise KeyError(f"not in the catalogue: {sorted(unknown)}")
    factors = {
        FIELD_DIAMETERS: 1 / (values["field_diameter"] or 1),
        MICROMETRES: scale and scale.um_per_px,
    }
    found: dict[str, Any] = dict.fromkeys(KEYS)
    for each in CATALOGUE:
        for key, unit in each.keys.items():
            if (value := values[each.name]) is not None and (factor := factors.get(unit, 1)):
                found[key] = int(value) if unit is COUNT else float(f"{value * factor:.6g}")
    if scale:
        found |= {"scale_um_per_px": scale.um_per_px, "scale_source": scale.source}
    return Measurements(**found)
