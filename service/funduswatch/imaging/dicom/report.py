"""The content of the measurement report (TID 1500).

Building its hundred items with highdicom takes as long as analysing a small photograph. So each
part that repeats is built once, and kept as raw elements, which pydicom writes as they are.
"""

import io
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import highdicom as hd
from pydicom import DataElement, Dataset
from pydicom.charset import default_encoding
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset
from pydicom.filewriter import write_dataset
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.measures.catalogue import CATALOGUE, NUMBER, OUR_SCHEME, VERSION_KEY

TITLE = Code("126000", "DCM", "Imaging Measurement Report")
RETINA = Code("5665001", "SCT", "Retina")
BLOOD_VESSEL = Code("59820001", "SCT", "Blood vessel")
SIDES = {"L": Code("7771000", "SCT", "Left"), "R": Code("24028007", "SCT", "Right")}

_FUNDUS_PHOTOGRAPHY = Code("20067007", "SCT", "Ocular fundus photography")
_QUALITY_FLAG = Code("QUALITY_FLAG", OUR_SCHEME, "Image quality flag")
_ITEMS = {key: (each.dicom, unit) for each in CATALOGUE for key, unit in each.keys.items()}
_ITEMS[VERSION_KEY] = ("MEASURES_VERSION", OUR_SCHEME, "Version of the measurements"), NUMBER
_NO_UID = "2.25.0"
_MEASURED_VALUE, _FLOATING_POINT_VALUE, _NUMERIC_VALUE = 0x0040_A300, 0x0040_A161, 0x0040_A30A


def encode_content(
    source: DicomMetadata,
    measurements: Mapping[str, float | None],
    flags: Sequence[tuple[str, str]],
    algorithm: tuple[str, str],
    device_uid: str,
    tracking_uid: str,
) -> bytes:
    """The root's Content Sequence, which is the last element of a report's file.

    `measurements` are by key, `flags` are pairs of code and words, and `algorithm` is a name and
    a version.
    """
    root = _decode(_outline(source.eye, algorithm, device_uid))
    group = root.ContentSequence[-1].ContentSequence[0]
    label, tracking, *context, image = group.ContentSequence
    tracking.UID = tracking_uid
    image.ReferencedSOPSequence[0].ReferencedSOPClassUID = source.sop_class_uid
    image.ReferencedSOPSequence[0].ReferencedSOPInstanceUID = source.sop_instance_uid
    numbers = [_number(key, x) for key in _ITEMS if (x := measurements.get(key)) is not None]
    evaluations = [_flag(code, words) for code, words in flags]
    group.ContentSequence = [label, tracking, *context, *numbers, *evaluations, image]
    return _encode(root)


@lru_cache(maxsize=16)
def _outline(eye: str | None, algorithm: tuple[str, str], device_uid: str) -> bytes:
    """The content without measurements, flags, or the UIDs of one photograph."""
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(_NO_UID, "Retinal vessels"),
        finding_type=BLOOD_VESSEL,
        finding_sites=[hd.sr.FindingSite(RETINA, laterality=SIDES.get(eye or ""))],
        algorithm_id=hd.sr.AlgorithmIdentification(*algorithm),
        source_images=[hd.sr.SourceImageForMeasurementGroup(_NO_UID, _NO_UID)],
    )
    device = hd.sr.ObserverContext(
        hd.sr.CodedConcept("121007", "DCM", "Device"),
        hd.sr.DeviceObserverIdentifyingAttributes(device_uid, name="funduswatch"),
    )
    (root,) = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=device),
        _FUNDUS_PHOTOGRAPHY,
        imaging_measurements=[group],
    )
    content = root["ContentSequence"]
    return _encode(Dataset({content.tag: content}))


def _number(key: str, value: float) -> Dataset:
    item, measured = _blank_number(key)
    elements = [DataElement(_NUMERIC_VALUE, "DS", format_number_as_ds(float(value)))]
    if isinstance(value, float):
        elements.append(DataElement(_FLOATING_POINT_VALUE, "FD", value))
    return _with(item, DataElement(_MEASURED_VALUE, "SQ", [_with(measured, *elements)]))


@cache
def _blank_number(key: str) -> tuple[Dataset, Dataset]:
    concept, unit = _ITEMS[key]
    (item,) = hd.sr.Measurement(Code(*concept), 0, Code(unit.ucum[0], "UCUM", unit.ucum[1]))
    raw = _decode(_encode(item))
    return raw, raw.MeasuredValueSequence[0]


@cache
def _flag(code: str, words: str) -> Dataset:
    # A code value has 16 characters at most.
    (item,) = hd.sr.QualitativeEvaluation(_QUALITY_FLAG, Code(code.upper()[:16], OUR_SCHEME, words))
    return _decode(_encode(item))


def _with(raw: Dataset, *elements: DataElement) -> Dataset:
    changed = Dataset(dict(raw.items()) | {element.tag: element for element in elements})
    changed.set_original_encoding(False, True, default_encoding)
    return changed


def _encode(dataset: Dataset) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = False, True
    write_dataset(buffer, dataset)
    return buffer.getvalue()


def _decode(data: bytes) -> Dataset:
    return read_dataset(io.BytesIO(data), is_implicit_VR=False, is_little_endian=True)
