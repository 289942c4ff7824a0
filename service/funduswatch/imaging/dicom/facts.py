"""What a DICOM header says about a photograph. Real headers are sloppy: any fact may be absent."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from funduswatch.errors import ImageRefusedError
from funduswatch.reasons import Reason

if TYPE_CHECKING:
    from pydicom import Dataset

Eye = Literal["L", "R"]


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class DicomFacts:
    patient_id: str | None = None
    patient_name: str | None = None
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
    is_red_free: bool = False


class DicomRefusedError(ImageRefusedError):
    """A refusal that knows whose file it was, so that the audit finds it under the patient."""

    def __init__(self, reason: Reason, detail: str = "", dicom: DicomFacts | None = None) -> None:
        super().__init__(reason, detail)
        self.dicom = dicom


def values(header: "Dataset", keyword: str) -> list[Any]:
    """An element's values or items: none if it is absent, empty or malformed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            element = header[keyword]
    except Exception:  # pydicom converts a value on first use, with errors of many kinds.
        return []
    if element.is_empty:
        return []
    return list(element.value) if element.VR == "SQ" or element.VM > 1 else [element.value]


def text(header: "Dataset", keyword: str) -> str | None:
    return "\\".join(map(str, values(header, keyword))).strip(" \0") or None


def numbers(header: "Dataset", keyword: str) -> list[float]:
    try:
        return [float(value) for value in values(header, keyword)]
    except (ValueError, TypeError):
        return []


def facts_of(header: "Dataset") -> DicomFacts:
    described = " ".join(text(header, key) or "" for key in ("ImageType", "SeriesDescription"))
    return DicomFacts(
        patient_id=text(header, "PatientID"),
        patient_name=(text(header, "PatientName") or "").rstrip("^") or None,
        eye=_eye(header),
        sop_class_uid=text(header, "SOPClassUID"),
        sop_instance_uid=text(header, "SOPInstanceUID"),
        study_instance_uid=text(header, "StudyInstanceUID"),
        series_instance_uid=text(header, "SeriesInstanceUID"),
        accession_number=text(header, "AccessionNumber"),
        modality=text(header, "Modality"),
        acquired_at=_acquired_at(header),
        transfer_syntax_uid=text(header.file_meta, "TransferSyntaxUID"),
        pixel_spacing_um=_pixel_spacing_um(header),
        is_red_free="REDFREE" in "".join(filter(str.isalpha, described.upper())),
    )


def _eye(header: "Dataset") -> Eye | None:
    """Unknown if the two elements contradict each other."""
    stated = {(text(header, key) or "").upper() for key in ("ImageLaterality", "Laterality")}
    stated -= {"", "U"}
    if stated and stated <= {"L", "OS"}:
        return "L"
    return "R" if stated and stated <= {"R", "OD"} else None


def _acquired_at(header: "Dataset") -> str | None:
    if moment := text(header, "AcquisitionDateTime"):
        return moment
    for kind in ("Acquisition", "Content", "Study"):
        if date := text(header, f"{kind}Date"):
            return date + (text(header, f"{kind}Time") or text(header, "ContentTime") or "")
    return None


def _pixel_spacing_um(header: "Dataset") -> float | None:
    """Only for square pixels: lengths are measured in every direction."""
    spacing_mm = numbers(header, "PixelSpacing")
    if len(spacing_mm) != 2 or not 0 < spacing_mm[0] < math.inf:
        return None
    return round(500 * sum(spacing_mm), 6) if math.isclose(*spacing_mm, rel_tol=0.01) else None
