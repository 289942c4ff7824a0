"""A result as DICOM objects that join the source's study: mask, overlay and report."""

import hashlib
import io
import logging
import re
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import cv2
import highdicom as hd
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from funduswatch.imaging.dicom import report
from funduswatch.imaging.dicom.elements import text, values
from funduswatch.imaging.dicom.kinds import OUR_MANUFACTURER
from funduswatch.imaging.dicom.metadata import DicomMetadata, metadata_of, pixel_spacing_mm
from funduswatch.imaging.dicom.stand_in import REFERENCE_UIDS, copy_identity, stand_in
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.overlay import ARTERY_COLOUR, LANDMARK_COLOUR, VEIN_COLOUR, VESSEL_COLOUR
from funduswatch.measures.catalogue import OUR_SCHEME

# Its messages quote patients' names.
logging.getLogger("highdicom").propagate = False

_UID_NAMESPACE = uuid.UUID("5b0f0c52-3c0e-4a56-9f1d-6f3a0e7c2d41")
# Wider than the standard, which real devices break with letters and with length.
_UID = re.compile(r"[0-9A-Za-z._-]{1,128}")
_TISSUE = Code("85756007", "SCT", "Tissue")
_ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
_OPTIC_DISC = Code("81016008", "SCT", "Optic nerve head")
_ARTERY = Code("51114001", "SCT", "Artery")
_VEIN = Code("29092000", "SCT", "Vein")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_SOURCE_IMAGE = Code("121322", "DCM", "Source image for image processing operation")
# Well above a camera's own, so that archives list our series last.
_FIRST_SERIES_NUMBER = 9001


@dataclass(frozen=True)
class Derivation:
    """What made a result."""

    software_version: str
    model_name: str
    model_version: str
    fingerprint: str
    """Equal for equal bytes, model, settings and software. The UIDs follow from it."""

    def uid(self, role: str) -> str:
        """The UID of one of the result's series or instances, which `role` names."""
        return _uid(f"{self.fingerprint} {role}")


class SegmentKind(NamedTuple):
    """What a segment of the Segmentation shows."""

    label: str
    category: Code
    code: Code
    colour: tuple[int, int, int]
    role: str
    """Names its tracking UID."""


VESSELS = SegmentKind("Retinal vessels", _TISSUE, report.BLOOD_VESSEL, VESSEL_COLOUR, "tracking")
DISC = SegmentKind(
    "Optic disc", _ANATOMICAL_STRUCTURE, _OPTIC_DISC, LANDMARK_COLOUR, "disc tracking"
)
ARTERIES = SegmentKind("Retinal arteries", _TISSUE, _ARTERY, ARTERY_COLOUR, "artery tracking")
VEINS = SegmentKind("Retinal veins", _TISSUE, _VEIN, VEIN_COLOUR, "vein tracking")


@dataclass(frozen=True, eq=False)
class Segment:
    """An (H, W) mask, and the model that made it."""

    kind: SegmentKind
    mask: NDArray[np.bool_]
    model_name: str
    model_version: str


def missing_references(header: Dataset) -> list[str]:
    """The UIDs that are absent or garbled, without which nothing can join the source's study."""
    return [
        keyword for keyword in REFERENCE_UIDS if not _UID.fullmatch(text(header, keyword) or "")
    ]


def derive_objects(
    header: Dataset,
    derivation: Derivation,
    mask: NDArray[np.bool_],
    overlay_jpeg: bytes,
    measurements: Mapping[str, float | None],
    flags: Sequence[tuple[str, str]],
    others: Sequence[Segment] = (),
) -> dict[str, bytes]:
    """The three files by name, on the source's own rows and columns.

    `mask` is (H, W) and `overlay_jpeg` is baseline 4:2:2, both of the picture as displayed. The
    UIDs follow from `derivation` and from the content, so only a true retry keeps them. The mask is
    segment 1, and `others` follow it.
    """
    with warnings.catch_warnings(action="ignore"):
        facts, source = metadata_of(header), stand_in(header)
        segments = [
            Segment(VESSELS, mask, derivation.model_name, derivation.model_version),
            *others,
        ]
        if mask.shape != (source.Rows, source.Columns):
            size = source.Columns, source.Rows
            overlay_jpeg = encode_jpeg(_on_stored_grid(simplejpeg.decode_jpeg(overlay_jpeg), size))
            segments = [
                replace(each, mask=_on_stored_grid(each.mask * np.uint8(255), size) > 127)
                for each in segments
            ]
        content = hashlib.sha256(b"".join(np.packbits(each.mask).tobytes() for each in segments))
        content.update(overlay_jpeg)
        content.update(repr((sorted(measurements.items()), list(flags))).encode())
        fingerprint = f"{derivation.fingerprint} {content.hexdigest()}"
        derivation = replace(derivation, fingerprint=fingerprint)
        objects = {
            "segmentation.dcm": _segmentation(source, facts, derivation, segments),
            "overlay.dcm": _secondary_capture(source, derivation, overlay_jpeg),
            "report.dcm": _report_without_content(source, derivation),
        }
        _describe_pixels(header, facts, objects["segmentation.dcm"], objects["overlay.dcm"])
        orientation = values(header, "PatientOrientation")
        is_oriented = len(orientation) == 2 and all(
            re.fullmatch(r"[APRLHF]{1,3}", str(direction)) for direction in orientation
        )
        for name in ("segmentation.dcm", "overlay.dcm"):
            objects[name].PatientOrientation = orientation if is_oriented else None
        # A Segmentation may not have Laterality, and a Secondary Capture must, even if empty.
        objects["overlay.dcm"].Laterality = facts.eye
        if facts.eye:
            objects["segmentation.dcm"].ImageLaterality = facts.eye
        files = {name: _finish(derived, header, facts) for name, derived in objects.items()}
    algorithm = f"funduswatch {derivation.model_name}", derivation.model_version
    uids = _uid("device"), derivation.uid("tracking")
    files["report.dcm"] += report.encode_content(facts, measurements, flags, algorithm, *uids)
    return files


def _on_stored_grid(pixels: NDArray[Any], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Undo the stretch that made the pixels square. `size` is the stored width and height."""
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def _describe_pixels(
    header: Dataset, facts: DicomMetadata, segmentation: Dataset, overlay: Dataset
) -> None:
    """Carry over the spacing, or else the aspect ratio. The standard forbids having both."""
    if spacing_mm := pixel_spacing_mm(header):
        measures = Dataset()
        overlay.PixelSpacing = measures.PixelSpacing = list(map(format_number_as_ds, spacing_mm))
        measures.SliceThickness = 1  # Nominal. Readers of a Segmentation require one.
        segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = [measures]
    elif facts.pixel_aspect_ratio != 1:
        ratio = Fraction(facts.pixel_aspect_ratio).limit_denominator(10_000)
        overlay.PixelAspectRatio = segmentation.PixelAspectRatio = list(ratio.as_integer_ratio())


def _uid(name: str) -> str:
    return f"2.25.{uuid.uuid5(_UID_NAMESPACE, name).int}"


def _series(derivation: Derivation, position: int, description: str) -> dict[str, Any]:
    return {
        "series_instance_uid": derivation.uid(f"series {position}"),
        "sop_instance_uid": derivation.uid(f"instance {position}"),
        "series_number": _FIRST_SERIES_NUMBER + position,
        "instance_number": 1,
        "series_description": description,
        "manufacturer": OUR_MANUFACTURER,
        "manufacturer_model_name": f"{derivation.model_name}@{derivation.model_version}"[:64],
        "software_versions": derivation.software_version,
        "device_serial_number": "none",
    }


def _segmentation(
    source: Dataset, facts: DicomMetadata, derivation: Derivation, segments: Sequence[Segment]
) -> Dataset:
    descriptions = []
    for number, segment in enumerate(segments, start=1):
        label, category, kind, colour, role = segment.kind
        description = hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=label,
            segmented_property_category=category,
            segmented_property_type=kind,
            algorithm_type=hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
            algorithm_identification=hd.AlgorithmIdentificationSequence(
                f"funduswatch {segment.model_name}"[:64],
                _ARTIFICIAL_INTELLIGENCE,
                segment.model_version,
            ),
            tracking_uid=derivation.uid(role),
            tracking_id=label,
            anatomic_regions=[report.RETINA],
            display_color=hd.color.CIELabColor.from_rgb(*colour),
        )
        if facts.eye:
            side = hd.sr.CodedConcept.from_code(report.SIDES[facts.eye])
            description.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [side]
        descriptions.append(description)
    return hd.seg.Segmentation(
        [source],
        np.moveaxis(np.stack([segment.mask for segment in segments]), 0, -1)[np.newaxis],
        hd.seg.SegmentationTypeValues.BINARY,
        descriptions,
        content_label="VESSELS",
        omit_empty_frames=False,
        **_series(derivation, 0, "Retinal vessel segmentation"),
    )


def _secondary_capture(source: Dataset, derivation: Derivation, jpeg: bytes) -> Dataset:
    # highdicom would encode the pixels a second time, so it gets one and the JPEG replaces it.
    capture = hd.sc.SCImage(
        np.zeros((1, 1, 3), np.uint8),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        study_instance_uid=source.StudyInstanceUID,
        patient_orientation=("L", "F"),
        **_series(derivation, 1, "Retinal vessel overlay"),
    )
    capture.copy_patient_and_study_information(source)
    capture.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    capture.Rows, capture.Columns = source.Rows, source.Columns
    capture.PhotometricInterpretation = "YBR_FULL_422"
    capture.add_new("PixelData", "OB", encapsulate([jpeg]))
    capture["PixelData"].is_undefined_length = True
    capture.LossyImageCompression = "01"
    capture.LossyImageCompressionMethod = "ISO_10918_1"
    capture.LossyImageCompressionRatio = round(3 * source.Rows * source.Columns / len(jpeg), 1)
    capture.DerivationDescription = "The photograph, with the vessels and landmarks that were found"
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
    reference.PurposeOfReferenceCodeSequence = [hd.sr.CodedConcept.from_code(_SOURCE_IMAGE)]
    capture.SourceImageSequence = [reference]
    return capture


def _report_without_content(source: Dataset, derivation: Derivation) -> Dataset:
    root = hd.sr.ContainerContentItem(report.TITLE, template_id="1500")
    root.ContentSequence = hd.sr.ContentSequence()
    scheme = hd.coding_schemes.CodingSchemeIdentificationItem(
        OUR_SCHEME, name="funduswatch measurements and flags"
    )
    document = hd.sr.ComprehensiveSR(
        [source],
        root,
        is_complete=True,
        coding_schemes=[scheme],
        **_series(derivation, 2, "Retinal vessel measurements"),
    )
    del document.ContentSequence
    return document


def _finish(derived: Dataset, header: Dataset, facts: DicomMetadata) -> bytes:
    """Put the source's true class and identity where the stand-in's went, and encode."""
    for element in derived.iterall():
        if element.keyword == "ReferencedSOPClassUID":
            element.value = facts.sop_class_uid
    copy_identity(header, derived)
    buffer = io.BytesIO()
    derived.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
