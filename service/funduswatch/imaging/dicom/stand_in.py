"""A minimal, valid stand-in for a source header, for highdicom to derive objects from.

Real headers break rules that highdicom enforces, and it cannot derive a Segmentation from
Ophthalmic Photography at all. So it gets a VL Photographic header with the same identity.
"""

from pydicom import Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA, TM, validate_value

from funduswatch.imaging.dicom.facts import text

# Required to be present, if empty.
_IDENTITY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "ReferringPhysicianName",
    "StudyID",
    "StudyDate",
    "StudyTime",
)
_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription", "LossyImageCompression")
REFERENCE_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
UTF_8 = "ISO_IR 192"


def stand_in(header: Dataset) -> Dataset:
    source = Dataset()
    source.file_meta = FileMetaDataset()
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    source.SpecificCharacterSet = UTF_8
    for keyword in (*_IDENTITY, *REFERENCE_UIDS):
        setattr(source, keyword, _usable(header, keyword))
    for keyword in _IF_PRESENT:
        if value := _usable(header, keyword):
            setattr(source, keyword, value)
    source.SOPClassUID = uid.VLPhotographicImageStorage
    source.Modality = "XC"
    source.Rows, source.Columns = header.Rows, header.Columns
    return source


def _usable(header: Dataset, keyword: str) -> str:
    """Names and ids go over exactly, right or wrong. A malformed date or code is left empty."""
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
