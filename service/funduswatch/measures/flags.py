"""The quality flags and scores of a photograph. docs/quality.md defines each one."""

from dataclasses import dataclass
from enum import StrEnum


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
