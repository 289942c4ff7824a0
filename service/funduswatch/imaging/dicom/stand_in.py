"""A minimal, valid stand-in for a source header, for highdicom to derive objects from.

Real headers break rules that highdicom enforces, and it cannot derive a Segmentation from
Ophthalmic Photography at all. So it gets a VL Photographic header with the same identity.
"""

from pydicom import DataElement, Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA, TM, validate_value

from funduswatch.imaging.dicom.elements import stored_bytes, text, values

# Text in the source's character set. highdicom never sees it: `copy_identity` adds it afterwards.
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


def stand_in(header: Dataset) -> Dataset:
    """A VL Photographic header with the source's identity and size."""
    source = Dataset()
    source.file_meta = FileMetaDataset()
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    for keyword in _REQUIRED_TEXT:
        setattr(source, keyword, "")
    for keyword in (*_REQUIRED_CODES, *REFERENCE_UIDS):
        setattr(source, keyword, _usable(header, keyword))
    if lossy := _usable(header, "LossyImageCompression"):
        source.LossyImageCompression = lossy
    source.SOPClassUID = uid.VLPhotographicImageStorage
    source.Modality = "XC"
    source.Rows, source.Columns = header.Rows, header.Columns
    return source


def copy_identity(header: Dataset, derived: Dataset) -> None:
    """Give `derived` the source's names and ids byte for byte, and its character set or none.

    An archive then reads them just as it reads the source's. Our own text is ASCII, which every
    DICOM character set includes.
    """
    derived.pop("SpecificCharacterSet", None)
    declared = [str(name) for name in values(header, "SpecificCharacterSet")]
    if declared and all(name.isascii() and name.isprintable() for name in declared):
        derived.SpecificCharacterSet = declared
    for keyword in (*_REQUIRED_TEXT, *_OPTIONAL_TEXT):
        stored = stored_bytes(header, keyword)[:_MAX_TEXT_BYTES]
        if stored or keyword in _REQUIRED_TEXT:
            kind = dictionary_VR(keyword)
            derived.add(DataElement(keyword, kind, stored, validation_mode=config.IGNORE))


def _usable(header: Dataset, keyword: str) -> str:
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
