"""What a DICOM header says about a photograph. In real headers, any of it may be absent."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom import light
from funduswatch.imaging.dicom.elements import coded, items, numbers, stored_bytes, text, values

if TYPE_CHECKING:
    from pydicom import Dataset

Eye = Literal["L", "R"]

EYES: dict[str, Eye] = {"L": "L", "LEFT": "L", "OS": "L", "R": "R", "RIGHT": "R", "OD": "R"}
"""Each side, by the ways in which headers and people spell it."""
_NO_SIDE = {"", "U", "UNKNOWN"}
# SNOMED's codes, and their retired forms. Then those that mean both eyes.
_CODED_SIDES = {"7771000": "L", "G-A101": "L", "24028007": "R", "G-A100": "R"}
_CODED_SIDES |= dict.fromkeys(["51440002", "G-A102", "40638003", "T-AA180"], "B")
_SQUARE_TOLERANCE = 0.01


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class DicomMetadata:
    patient_id: str | None = None
    patient_name: str | None = None
    """Bytes beyond ASCII are written \\xNN if the header declares no character set."""
    eye: Eye | None = None
    sop_class_uid: str | None = None
    sop_instance_uid: str | None = None
    study_instance_uid: str | None = None
    series_instance_uid: str | None = None
    accession_number: str | None = None
    modality: str | None = None
    acquired_at: str | None = None
    """As the header has it: YYYYMMDDHHMMSS or a part of that, in the camera's own time."""
    transfer_syntax_uid: str | None = None
    pixel_spacing_um: float | None = None
    """The side of a pixel as displayed, which is the shorter side of a stored one."""
    is_red_free: bool = False
    is_eye_ambiguous: bool = False
    """The header says both eyes, or contradicts itself. Nothing else may then supply a side."""
    pixel_aspect_ratio: float = 1.0
    """A stored pixel's height over its width."""
    patient_issuer: str | None = None


class DicomRefusedError(ImageRefusedError):
    """A refusal that knows whose file it was, so that the audit finds it under the patient."""

    def __init__(
        self, reason: Reason, detail: str = "", dicom: DicomMetadata | None = None
    ) -> None:
        super().__init__(reason, detail)
        self.dicom = dicom


def metadata_of(header: "Dataset") -> DicomMetadata:
    """The metadata of a header that has its `file_meta`. No content raises an error."""
    sides = _stated_sides(header)
    eye = next(iter(sides)) if len(sides) == 1 else None
    spacing_mm = pixel_spacing_mm(header)
    aspect_ratio = next(iter(stated_aspect_ratios(header)), 1.0)
    side_mm = spacing_mm and (sum(spacing_mm) / 2 if aspect_ratio == 1 else min(spacing_mm))
    return DicomMetadata(
        patient_id=text(header, "PatientID"),
        patient_name=_patient_name(header).rstrip("^") or None,
        eye=eye,
        sop_class_uid=text(header, "SOPClassUID"),
        sop_instance_uid=text(header, "SOPInstanceUID"),
        study_instance_uid=text(header, "StudyInstanceUID"),
        series_instance_uid=text(header, "SeriesInstanceUID"),
        accession_number=text(header, "AccessionNumber"),
        modality=text(header, "Modality"),
        acquired_at=_acquired_at(header),
        transfer_syntax_uid=text(header.file_meta, "TransferSyntaxUID"),
        pixel_spacing_um=round(1000 * side_mm, 6) if side_mm else None,
        is_red_free=light.is_red_free(header),
        is_eye_ambiguous=bool(sides) and eye is None,
        pixel_aspect_ratio=aspect_ratio,
        patient_issuer=_issuer(header),
    )


def stated_aspect_ratios(header: "Dataset") -> list[float]:
    """A pixel's height over its width, from each element that says it is not square.

    An element that says square does not count against them: writers fill in 1\\1 by default.
    """
    keywords = (
        "PixelSpacing",
        "PixelAspectRatio",
        "ImagerPixelSpacing",
        "NominalScannedPixelSpacing",
    )
    ratios = [pair[0] / pair[1] for keyword in keywords if (pair := _pair(header, keyword))]
    return [ratio for ratio in ratios if not is_same_ratio(ratio, 1)]


def is_same_ratio(one: float, other: float) -> bool:
    """Whether two aspect ratios are equal but for rounding."""
    return math.isclose(one, other, rel_tol=_SQUARE_TOLERANCE)


def pixel_spacing_mm(header: "Dataset") -> tuple[float, float] | None:
    """Between rows and between columns. None if absent, or at odds with the pixels' shape."""
    spacing = _pair(header, "PixelSpacing")
    ratio = next(iter(stated_aspect_ratios(header)), 1.0)
    return spacing if spacing and is_same_ratio(spacing[0] / spacing[1], ratio) else None


def _pair(header: "Dataset", keyword: str) -> tuple[float, float] | None:
    pair = numbers(header, keyword)
    is_usable = len(pair) == 2 and all(1e-9 < number < 1e9 for number in pair)
    return (pair[0], pair[1]) if is_usable else None


def _issuer(header: "Dataset") -> str | None:
    """Its local name, or else its universal one."""
    qualifiers = items(header, "IssuerOfPatientIDQualifiersSequence")[:1]
    universal = (text(qualifier, "UniversalEntityID") for qualifier in qualifiers)
    return text(header, "IssuerOfPatientID") or next(universal, None)


def _patient_name(header: "Dataset") -> str:
    if text(header, "SpecificCharacterSet") in (None, "ISO_IR 6"):
        return stored_bytes(header, "PatientName").decode("ascii", "backslashreplace")
    return text(header, "PatientName") or ""


def _stated_sides(header: "Dataset") -> set[Eye | None]:
    """What each element says that can give a side. None stands for both, or for nonsense."""
    groups = items(header, "SharedFunctionalGroupsSequence")
    groups += items(header, "PerFrameFunctionalGroupsSequence")[:1]
    frames = [item for group in groups for item in items(group, "FrameAnatomySequence")]
    stated: set[str] = set()
    for part in (header, *frames):
        for keyword in ("ImageLaterality", "Laterality", "FrameLaterality"):
            stated |= {str(value).strip(" \0").upper() for value in values(part, keyword)}
        for noun in ("AnatomicRegion", "PrimaryAnatomicStructure"):
            codes = coded(part, f"{noun}Sequence")
            for region in items(part, f"{noun}Sequence"):
                codes += coded(region, f"{noun}ModifierSequence")
            stated |= {_CODED_SIDES.get(value, "") for value, _ in codes}
    return {EYES.get(side) for side in stated - _NO_SIDE}


def _acquired_at(header: "Dataset") -> str | None:
    if moment := text(header, "AcquisitionDateTime"):
        return moment
    for kind in ("Acquisition", "Content", "Study"):
        if date := text(header, f"{kind}Date"):
            return date + (text(header, f"{kind}Time") or text(header, "ContentTime") or "")
    return None
