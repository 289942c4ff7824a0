"""What a DICOM header says of the light that a picture was taken in: red-free, or another kind.

Elements that describe the one picture come first. Free text may describe a whole series, which
can hold several kinds.
"""

import re
from typing import TYPE_CHECKING

from funduswatch.imaging.dicom.elements import coded, find_kind, image_type, numbers, text

if TYPE_CHECKING:
    from pydicom import Dataset

ANGIOGRAM = "an angiogram"
OTHER_LIGHT = {
    ANGIOGRAM: r"F?FA|ICGA?|ANGIO\w*|FLUORESCEIN\w?|INDOCYANINE?",
    "autofluorescence": r"[FB]?AF|AUTO ?FLUO\w*",
    "infrared": r"N?IR|INFRA ?RED",
}

_INFRARED_NM = 750
# From CID 4204, each with its retired form.
_FILTER_CODES = {
    "green": ("445465004", "A-010E2"),
    "blue": ("445084008", "A-010DA"),
    "infrared": ("445169002", "A-010DC"),
}
_NO_AGENT = re.compile(r"|0|NO|NONE|N/?A|NATIVE?|UNKNOWN|-+", re.IGNORECASE)


def declares_dye(header: "Dataset") -> bool:
    """Whether a contrast agent was given."""
    agents = [meaning or value for value, meaning in coded(header, "ContrastBolusAgentSequence")]
    agents.append(text(header, "ContrastBolusAgent") or "")
    return not all(map(_NO_AGENT.fullmatch, agents))


def is_red_free(header: "Dataset") -> bool:
    """Whether the header marks this very picture as red-free."""
    if declares_dye(header):
        return False
    if _says_red_free(text(header, "ImageType")):
        return True
    lamp, lens = _filters(header, "Light"), _filters(header, "Image")
    if "green" in lamp:
        return True
    # Green before the sensor is also an angiogram's barrier filter.
    is_suggested = ("green" in lens and not lamp) or _says_red_free(*_descriptions(header))
    return is_suggested and not _other_light(header)


def other_light_if_grey(header: "Dataset") -> str | None:
    """The kind, other than red-free, that a grey picture with this header is or may be."""
    if declares_dye(header):
        return ANGIOGRAM
    if is_red_free(header):
        return None
    kind = _other_light(header)
    if kind and _says_red_free(*_descriptions(header)):
        return f"red-free or {kind}: its series holds both, and nothing says which this is"
    device = [meaning for _, meaning in coded(header, "AcquisitionDeviceTypeCodeSequence")]
    return kind or find_kind({"a scanning laser image": "SCANNING LASER"}, *device)


def _other_light(header: "Dataset") -> str | None:
    if max(numbers(header, "IlluminationWaveLength"), default=0) >= _INFRARED_NM:
        return "infrared"
    lamp, lens = _filters(header, "Light"), _filters(header, "Image")
    if "blue" in lamp and any("green" in name for name in lens):
        return "an angiogram or autofluorescence"
    return find_kind(OTHER_LIGHT, image_type(header), *lamp, *lens, *_descriptions(header))


def _filters(header: "Dataset", path: str) -> list[str]:
    """The filters in the `Light` or `Image` path: "green", "yellow-green" and so on."""
    return [
        next(
            (name for name, codes in _FILTER_CODES.items() if value in codes),
            re.sub(r"( optical)? filter$", "", meaning.lower()),
        )
        for value, meaning in coded(header, f"{path}PathFilterTypeStackCodeSequence")
        if value != "111609"  # No filter.
    ]


def _descriptions(header: "Dataset") -> list[str | None]:
    return [text(header, key) for key in ("SeriesDescription", "ProtocolName", "ImageComments")]


def _says_red_free(*texts: str | None) -> bool:
    return bool(find_kind({"red-free": "RED ?FREE"}, *texts))
