"""The values that measuring yields. docs/measurements.md and docs/quality.md define each one."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Flag(StrEnum):
    """A reason to distrust a result. No flag ever blocks one."""

    TOO_DARK = "too_dark"
    OVER_EXPOSED = "over_exposed"
    BLURRED_OR_HAZY = "blurred_or_hazy"
    FIELD_CUT_OFF = "field_cut_off"
    FEW_VESSELS = "few_vessels"
    GREY_UNKNOWN_KIND = "grey_unknown_kind"

    @property
    def label(self) -> str:
        """The flag as people read it."""
        return {
            Flag.OVER_EXPOSED: "Over-exposed",
            Flag.FEW_VESSELS: "Few vessels found",
            Flag.GREY_UNKNOWN_KIND: "Grey image: valid only if red-free",
        }.get(self, self.replace("_", " ").capitalize())


@dataclass(frozen=True)
class Quality:
    flags: tuple[Flag, ...]
    scores: dict[str, float]


@dataclass(frozen=True)
class Scale:
    um_per_px: float
    source: Literal["dicom", "settings"]


@dataclass(frozen=True)
class Measurements:
    """None where there is nothing to measure or, for micrometres, no plausible scale."""

    vessel_density_fraction: float
    field_diameter_px: float
    centre_line_length_px: float
    centre_line_length_field_diameters: float
    centre_line_length_um: float | None
    calibre_median_px: float | None
    calibre_median_field_diameters: float | None
    calibre_median_um: float | None
    calibre_iqr_px: float | None
    calibre_iqr_field_diameters: float | None
    calibre_iqr_um: float | None
    tortuosity_ratio: float | None
    fractal_dimension: float | None
    branch_point_count: int
    scale_um_per_px: float | None
    scale_source: str | None
