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
    NOT_SAME_EYE = "not_same_eye"
    TWO_PATIENTS = "two_patients"

    @property
    def label(self) -> str:
        """The flag as people read it."""
        return {
            Flag.OVER_EXPOSED: "Over-exposed",
            Flag.FEW_VESSELS: "Few vessels found",
            Flag.GREY_UNKNOWN_KIND: "Grey image: valid only if red-free",
            Flag.EYE_MISMATCH: "Looks like the other eye",
            Flag.NOT_SAME_EYE: "Does not match this patient's other photographs",
            Flag.TWO_PATIENTS: "Same photograph under two patients",
        }.get(self, self.replace("_", " ").capitalize())

    @property
    def advice(self) -> str:
        """What staff can do about it."""
        return _ADVICE[self]


RECORD_FLAGS = (Flag.NOT_SAME_EYE, Flag.TWO_PATIENTS)
"""These come from other photographs, and can come and go. So `result.json` never has them."""

_ADVICE = {
    Flag.TOO_DARK: "Retake it with more flash, or let the pupil widen first.",
    Flag.OVER_EXPOSED: "Retake it with less flash.",
    Flag.BLURRED_OR_HAZY: "Check the focus and the lens, ask the patient to blink, and retake it.",
    Flag.FIELD_CUT_OFF: "Export the whole picture again, or align the camera and retake it.",
    Flag.FEW_VESSELS: "Look at the picture. If the vessels are hard to see, retake it.",
    Flag.GLARE: "Check the working distance, the lashes and the lens, and retake it.",
    Flag.DISC_TOO_DARK: "The disc is in shadow. Centre the camera on the pupil and retake it.",
    Flag.DISC_HAZY: "Focus on the vessels at the disc and retake it.",
    Flag.DISC_CUT_OFF: "Move the fixation target until the whole disc is in view, and retake it.",
    Flag.MACULA_TOO_DARK: "The macula is in shadow. Let the pupil widen, and retake it.",
    Flag.MACULA_HAZY: "Ask the patient to blink, focus on the macula, and retake it.",
    Flag.MACULA_CUT_OFF: "Move the fixation target until the macula is in view, and retake it.",
    Flag.GREY_UNKNOWN_KIND: "Check that it is red-free, and not an angiogram or infrared.",
    Flag.EYE_MISMATCH: "Check which eye was photographed, and correct the side if it is wrong.",
    Flag.NOT_SAME_EYE: "Check the patient and the eye now, and correct the one that is misfiled.",
    Flag.TWO_PATIENTS: "Find out whose it is, and correct the patient of the other copy.",
}


@dataclass(frozen=True)
class Quality:
    flags: tuple[Flag, ...]
    scores: dict[str, float]


def check_side(flags: Sequence[str], stated: str | None, seen: str | None) -> tuple[Flag, ...]:
    """Return `flags` with `eye_mismatch` if, and only if, the two sides are known and differ."""
    others = tuple(Flag(flag) for flag in flags if flag != Flag.EYE_MISMATCH)
    return (*others, Flag.EYE_MISMATCH) if stated and seen and stated != seen else others
