"""Every measurement, described once.

`result.json`, the `measurements` view, exports, the DICOM report, the review page, the comparison
of models and the table in docs/measurements.md all follow from `CATALOGUE`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, make_dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

# The standard has no codes for most retinal vessel measurements.
OUR_SCHEME = "99FUNDUSWATCH"
KINDS = ("artery", "vein")
# From and to, in disc radii from the disc's centre.
ZONES = {"zone_b": (2.0, 3.0), "zone_c": (2.0, 5.0)}
# Raise it, and the rows' `since_version`, when the same masks and photograph give other values.
VERSION = 2
VERSION_KEY = "measurements_version"
# That of the results from before versions were recorded.
FIRST_VERSION = 1


class Unmeasured(StrEnum):
    """Why a measurement is null."""

    NO_DISC = "no_disc"
    NO_FOVEA = "no_fovea"
    NO_ARTERY_VEIN = "no_artery_vein"
    ZONE_NOT_IN_VIEW = "zone_not_in_view"
    TOO_POOR = "too_poor"
    TOO_BLURRED = "too_blurred"
    TOO_FEW_VESSELS = "too_few_vessels"

    @property
    def label(self) -> str:
        """In words, for people."""
        return {
            Unmeasured.TOO_POOR: "Poor picture",
            Unmeasured.ZONE_NOT_IN_VIEW: "Out of view",
            Unmeasured.NO_DISC: "No disc found",
            Unmeasured.NO_FOVEA: "No fovea found",
            Unmeasured.NO_ARTERY_VEIN: "Unclassified",
        }.get(self, self.replace("_", " ").capitalize())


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
DISC_DIAMETERS = Unit("disc_diameters", "{:.3g} discs", ("{disc_diameters}", "disc diameters"))
LENGTH_IN_EYE = (PIXELS, DISC_DIAMETERS, MICROMETRES)
PER_DISC_DIAMETER = Unit(
    "per_disc_diameter", "{:.3g} per disc", ("/{disc_diameter}", "per disc diameter")
)
DEGREES = Unit("degrees", "{:.0f}°", ("deg", "degree"))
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
    is_headline: bool = False
    """Whether people see it first. The others are shown on request."""
    since_version: int = 2
    """Its values mean the same from this `VERSION` on."""

    @property
    def keys(self) -> dict[str, Unit]:
        """Each key under which it is stored, with that key's unit."""
        return {f"{self.name}_{unit.suffix}".removesuffix("_"): unit for unit in self.units}


_ALL_VESSELS = (
    Measurement(
        "vessel_density",
        "Vessel density",
        (FRACTION,),
        "Vessel pixels over field pixels",
        ("DENSITY", OUR_SCHEME, "Vessel density"),
        is_headline=True,
        since_version=1,
    ),
    Measurement(
        "field_diameter",
        "Field diameter",
        (PIXELS,),
        "Diameter of the circle fitted to the field, however much of it the frame cuts off",
        ("FIELD_DIAMETER", OUR_SCHEME, "Diameter of the field of view"),
        since_version=1,
    ),
    Measurement(
        "centre_line_length",
        "Centre-line length",
        LENGTH,
        "Total length of the centre lines",
        ("LENGTH", OUR_SCHEME, "Vessel centre-line length"),
        since_version=1,
    ),
    Measurement(
        "calibre_median",
        "Median calibre",
        LENGTH,
        "Median width, weighted by length",
        ("CALIBRE_MEDIAN", OUR_SCHEME, "Median vessel calibre"),
        is_headline=True,
    ),
    Measurement(
        "calibre_iqr",
        "Spread of calibre (IQR)",
        LENGTH,
        "Interquartile range of those widths",
        ("CALIBRE_IQR", OUR_SCHEME, "Interquartile range of vessel calibre"),
    ),
    Measurement(
        "tortuosity",
        "Tortuosity",
        (RATIO,),
        "Summed length over summed end-to-end distance, of the stretches between branch points "
        "and tips whose ends lie at least 3% of the field's diameter apart. 1 is straight",
        ("TORTUOSITY", OUR_SCHEME, "Vessel tortuosity"),
        is_headline=True,
        since_version=1,
    ),
    Measurement(
        "fractal_dimension",
        "Fractal dimension",
        (NUMBER,),
        "Box-counting dimension of the mask, with boxes from 1/256 to 1/16 of the field's diameter",
        ("126050", "DCM", "Fractal Dimension"),
        since_version=1,
    ),
    Measurement(
        "branch_point",
        "Branch points",
        (COUNT,),
        "Forks and crossings. Junctions within about a vessel's width count once",
        ("BRANCH_POINTS", OUR_SCHEME, "Vessel branch points"),
        since_version=1,
    ),
)

_ON_THE_DISC = (
    Measurement(
        "crae",
        "CRAE",
        LENGTH_IN_EYE,
        "Central retinal artery equivalent: the six widest arteries in zone B, merged",
        ("CRAE", OUR_SCHEME, "Central retinal artery equivalent"),
        is_headline=True,
    ),
    Measurement(
        "crve",
        "CRVE",
        LENGTH_IN_EYE,
        "Central retinal vein equivalent: the six widest veins in zone B, merged",
        ("CRVE", OUR_SCHEME, "Central retinal vein equivalent"),
        is_headline=True,
    ),
    Measurement(
        "avr",
        "AVR",
        (NUMBER,),
        "CRAE over CRVE",
        ("AVR", OUR_SCHEME, "Arteriovenous ratio"),
        is_headline=True,
    ),
    Measurement(
        "crae_temporal",
        "Temporal CRAE",
        LENGTH_IN_EYE,
        "The four widest temporal arteries in zone B, merged",
        ("CRAE_TEMPORAL", OUR_SCHEME, "Temporal central retinal artery equivalent"),
        is_headline=True,
    ),
    Measurement(
        "crve_temporal",
        "Temporal CRVE",
        LENGTH_IN_EYE,
        "The four widest temporal veins in zone B, merged",
        ("CRVE_TEMPORAL", OUR_SCHEME, "Temporal central retinal vein equivalent"),
        is_headline=True,
    ),
    Measurement(
        "avr_temporal",
        "Temporal AVR",
        (NUMBER,),
        "Temporal CRAE over temporal CRVE",
        ("AVR_TEMPORAL", OUR_SCHEME, "Temporal arteriovenous ratio"),
        is_headline=True,
    ),
    Measurement(
        "disc_diameter",
        "Disc diameter",
        (PIXELS, MICROMETRES),
        "Diameter of the circle with the disc's area",
        ("DISC_DIAMETER", OUR_SCHEME, "Diameter of the optic disc"),
    ),
    Measurement(
        "disc_to_fovea",
        "Disc to fovea",
        LENGTH_IN_EYE,
        "Distance from the disc's centre to the fovea",
        ("DISC_TO_FOVEA", OUR_SCHEME, "Distance from the optic disc to the fovea"),
    ),
    *(
        Measurement(
            f"{kind}_arcade_angle",
            f"{kind.capitalize()} arcade angle",
            (DEGREES,),
            f"Angle at the disc's centre between the widest temporal {kind} above the fovea and "
            "the widest below, at 0.6 to 0.8 of the fovea's distance",
            (
                f"{kind[0].upper()}_ARCADE_ANGLE",
                OUR_SCHEME,
                f"Temporal {kind} arcade angle",
            ),
        )
        for kind in KINDS
    ),
)

# Each of these is measured for arteries and for veins, in the whole field and in each zone.
REGIONAL = (
    Measurement(
        "density",
        "density",
        (FRACTION,),
        "Length times width, over the region's area in view",
        ("DENSITY", OUR_SCHEME, "density"),
    ),
    Measurement(
        "calibre",
        "calibre",
        LENGTH_IN_EYE,
        "Mean width, weighted by area",
        ("CALIBRE", OUR_SCHEME, "calibre"),
    ),
    Measurement(
        "tortuosity",
        "tortuosity",
        (RATIO,),
        "Arc over chord, of the stretch one disc diameter long round each point",
        ("TORTUOSITY", OUR_SCHEME, "tortuosity"),
    ),
    Measurement(
        "curvature",
        "curvature",
        (PER_DISC_DIAMETER,),
        "Mean absolute curvature, in radians",
        ("CURVATURE", OUR_SCHEME, "mean curvature"),
    ),
    Measurement(
        "tortuosity_density",
        "tortuosity density",
        (PER_DISC_DIAMETER,),
        "Grisan's: for a vessel with n bends between inflections, (n - 1) / n times the sum of "
        "their arc over chord less 1, over its length",
        ("TORT_DENSITY", OUR_SCHEME, "tortuosity density"),
    ),
    Measurement(
        "fractal_dimension",
        "fractal dimension",
        (NUMBER,),
        "Box-counting dimension, with boxes from 1/32 to 1/2 disc diameter",
        ("FRACTAL", OUR_SCHEME, "fractal dimension"),
    ),
    Measurement(
        "branching_angle",
        "branching angle",
        (DEGREES,),
        "Mean angle between the two branches of a fork, over their first quarter of a disc "
        "diameter",
        ("BRANCH_ANGLE", OUR_SCHEME, "branching angle"),
    ),
)


def regional_name(kind: str, name: str, zone: str) -> str:
    """The name of one of `REGIONAL` for one of `KINDS`, in one of `ZONES` or "", the field."""
    return f"{kind}_{name}_{zone}".removesuffix("_")


def _in_region(each: Measurement, kind: str, zone: str) -> Measurement:
    letter = zone[-1:].upper()
    code, scheme, meaning = each.dicom
    code = f"{kind[0].upper()}_{code}_{letter}".removesuffix("_")
    where = f", zone {letter}" if zone else ""
    return replace(
        each,
        name=regional_name(kind, each.name, zone),
        label=f"{kind.capitalize()} {each.label}{where}",
        dicom=(code, scheme, f"Retinal {kind} {meaning}{where}"),
    )


CATALOGUE = (
    *_ALL_VESSELS,
    *_ON_THE_DISC,
    *(_in_region(each, kind, zone) for zone in ("", *ZONES) for each in REGIONAL for kind in KINDS),
)

# New keys go last, so that the columns of exports keep their places.
KEYS = (
    *(key for each in _ALL_VESSELS for key in each.keys),
    *("scale_um_per_px", "scale_source", VERSION_KEY),
    *(key for each in CATALOGUE[len(_ALL_VESSELS) :] for key in each.keys),
)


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


def none_measured(reason: Unmeasured) -> dict[str, float | Unmeasured]:
    """Every measurement's name, with this reason for having no value."""
    return {each.name: reason for each in CATALOGUE}


def in_all_units(values: Mapping[str, float | Unmeasured], scale: Scale | None) -> Measurements:
    """`values` has every measurement by its name, and no other, with lengths in pixels."""
    if unknown := values.keys() - {each.name for each in CATALOGUE}:
        raise KeyError(f"not in the catalogue: {sorted(unknown)}")
    known = {e.name: v for e in CATALOGUE if not isinstance(v := values[e.name], Unmeasured)}
    factors = {
        FIELD_DIAMETERS: 1 / known.get("field_diameter", math.inf),
        DISC_DIAMETERS: 1 / known.get("disc_diameter", math.inf),
        MICROMETRES: scale.um_per_px if scale else 0,
    }
    found: dict[str, Any] = dict.fromkeys(KEYS) | {VERSION_KEY: VERSION}
    for each in CATALOGUE:
        for key, unit in each.keys.items():
            if (value := known.get(each.name)) is not None and (factor := factors.get(unit, 1)):
                found[key] = int(value) if unit is COUNT else float(f"{value * factor:.6g}")
    if scale:
        found |= {"scale_um_per_px": scale.um_per_px, "scale_source": scale.source}
    return Measurements(**found)


def reasons_in(values: Mapping[str, float | Unmeasured]) -> dict[str, Unmeasured]:
    """Why each measurement that has no value has none, by name, in the catalogue's order."""
    return {e.name: v for e in CATALOGUE if isinstance(v := values[e.name], Unmeasured)}


def version_of(stored: Mapping[str, Any]) -> int:
    """The version of a result's stored measurements, even if they are too old to state it."""
    return int(stored.get(VERSION_KEY) or FIRST_VERSION)
