"""The few measurements that a clinician reads, in plain words. None is a diagnosis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from funduswatch.admin.formatting import describe_measurements
from funduswatch.measures.catalogue import CATALOGUE, Unmeasured

MEASUREMENTS = {each.name: each for each in CATALOGUE}
EQUIVALENTS = ("crae", "crve", "avr")
TEMPORAL = "_temporal"

_EXPLANATIONS = {
    "crae": "Width of the arteries: the six widest in zone B, merged into one trunk.",
    "crve": "Width of the veins: the six widest in zone B, merged into one trunk.",
    "avr": "Arteries' width over veins' width. It needs no scale.",
    "crae_temporal": "Width of the arteries: the four widest on the fovea's side, merged.",
    "crve_temporal": "Width of the veins: the four widest on the fovea's side, merged.",
    "avr_temporal": "Arteries' width over veins' width on the fovea's side. It needs no scale.",
    "calibre_median": "The middle width of all vessels.",
    "tortuosity": "How much the vessels wind: length over straight distance. 1 is straight.",
    "vessel_density": "The share of the photographed retina that vessels cover.",
}
_REASONS: dict[str, str] = {
    Unmeasured.NO_DISC: "The optic disc was not found, and this is measured around it.",
    Unmeasured.NO_FOVEA: "The fovea was not found, so the temporal side is not known.",
    Unmeasured.NO_ARTERY_VEIN: "Arteries and veins were not told apart. That needs colour.",
    Unmeasured.ZONE_NOT_IN_VIEW: "Part of zone B, the ring around the disc, is out of view.",
    Unmeasured.TOO_POOR: "The picture is too poor to measure.",
    Unmeasured.TOO_BLURRED: "The picture is too blurred to show a vessel's width.",
    Unmeasured.TOO_FEW_VESSELS: "Too few such vessels were found.",
}


@dataclass(frozen=True)
class Reading:
    label: str
    value: str | None
    """With its unit. None if it was not measured."""
    text: str
    """What it means, or else why it has no value."""


@dataclass(frozen=True)
class Readings:
    main: list[Reading]
    others: dict[str, str]
    """Text by label, for all else that the result has."""
    form: str | None
    """Which equivalents are in `main`: "" or `TEMPORAL`, or None if none has a value."""
    why_temporal: str | None
    """Why the temporal equivalents stand in for the full ones, if they do."""
    scale: str | None


def value_of(values: Mapping[str, Any], name: str) -> Any:
    """A stored measurement in its first unit, or None."""
    return values.get(next(iter(MEASUREMENTS[name].keys)))


def read_out(values: Mapping[str, Any], unmeasured: Mapping[str, str]) -> Readings:
    """Sort a result's measurements. `unmeasured` has the reasons for null values, by name."""
    counts = {
        form: sum(value_of(values, name + form) is not None for name in EQUIVALENTS)
        for form in ("", TEMPORAL)
    }
    form = max(counts, key=counts.__getitem__)
    others = describe_measurements(values, unmeasured)
    others |= describe_measurements(values, unmeasured, headline=False)
    names = [name + form for name in EQUIVALENTS]
    if not counts[form] and value_of(values, "calibre_median") is not None:
        names.append("calibre_median")
    main = []
    for name in (*names, "tortuosity", "vessel_density"):
        label = MEASUREMENTS[name].label
        text = others.pop(label, None)
        if value_of(values, name) is not None:
            main.append(Reading(label, text, _EXPLANATIONS[name]))
        elif name in unmeasured:
            main.append(Reading(label, None, _why(unmeasured[name])))
    why_temporal = _why(unmeasured.get("avr", "")) if form else None
    scale = others.pop("Scale", None)
    return Readings(main, others, form if counts[form] else None, why_temporal, scale)


def _why(reason: str) -> str:
    return _REASONS.get(reason, "It could not be measured in this picture.")
