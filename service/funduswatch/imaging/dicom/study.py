"""What a derived object takes from its source's header, in which any of it may be malformed."""

from typing import Any

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA, TM, validate_value

from funduswatch.imaging.dicom.building import item
from funduswatch.imaging.dicom.elements import stored_bytes, text, values

# Text in the source's character set.
_REQUIRED_TEXT = (
    "PatientID",
    "PatientName",
    "AccessionNumber",
    "ReferringPhysicianName",
    "StudyID",
)
_OPTIONAL_TEXT = ("IssuerOfPatientID", "StudyDescription")
_REQUIRED_CODES = ("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime")
# The most that an element of these kinds can hold.
_MAX_TEXT_BYTES = 0xFFFE
REFERENCE_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")


def in_study_of(header: Dataset) -> Dataset:
    """A new data set with the source's patient and study.

    Names and ids go over byte for byte, with the source's character set or none, so an archive
    reads them just as it reads the source's. Our own text is ASCII, which every such set includes.
    """
    derived = item(**{key: usable(header, key) for key in (*_REQUIRED_CODES, "StudyInstanceUID")})
    declared = [str(name) for name in values(header, "SpecificCharacterSet")]
    if declared and all(name.isascii() and name.isprintable() for name in declared):
        derived.SpecificCharacterSet = declared
    for keyword in (*_REQUIRED_TEXT, *_OPTIONAL_TEXT):
        stored = stored_bytes(header, keyword)[:_MAX_TEXT_BYTES]
        if stored or keyword in _REQUIRED_TEXT:
            kind = dictionary_VR(keyword)
            derived.add(DataElement(keyword, kind, stored, validation_mode=config.IGNORE))
    return derived


def reference_to(header: Dataset, **more: Any) -> Dataset:
    """An item that refers to the source."""
    return item(
        ReferencedSOPClassUID=usable(header, "SOPClassUID"),
        ReferencedSOPInstanceUID=usable(header, "SOPInstanceUID"),
        **more,
    )


def usable(header: Dataset, keyword: str) -> str:
    """UIDs go over exactly, right or wrong. A malformed date or code is left empty."""
    value, kind = text(header, keyword) or "", dictionary_VR(keyword)
    if keyword == "PatientSex":
        return value.upper() if value.upper() in ("M", "F", "O") else ""
    if kind in ("DA", "TM", "CS"):
        # Older devices write 2015.02.13 and 15:48:25.
        value = value.replace(":", "") if kind == "TM" else "".join(filter(str.isalnum, value))
        try:
            validate_value(kind, value, config.RAISE)
            {"DA": DA, "TM": TM, "CS": str}[kind](value)
        except ValueError:
            return ""
    return value
