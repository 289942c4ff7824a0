"""The content of the measurement report (TID 1500), encoded as explicit VR little endian.

As pydicom's data sets, its hundred items take as long to build and write as a small photograph
takes to analyse. A test holds these bytes to those that highdicom makes of the same content.
"""

import struct
from collections.abc import Mapping, Sequence
from functools import cache

from pydicom.datadict import dictionary_VR
from pydicom.sr.coding import Code
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.measures.catalogue import CATALOGUE, NUMBER, OUR_SCHEME, VERSION_KEY

TITLE = Code("126000", "DCM", "Imaging Measurement Report")
RETINA = Code("5665001", "SCT", "Retina")
BLOOD_VESSEL = Code("59820001", "SCT", "Blood vessel")
SIDES = {"L": Code("7771000", "SCT", "Left"), "R": Code("24028007", "SCT", "Right")}

_LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
_ENGLISH = Code("en-US", "RFC5646", "English (United States)")
_OBSERVER_TYPE, _DEVICE = Code("121005", "DCM", "Observer Type"), Code("121007", "DCM", "Device")
_DEVICE_UID = Code("121012", "DCM", "Device Observer UID")
_DEVICE_NAME = Code("121013", "DCM", "Device Observer Name")
_PROCEDURE = Code("121058", "DCM", "Procedure reported")
_FUNDUS_PHOTOGRAPHY = Code("20067007", "SCT", "Ocular fundus photography")
_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
_GROUP = Code("125007", "DCM", "Measurement Group")
_TRACKING_ID = Code("112039", "DCM", "Tracking Identifier")
_TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
_FINDING, _SITE = Code("121071", "DCM", "Finding"), Code("363698007", "SCT", "Finding Site")
_LATERALITY = Code("272741003", "SCT", "Laterality")
_ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
_ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
_SOURCE = Code("121112", "DCM", "Source of Measurement")
_QUALITY_FLAG = Code("QUALITY_FLAG", OUR_SCHEME, "Image quality flag")
_ITEMS = {key: (each.dicom, unit) for each in CATALOGUE for key, unit in each.keys.items()}
_ITEMS[VERSION_KEY] = ("MEASURES_VERSION", OUR_SCHEME, "Version of the measurements"), NUMBER
_CONTAINS, _MODIFIER, _CONTEXT = "CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"

_Value = str | float | list[bytes]
"""Text, a binary number, or the encoded items of a sequence."""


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
    side = SIDES.get(source.eye or "")
    image = _item(
        ReferencedSOPClassUID=str(source.sop_class_uid),
        ReferencedSOPInstanceUID=str(source.sop_instance_uid),
    )
    findings = [
        _content(_CONTEXT, "TEXT", _TRACKING_ID, TextValue="Retinal vessels"),
        _content(_CONTEXT, "UIDREF", _TRACKING_UID, UID=tracking_uid),
        _coded(_CONTAINS, _FINDING, BLOOD_VESSEL),
        _coded(_MODIFIER, _SITE, RETINA, _coded(_MODIFIER, _LATERALITY, side) if side else None),
        _content(_MODIFIER, "TEXT", _ALGORITHM_NAME, TextValue=algorithm[0]),
        _content(_MODIFIER, "TEXT", _ALGORITHM_VERSION, TextValue=algorithm[1]),
        *(
            _number(Code(*concept), value, Code(unit.ucum[0], "UCUM", unit.ucum[1]))
            for key, (concept, unit) in _ITEMS.items()
            if (value := measurements.get(key)) is not None
        ),
        *(
            # A code value has 16 characters at most.
            _coded(_CONTAINS, _QUALITY_FLAG, Code(code.upper()[:16], OUR_SCHEME, words))
            for code, words in flags
        ),
        _content(_CONTAINS, "IMAGE", _SOURCE, ReferencedSOPSequence=[image]),
    ]
    template = _item(MappingResource="DCMR", TemplateIdentifier="1501")
    group = _container(_GROUP, findings, ContentTemplateSequence=[template])
    content = [
        _coded(_MODIFIER, _LANGUAGE, _ENGLISH),
        _coded(_CONTEXT, _OBSERVER_TYPE, _DEVICE),
        _content(_CONTEXT, "UIDREF", _DEVICE_UID, UID=device_uid),
        _content(_CONTEXT, "TEXT", _DEVICE_NAME, TextValue="funduswatch"),
        _coded(_MODIFIER, _PROCEDURE, _FUNDUS_PHOTOGRAPHY),
        _container(_MEASUREMENTS, [group]),
    ]
    return _elements(ContentSequence=content)


def _container(name: Code, children: list[bytes], **more: _Value) -> bytes:
    more |= {"ContinuityOfContent": "CONTINUOUS", "ContentSequence": children}
    return _content(_CONTAINS, "CONTAINER", name, **more)


def _coded(relationship: str, name: Code, value: Code, child: bytes | None = None) -> bytes:
    children = {"ContentSequence": [child]} if child else {}
    return _content(relationship, "CODE", name, ConceptCodeSequence=[_code(value)], **children)


def _number(name: Code, value: float, unit: Code) -> bytes:
    measured = _item(
        MeasurementUnitsCodeSequence=[_code(unit)],
        NumericValue=format_number_as_ds(float(value)),
        **({"FloatingPointValue": value} if isinstance(value, float) else {}),
    )
    return _content(_CONTAINS, "NUM", name, MeasuredValueSequence=[measured])


def _content(relationship: str, kind: str, name: Code, /, **values: _Value) -> bytes:
    values |= {"ValueType": kind, "ConceptNameCodeSequence": [_code(name)]}
    return _item(RelationshipType=relationship, **values)


def _code(code: Code) -> bytes:
    return _item(
        **{"CodeValue" if len(code.value) <= 16 else "LongCodeValue": code.value},
        CodingSchemeDesignator=code.scheme_designator,
        CodeMeaning=code.meaning,
    )


def _item(**values: _Value) -> bytes:
    body = _elements(**values)
    return struct.pack("<HHI", 0xFFFE, 0xE000, len(body)) + body


def _elements(**values: _Value) -> bytes:
    return b"".join(_element(key, values[key]) for key in sorted(values, key=_definition))


def _element(keyword: str, value: _Value) -> bytes:
    group, number, kind = _definition(keyword)
    if isinstance(value, str):
        body = value.encode("latin-1", "replace")
        body += (b"\0" if kind == b"UI" else b" ") * (len(body) % 2)
    else:
        body = b"".join(value) if isinstance(value, list) else struct.pack("<d", value)
    layout = "<HH2sxxI" if kind in (b"SQ", b"UT", b"UC") else "<HH2sH"
    return struct.pack(layout, group, number, kind, len(body)) + body


@cache
def _definition(keyword: str) -> tuple[int, int, bytes]:
    """An element's group, its number in the group, and its VR."""
    tag = Tag(keyword)
    return tag.group, tag.element, dictionary_VR(tag).encode()
