"""Whose eye a photograph shows and when it was taken, and how staff correct that."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from funduswatch.core.errors import RefusedError
from funduswatch.imaging.dicom.metadata import EYES, Eye
from funduswatch.pipeline.dates import dicom_time, typed_time

IdentitySource = Literal["dicom", "exif", "path", "picture", "correction"]
Changes = dict[str, Any]
"""New values by the names of `Identity`'s fields, without their sources."""

SOURCE_OF = {
    "patient_id": "patient_id_source",
    "patient_issuer": "patient_id_source",
    "eye": "eye_source",
    "taken_at": "taken_at_source",
}
# DICOM allows 64.
_MAX_CHARACTERS = 128
_OF_PATIENT = ("patient_id", "patient_name", "patient_issuer", "accession_number")


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Identity:
    patient_id: str | None = None
    patient_id_source: IdentitySource | None = None
    eye: Eye | None = None
    eye_source: IdentitySource | None = None
    patient_issuer: str | None = None
    """Who gave out the id. Equal ids from different issuers are different patients."""
    taken_at: str | None = None
    taken_at_source: IdentitySource | None = None

    @property
    def corrections(self) -> Changes:
        """The values that staff have set."""
        return {
            key: getattr(self, key)
            for key, source in SOURCE_OF.items()
            if getattr(self, source) == "correction"
        }

    def corrected(self, changes: Changes) -> Self:
        """The same with values that staff have set, which nothing else overrides."""
        sources: Changes = dict.fromkeys(map(SOURCE_OF.__getitem__, changes), "correction")
        return replace(self, **changes | sources)

    def differences(self, other: "Identity") -> list[str]:
        """The names of the values that differ, whatever their sources."""
        return [key for key in SOURCE_OF if getattr(self, key) != getattr(other, key)]

    def with_picture(self, seen: Eye | None) -> Self:
        """The same, with the side that the picture shows if no other is stated."""
        if self.eye_source not in (None, "picture"):
            return self
        return replace(self, eye=seen, eye_source="picture" if seen else None)

    def contradicts(self, header: dict[str, Any]) -> bool:
        """Whether a correction has overruled a DICOM header, given as `result.json` holds it."""
        stated = header | {"taken_at": dicom_time(header["acquired_at"])}
        return any(
            stated.get(key) != value and (key == "patient_id" or stated.get(key) is not None)
            for key, value in self.corrections.items()
        )

    def without_other_patient(self, header: dict[str, Any]) -> dict[str, Any]:
        """The header, less all that names its patient if a correction says it is another's."""
        is_overruled = (
            self.corrections.get("patient_id", header["patient_id"]) != header["patient_id"]
        )
        gone = _OF_PATIENT if is_overruled and header["patient_id"] else ()
        return {key: None if key in gone else value for key, value in header.items()}


def parse_changes(
    patient: str | None = None,
    issuer: str | None = None,
    eye: str | None = None,
    taken_at: str | None = None,
) -> Changes:
    """Read what staff have typed. None leaves a value as it is, and an empty text makes it unknown.

    Raises RefusedError, with a message for them.
    """
    typed = dict(zip(SOURCE_OF, (patient, issuer, eye, taken_at), strict=True))
    changes: Changes = {
        key: text.strip() or None for key, text in typed.items() if text is not None
    }
    for key in ("patient_id", "patient_issuer"):
        if (text := changes.get(key)) and (len(text) > _MAX_CHARACTERS or not text.isprintable()):
            raise RefusedError(
                f"An id or issuer has at most {_MAX_CHARACTERS} characters, and no hidden ones."
            )
    if changes.get("eye"):
        if (side := EYES.get(changes["eye"].upper())) is None:
            raise RefusedError("Give the eye as L or R.")
        changes["eye"] = side
    if changes.get("taken_at"):
        if (time := typed_time(changes["taken_at"])) is None:
            raise RefusedError(
                "Give the date taken as 2026-03-31 or 2026-03-31T14:05, from 1950 up to today."
            )
        changes["taken_at"] = time
    return changes
