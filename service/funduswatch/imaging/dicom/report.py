"""The content of the measurement report (TID 1500).

Encoding its hundred items takes as long as analysing a small photograph. So each part that repeats
is built once, and kept as raw elements, which pydicom writes as they are.
"""

import io
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.charset import default_encoding
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset
from pydicom.filewriter import write_dataset
from pydicom.valuerep import format_number_as_ds

from funduswatch.imaging.dicom.building import (
    BLOOD_VESSEL,
    RETINA,
    SIDES,
    Code,
    code_sequence,
    item,
)
from funduswatch.measures.catalogue import CATALOGUE, NUMBER, OUR_SCHEME, VERSION_KEY

_CONTAINS, _CONTEXT, _MODIFIES = "CONTAINS", "HAS OBS CONTEXT", "HAS CONCEPT MOD"
_ENGLISH = ("en-US", "RFC5646", "English (United States)")
_FUNDUS_PHOTOGRAPHY = ("20067007", "SCT", "Ocular fundus photography")
_QUALITY_FLAG = ("QUALITY_FLAG", OUR_SCHEME, "Image quality flag")
_ITEMS = {key: (each.dicom, unit) for each in CATALOGUE for key, unit in each.keys.items()}
_ITEMS[VERSION_KEY] = ("MEASURES_VERSION", OUR_SCHEME, "Version of the measurements"), NUMBER
_MEASURED_VALUE, _FLOATING_POINT_VALUE, _NUMERIC_VALUE = 0x0040_A300, 0x0040_A161, 0x0040_A30A


def root_elements() -> dict[str, Any]:
    """The root container, without its content."""
    return {
        "ValueType": "CONTAINER",
        "ConceptNameCodeSequence": code_sequence(("126000", "DCM", "Imaging Measurement Report")),
        "ContinuityOfContent": "CONTINUOUS",
        "ContentTemplateSequence": _template("1500"),
    }


def encode_content(
    source: Dataset,
    eye: str | None,
    measurements: Mapping[str, float | None],
    flags: Sequence[tuple[str, str]],
    algorithm: tuple[str, str],
    device_uid: str,
    tracking_uid: str,
) -> bytes:
    """The root's Content Sequence, which is the last element of a report's file.

    `source` refers to the photograph, `measurements` are by key, `flags` are pairs of code and
    words, and `algorithm` is a name and a version.
    """
    label = ("112039", "DCM", "Tracking Identifier")
    tracking = ("112040", "DCM", "Tracking Unique Identifier")
    image = ("121112", "DCM", "Source of Measurement")
    findings = [
        _text(_CONTEXT, label, "Retinal vessels"),
        _content(_CONTEXT, "UIDREF", tracking, UID=tracking_uid),
        _coded(_CONTAINS, ("121071", "DCM", "Finding"), BLOOD_VESSEL),
        _site(eye),
        _text(_MODIFIES, ("111001", "DCM", "Algorithm Name"), algorithm[0]),
        _text(_MODIFIES, ("111003", "DCM", "Algorithm Version"), algorithm[1]),
        *(_number(key, x) for key in _ITEMS if (x := measurements.get(key)) is not None),
        # A code value has 16 characters at most.
        *(
            _coded(_CONTAINS, _QUALITY_FLAG, (f.upper()[:16], OUR_SCHEME, text))
            for f, text in flags
        ),
        _content(_CONTAINS, "IMAGE", image, ReferencedSOPSequence=[source]),
    ]
    group = _container(("125007", "DCM", "Measurement Group"), findings)
    group.ContentTemplateSequence = _template("1501")
    content = [
        _coded(_MODIFIES, ("121049", "DCM", "Language of Content Item and Descendants"), _ENGLISH),
        _coded(_CONTEXT, ("121005", "DCM", "Observer Type"), ("121007", "DCM", "Device")),
        _content(_CONTEXT, "UIDREF", ("121012", "DCM", "Device Observer UID"), UID=device_uid),
        _text(_CONTEXT, ("121013", "DCM", "Device Observer Name"), "funduswatch"),
        _coded(_MODIFIES, ("121058", "DCM", "Procedure reported"), _FUNDUS_PHOTOGRAPHY),
        _container(("126010", "DCM", "Imaging Measurements"), [group]),
    ]
    return _encode(item(ContentSequence=content))


def _template(number: str) -> list[Dataset]:
    return [item(MappingResource="DCMR", TemplateIdentifier=number)]


def _content(relationship: str, kind: str, name: Code, **more: Any) -> Dataset:
    named = code_sequence(name)
    return item(
        RelationshipType=relationship, ValueType=kind, ConceptNameCodeSequence=named, **more
    )


def _container(name: Code, content: list[Dataset]) -> Dataset:
    return _content(
        _CONTAINS, "CONTAINER", name, ContinuityOfContent="CONTINUOUS", ContentSequence=content
    )


@lru_cache(maxsize=32)
def _text(relationship: str, name: Code, text: str) -> Dataset:
    return _raw(_content(relationship, "TEXT", name, TextValue=text))


@cache
def _coded(relationship: str, name: Code, value: Code) -> Dataset:
    return _raw(_content(relationship, "CODE", name, ConceptCodeSequence=code_sequence(value)))


@cache
def _site(eye: str | None) -> Dataset:
    name = ("363698007", "SCT", "Finding Site")
    site = _content(_MODIFIES, "CODE", name, ConceptCodeSequence=code_sequence(RETINA))
    if eye:
        site.ContentSequence = [_coded(_MODIFIES, ("272741003", "SCT", "Laterality"), SIDES[eye])]
    return _raw(site)


def _number(key: str, value: float) -> Dataset:
    concept, unit = _ITEMS[key]
    elements = [DataElement(_NUMERIC_VALUE, "DS", format_number_as_ds(float(value)))]
    if isinstance(value, float):
        elements.append(DataElement(_FLOATING_POINT_VALUE, "FD", value))
    measured = _with(_in_unit(*unit.ucum), *elements)
    return _with(_number_named(concept), DataElement(_MEASURED_VALUE, "SQ", [measured]))


@cache
def _number_named(name: Code) -> Dataset:
    return _raw(_content(_CONTAINS, "NUM", name))


@cache
def _in_unit(code: str, meaning: str) -> Dataset:
    return _raw(item(MeasurementUnitsCodeSequence=code_sequence((code, "UCUM", meaning))))


def _with(raw: Dataset, *elements: DataElement) -> Dataset:
    changed = Dataset(dict(raw.items()) | {element.tag: element for element in elements})
    changed.set_original_encoding(False, True, default_encoding)
    return changed


def _encode(dataset: Dataset) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = False, True
    write_dataset(buffer, dataset)
    return buffer.getvalue()


def _raw(dataset: Dataset) -> Dataset:
    return read_dataset(io.BytesIO(_encode(dataset)), is_implicit_VR=False, is_little_endian=True)
