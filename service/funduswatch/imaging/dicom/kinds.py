"""Tell from its header that a DICOM object is not meant for us.

The SOP class cannot say that it is: fundus cameras write Ophthalmic Photography, VL Photographic
and Secondary Capture, and other devices write those too. What passes here is judged by its picture.
"""

import re

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom import light
from funduswatch.imaging.dicom.elements import coded, find_kind, image_type, numbers, text
from funduswatch.retina.colour import looks_grey, looks_reddish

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
_OTHER_VIEWS = {
    "the outer eye": r"SCLERA|CORNEA|IRIS|EYELID|CONJUNCTIVA|ANTERIOR|EXTERNAL|KERATOSCOPE",
    "ultra-widefield": r"UWF|OPTOMAP|OPTOS|ULTRA ?WIDE\w*",
}
_ULTRA_WIDE_DEGREES = 100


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
    if find_kind({"montage": "MONTAGE"}, image_type(header)):
        raise ImageRefusedError(Reason.SEVERAL_PHOTOGRAPHS, "its header calls it a montage")


def check_light(header: Dataset, rgb: NDArray[np.uint8]) -> None:
    """Refuse a grey picture that is stored as colour, as `check_kind` does one stored as grey.

    `rgb` is (H, W, 3). A colour photograph passes even if it shares its header with angiograms.
    """
    kind = light.other_light_if_grey(header)
    # Angiograms are often exported with a green or blue tint.
    if kind and (looks_grey(rgb) or (kind == light.ANGIOGRAM and not looks_reddish(rgb))):
        raise ImageRefusedError(Reason.OTHER_EYE_IMAGING, kind)


def _other_eye_imaging(header: Dataset) -> str | None:
    # By meaning, since devices use several generations of codes for one concept.
    codes = coded(header, "AcquisitionDeviceTypeCodeSequence")
    codes += coded(header, "AnatomicRegionSequence")
    if kind := find_kind(_OTHER_VIEWS, image_type(header), *(meaning for _, meaning in codes)):
        return kind
    # This one maker builds nothing else. Any other word of a maker's name says nothing.
    is_optos = find_kind({"Optos": "OPTOS"}, text(header, "Manufacturer"))
    if is_optos or max(numbers(header, "HorizontalFieldOfView"), default=0) >= _ULTRA_WIDE_DEGREES:
        return "ultra-widefield"
    if kind := find_kind(light.OTHER_LIGHT, image_type(header)):
        return kind
    is_grey = (text(header, "PhotometricInterpretation") or "").startswith("MONOCHROME")
    return light.other_light_if_grey(header) if is_grey else None
