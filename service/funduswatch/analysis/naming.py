"""All that depends on a file's name. The worker sees none, so equal bytes are computed once."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal, Self

from funduswatch.analysis.facts import Refusal
from funduswatch.imaging.dicom.facts import DicomFacts, Eye
from funduswatch.reasons import Reason

if TYPE_CHECKING:
    from funduswatch.settings import Settings

Source = Literal["dicom", "path"]

_IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|png|p[pgn]m|tiff?|bmp|dcm|dicom|jp2|j2k|gif|webp)$", re.IGNORECASE
)
_GAP = r"[-_ .,()]"
_IN_NAME = r"(?=[^/]*$)"
_TOKEN_END = rf"(?={_GAP}|$){_IN_NAME}"
_LATIN = r"(?:(?P<right>OD)|(?P<left>OS))"
_LETTER = r"(?:(?P<right>R)|(?P<left>L))"
DEFAULT_EYE_PATTERNS = (
    rf"(?i)(?:^|/|{_GAP})(?:(?P<right>right)|(?P<left>left)){_TOKEN_END}",
    # Os and van Os are surnames, and a name comes first or follows its prefix.
    rf"(?<!(?i:van))(?<!(?i:von)){_GAP}{_LATIN}{_TOKEN_END}",
    rf"(?:^|/){_LATIN}(?:{_GAP}\d|\.\w+$|$){_IN_NAME}",
    # A lone letter can be an initial, unless it stands among numbers or follows an id and a date.
    rf"\d[-_ ]{_LETTER}(?:[-_ ]\d|\.\w+$|$){_IN_NAME}",
    rf"\d_(?:19|20)\d{{6}}(?:_?\d{{6}})?_{_LETTER}_{_IN_NAME}",
    r"(?:^|/)(?:(?P<right>OD|(?i:right))|(?P<left>OS|(?i:left)))/[^/]*$",
)


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Identity:
    patient_id: str | None = None
    patient_id_source: Source | None = None
    eye: Eye | None = None
    eye_source: Source | None = None


@dataclass(frozen=True)
class PathRules:
    """A site's patterns. Paths are relative to the incoming folder, with forward slashes."""

    eye_patterns: tuple[str, ...] = DEFAULT_EYE_PATTERNS
    patient_id_patterns: tuple[str, ...] = ()
    skip_patterns: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: "Settings") -> Self:
        eyes = DEFAULT_EYE_PATTERNS if settings.eye_patterns is None else settings.eye_patterns
        return cls(eyes, settings.patient_id_patterns, settings.skip_patterns)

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
        eye = dicom.eye or self._eye(source_path)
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
        sides = {
            side
            for pattern in self.eye_patterns
            for match in re.finditer(pattern, path)
            for side in ("left", "right")
            if match.groupdict().get(side) is not None
        }
        return "L" if sides == {"left"} else "R" if sides == {"right"} else None
