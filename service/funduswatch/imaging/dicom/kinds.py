"""Tell from the header alone that a DICOM object is not meant for us.

The SOP class cannot say that it is: fundus cameras write Ophthalmic Photography, VL Photographic
and Secondary Capture, and other devices write those too. What passes here is judged by its picture.
"""

import re

from pydicom import Dataset, uid

from funduswatch.errors import ImageRefusedError
from funduswatch.imaging.dicom.facts import facts_of, numbers, text, values
from funduswatch.reasons import Reason

OUR_MANUFACTURER = "funduswatch"

_PHOTOGRAPHS = {
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
}
# Radiology, tomography and reports: never a photograph, whatever class they were saved in.
_OTHER_MODALITIES = re.compile(
    r"CT|MR|US|CR|DX|MG|NM|PT|XA|RF|SM|ES|ECG|DOC|SR|SEG|OCT|OPT\w*|OPV|OPM|OAM|IOL|KER"
)
_OTHER_LIGHT = {
    "an angiogram": r"F?FA|ICGA?|ANGIO\w*|FLUORESCEIN|INDOCYANINE",
    "autofluorescence": r"[FB]?AF|AUTO ?FLUO\w*",
    "infrared": r"N?IR|INFRA ?RED",
}
_OTHER_VIEWS = {
    "the outer eye": r"SCLERA|CORNEA|IRIS|EYELID|CONJUNCTIVA|ANTERIOR|EXTERNAL|KERATOSCOPE",
    "ultra-widefield": r"UWF|OPTOMAP|OPTOS|ULTRA ?WIDE\w*|MONTAGE",
}
_ULTRA_WIDE_DEGREES = 100
_INFRARED_NM = 750


def check_kind(header: Dataset) -> None:
    """Raise a refusal that names the kind of object, unless it may be a fundus photograph."""
    sop_class = uid.UID(
        text(header, "SOPClassUID") or text(header.file_meta, "MediaStorageSOPClassUID") or ""
    )
    if sop_class.type == "SOP Class" and sop_class not in _PHOTOGRAPHS:
        if sop_class == uid.MediaStorageDirectoryStorage:
            raise ImageRefusedError(Reason.OTHER_DICOM, "a DICOMDIR, the index of an export")
        reason = Reason.OTHER_EYE_IMAGING if "Wide Field" in sop_class.name else Reason.OTHER_DICOM
        raise ImageRefusedError(reason, sop_class.name.removesuffix(" Storage"))
    if modality := _OTHER_MODALITIES.fullmatch(text(header, "Modality") or ""):
        raise ImageRefusedError(Reason.OTHER_DICOM, f"modality {modality[0]}")
    if text(header, "Manufacturer") == OUR_MANUFACTURER:
        raise ImageRefusedError(Reason.OTHER_DICOM, "one of our own overlays")
    if kind := _other_eye_imaging(header):
        raise ImageRefusedError(Reason.OTHER_EYE_IMAGING, kind)


def _other_eye_imaging(header: Dataset) -> str | None:
    image_type = " ".join(map(str, values(header, "ImageType")[2:]))
    device = _meanings(header, "AcquisitionDeviceTypeCodeSequence")
    view = [image_type, device, _meanings(header, "AnatomicRegionSequence")]
    if kind := _find(_OTHER_VIEWS, *view, text(header, "Manufacturer")):
        return kind
    if max(numbers(header, "HorizontalFieldOfView"), default=0) >= _ULTRA_WIDE_DEGREES:
        return "ultra-widefield"
    if kind := _find(_OTHER_LIGHT, image_type):
        return kind
    # One series can hold several kinds, so what follows counts only against a grey picture.
    is_grey = (text(header, "PhotometricInterpretation") or "").startswith("MONOCHROME")
    if not is_grey or facts_of(header).is_red_free:
        return None
    if values(header, "ContrastBolusAgentSequence") or text(header, "ContrastBolusAgent"):
        return "an angiogram"
    if max(numbers(header, "IlluminationWaveLength"), default=0) >= _INFRARED_NM:
        return "infrared"
    light = _meanings(header, "LightPathFilterTypeStackCodeSequence")
    described = [text(header, key) for key in ("SeriesDescription", "ImageComments")]
    return _find(_OTHER_LIGHT, light, *described) or _find(
        {"a scanning laser image": "SCANNING LASER"}, device
    )


def _meanings(header: Dataset, keyword: str) -> str:
    """By meaning, since devices use several generations of codes for one concept."""
    items = [item for item in values(header, keyword) if isinstance(item, Dataset)]
    return " ".join(text(item, "CodeMeaning") or "" for item in items)


def _find(kinds: dict[str, str], *texts: str | None) -> str | None:
    words = re.sub(r"[\W_]+", " ", " ".join(filter(None, texts))).upper()
    return next(
        (kind for kind, terms in kinds.items() if re.search(rf"\b({terms})\b", words)), None
    )
