"""The quality flags and scores of a photograph. docs/quality.md defines each one."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class Flag(StrEnum):
    """A reason to distrust a result. No flag ever blocks one."""

    TOO_DARK = "too_dark"
    OVER_EXPOSED = "over_exposed"
    BLURRED_OR_HAZY = "blurred_or_hazy"
    FIELD_CUT_OFF = "field_cut_off"
    FEW_VESSELS = "few_vessels"
    GLARE = "glare"
    DISC_TOO_DARK = "disc_too_dark"
    DISC_HAZY = "disc_hazy"
    DISC_CUT_OFF = "disc_cut_off"
    MACULA_TOO_DARK = "macula_too_dark"
    MACULA_HAZY = "macula_hazy"
    MACULA_CUT_OFF = "macula_cut_off"
    GREY_UNKNOWN_KIND = "grey_unknown_kind"
    EYE_MISMATCH = "eye_mismatch"

    @property
    def label(self) -> str:
        """The flag as people read it."""
        return {
            Flag.OVER_EXPOSED: "Over-exposed",
            Flag.FEW_VESSELS: "Few vessels found",
            Flag.GREY_UNKNOWN_KIND: "Grey image: valid only if red-free",
            Flag.EYE_MISMATCH: "Looks like the other eye",
        }.get(self, self.replace("_", " ").capitalize())


@dataclass(frozen=True)
class Quality:
    flags: tuple[Flag, ...]
    scores: dict[str, float]


def check_side(flags: Sequence[str], stated: str | None, seen: str | None) -> tuple[Flag, ...]:
    """Return `flags` with `eye_mismatch` if, and only if, the two sides are known and differ."""
    others = tuple(Flag(flag) for flag in flags if flag != Flag.EYE_MISMATCH)
    return (*others, Flag.EYE_MISMATCH) if stated and seen and stated != seen else others
