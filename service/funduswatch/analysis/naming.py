"""All that depends on a file's name. The worker sees none, so equal bytes are computed once."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal, Self

from funduswatch.analysis.facts import Refusal
from funduswatch.analysis.laterality import eye_from_path
from funduswatch.imaging.dicom.facts import DicomFacts, Eye
from funduswatch.reasons import Reason

if TYPE_CHECKING:
    from funduswatch.settings import Settings

Source = Literal["dicom", "path"]

_IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|png|p[pgn]m|tiff?|bmp|dcm|dicom|jp2|j2k|gif|webp)$", re.IGNORECASE
)


def may_be_picture(path: str) -> bool:
    """Judged by the name alone. A DICOM file's often has no ending, or ends in digits."""
    return bool(_IMAGE_SUFFIX.search(path)) or not PurePosixPath(path).suffix[1:].isalpha()


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Identity:
    patient_id: str | None = None
    patient_id_source: Source | None = None
    eye: Eye | None = None
    eye_source: Source | None = None


@dataclass(frozen=True)
class PathRules:
    """A site's patterns. Paths are relative to the incoming folder, with forward slashes."""

    eye_patterns: tuple[str, ...] | None = None
    """None for the built-in rules."""
    patient_id_patterns: tuple[str, ...] = ()
    skip_patterns: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: "Settings") -> Self:
        return cls(settings.eye_patterns, settings.patient_id_patterns, settings.skip_patterns)

    def skip(self, source_path: str) -> Refusal | None:
        """The refusal for a file that the site's patterns leave out."""
        forms = source_path.casefold(), PurePosixPath(source_path).name.casefold()
        for number, pattern in enumerate(self.skip_patterns, start=1):
            if any(fnmatchcase(form, pattern.casefold()) for form in forms):
                return Refusal(Reason.SKIPPED_BY_NAME, f"pattern {number}")
        return None

    def explain(self, source_path: str, refusal: Refusal) -> Refusal:
        """Unknown content is none of our business, unless it was meant to be a picture."""
        if refusal.reason is Reason.OTHER_FILE and _IMAGE_SUFFIX.search(source_path):
            return Refusal(Reason.NOT_AN_IMAGE)
        return refusal

    def identify(self, source_path: str, dicom: DicomFacts | None) -> Identity:
        """The header wins over the path. What the patterns disagree on stays unknown."""
        dicom = dicom or DicomFacts()
        patient_id = dicom.patient_id or self._patient_id(source_path)
        eye = dicom.eye or (None if dicom.is_eye_ambiguous else self._eye(source_path))
        return Identity(
            patient_id,
            "dicom" if dicom.patient_id else "path" if patient_id else None,
            eye,
            "dicom" if dicom.eye else "path" if eye else None,
        )

    def _patient_id(self, path: str) -> str | None:
        matches = (re.search(pattern, path) for pattern in self.patient_id_patterns)
        found = {match["id"] for match in matches if match and match["id"]}
        return found.pop() if len(found) == 1 else None

    def _eye(self, path: str) -> Eye | None:
        if self.eye_patterns is None:
            return eye_from_path(path)
        sides = {
            side
            for pattern in self.eye_patterns
            for match in re.finditer(pattern, path)
            for side in ("left", "right")
            if match.groupdict().get(side) is not None
        }
        return "L" if sides == {"left"} else "R" if sides == {"right"} else None
