"""A result as DICOM objects that join the source's study: mask, overlay and report."""

import hashlib
import io
import re
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from fractions import Fraction
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from funduswatch.imaging.dicom import report
from funduswatch.imaging.dicom.building import (
    BLOOD_VESSEL,
    RETINA,
    SIDES,
    Code,
    code_sequence,
    item,
)
from funduswatch.imaging.dicom.elements import text, values
from funduswatch.imaging.dicom.kinds import OUR_MANUFACTURER
from funduswatch.imaging.dicom.metadata import DicomMetadata, metadata_of, pixel_spacing_mm
from funduswatch.imaging.dicom.study import REFERENCE_UIDS, in_study_of, reference_to, usable
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.overlay import ARTERY_COLOUR, LANDMARK_COLOUR, VEIN_COLOUR, VESSEL_COLOUR
from funduswatch.measures.catalogue import OUR_SCHEME

_UID_NAMESPACE = uuid.UUID("5b0f0c52-3c0e-4a56-9f1d-6f3a0e7c2d41")
# Wider than the standard, which real devices break with letters and with length.
_UID = re.compile(r"[0-9A-Za-z._-]{1,128}")
_TISSUE = ("85756007", "SCT", "Tissue")
_ANATOMICAL_STRUCTURE = ("91723000", "SCT", "Anatomical Structure")
_OPTIC_DISC = ("81016008", "SCT", "Optic nerve head")
_ARTERY = ("51114001", "SCT", "Artery")
_VEIN = ("29092000", "SCT", "Vein")
_ARTIFICIAL_INTELLIGENCE = ("123110", "DCM", "Artificial Intelligence")
_SOURCE_IMAGE = ("121322", "DCM", "Source image for image processing operation")
_SEGMENTATION = ("113076", "DCM", "Segmentation")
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


VESSELS = SegmentKind("Retinal vessels", _TISSUE, BLOOD_VESSEL, VESSEL_COLOUR, "tracking")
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
        facts = metadata_of(header)
        segments = [
            Segment(VESSELS, mask, derivation.model_name, derivation.model_version),
            *others,
        ]
        if mask.shape != (header.Rows, header.Columns):
            size = header.Columns, header.Rows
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
            "segmentation.dcm": _segmentation(header, facts, derivation, segments),
            "overlay.dcm": _secondary_capture(header, derivation, overlay_jpeg),
            "report.dcm": _report_without_content(header, derivation),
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
        files = {name: _encode(derived) for name, derived in objects.items()}
        algorithm = f"funduswatch {derivation.model_name}", derivation.model_version
        uids = _uid("device"), derivation.uid("tracking")
        files["report.dcm"] += report.encode_content(
            reference_to(header), facts.eye, measurements, flags, algorithm, *uids
        )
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


def _new_series(
    header: Dataset, derivation: Derivation, position: int, description: str, **elements: Any
) -> Dataset:
    """The one object of a series in the source's study, with these further elements."""
    derived, now = in_study_of(header), datetime.now().astimezone()
    derived.update(
        item(
            SeriesInstanceUID=derivation.uid(f"series {position}"),
            SOPInstanceUID=derivation.uid(f"instance {position}"),
            SeriesNumber=_FIRST_SERIES_NUMBER + position,
            InstanceNumber=1,
            SeriesDescription=description,
            Manufacturer=OUR_MANUFACTURER,
            ManufacturerModelName=f"{derivation.model_name}@{derivation.model_version}"[:64],
            SoftwareVersions=derivation.software_version,
            DeviceSerialNumber="none",
            **dict.fromkeys(("InstanceCreationDate", "ContentDate"), f"{now:%Y%m%d}"),
            **dict.fromkeys(("InstanceCreationTime", "ContentTime"), f"{now:%H%M%S.%f}"),
            **elements,
        )
    )
    derived.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    return derived


def _pixel_format(header: Dataset, colour: str, samples: int, bits: int) -> dict[str, Any]:
    shape = {"Rows": header.Rows, "Columns": header.Columns, "SamplesPerPixel": samples}
    depth = {"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1}
    return shape | depth | {"PhotometricInterpretation": colour, "PixelRepresentation": 0}


def _segmentation(
    header: Dataset, facts: DicomMetadata, derivation: Derivation, segments: Sequence[Segment]
) -> Dataset:
    numbers, dimension_uid = range(1, len(segments) + 1), derivation.uid("dimension")
    source = reference_to(
        header,
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=code_sequence(_SOURCE_IMAGE),
    )
    origin = item(SourceImageSequence=[source], DerivationCodeSequence=code_sequence(_SEGMENTATION))
    frames = [
        item(
            DerivationImageSequence=[origin],
            FrameContentSequence=[item(DimensionIndexValues=number)],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
        )
        for number in numbers
    ]
    by_segment = item(
        DimensionOrganizationUID=dimension_uid,
        DimensionIndexPointer=Tag("ReferencedSegmentNumber"),
        FunctionalGroupPointer=Tag("SegmentIdentificationSequence"),
        DimensionDescriptionLabel="Referenced Segment Number",
    )
    series = item(
        SeriesInstanceUID=usable(header, "SeriesInstanceUID"),
        ReferencedInstanceSequence=[reference_to(header)],
    )
    derived = _new_series(
        *(header, derivation, 0, "Retinal vessel segmentation"),
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        ImageType=["DERIVED", "PRIMARY"],
        ContentLabel="VESSELS",
        ContentDescription=None,
        ContentCreatorName=None,
        SegmentationType="BINARY",
        PresentationLUTShape="IDENTITY",
        SegmentsOverlap="YES" if len(segments) > 1 else "NO",
        SegmentSequence=[
            _describe(*each, derivation, facts.eye) for each in enumerate(segments, 1)
        ],
        ReferencedSeriesSequence=[series],
        SourceImageSequence=[reference_to(header)],
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=dimension_uid)],
        DimensionIndexSequence=[by_segment],
        SharedFunctionalGroupsSequence=[item()],
        PerFrameFunctionalGroupsSequence=frames,
        NumberOfFrames=len(segments),
        LossyImageCompression="01" if usable(header, "LossyImageCompression") == "01" else "00",
        **_pixel_format(header, "MONOCHROME2", samples=1, bits=1),
    )
    # One frame follows another with no padding, even within a byte.
    bits = np.packbits(np.stack([segment.mask for segment in segments]), bitorder="little")
    derived.add_new("PixelData", "OB", bits.tobytes())
    return derived


def _describe(number: int, segment: Segment, derivation: Derivation, eye: str | None) -> Dataset:
    label, category, kind, colour, role = segment.kind
    name = f"funduswatch {segment.model_name}"[:64]
    algorithm = item(
        AlgorithmFamilyCodeSequence=code_sequence(_ARTIFICIAL_INTELLIGENCE),
        AlgorithmName=name,
        AlgorithmVersion=segment.model_version,
    )
    side = {"AnatomicRegionModifierSequence": code_sequence(SIDES[eye])} if eye else {}
    lab = cv2.cvtColor(np.array([[colour]], np.float32) / 255, cv2.COLOR_RGB2Lab)[0, 0]
    return item(
        SegmentNumber=number,
        SegmentLabel=label,
        SegmentedPropertyCategoryCodeSequence=code_sequence(category),
        SegmentedPropertyTypeCodeSequence=code_sequence(kind),
        AnatomicRegionSequence=code_sequence(RETINA, **side),
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName=name,
        SegmentationAlgorithmIdentificationSequence=[algorithm],
        RecommendedDisplayCIELabValue=[
            round(x) for x in np.add(lab, (0, 128, 128)) * (655.35, 257, 257)
        ],
        TrackingID=label,
        TrackingUID=derivation.uid(role),
    )


def _secondary_capture(header: Dataset, derivation: Derivation, jpeg: bytes) -> Dataset:
    source = reference_to(header, PurposeOfReferenceCodeSequence=code_sequence(_SOURCE_IMAGE))
    derived = _new_series(
        *(header, derivation, 1, "Retinal vessel overlay"),
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        Modality="OT",
        ImageType=["DERIVED", "SECONDARY", "OTHER"],
        ConversionType="DI",
        DerivationDescription="The photograph, with the vessels and landmarks that were found",
        SourceImageSequence=[source],
        LossyImageCompression="01",
        LossyImageCompressionMethod="ISO_10918_1",
        LossyImageCompressionRatio=round(3 * header.Rows * header.Columns / len(jpeg), 1),
        PlanarConfiguration=0,
        **_pixel_format(header, "YBR_FULL_422", samples=3, bits=8),
    )
    derived.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    derived.add_new("PixelData", "OB", encapsulate([jpeg]))
    derived["PixelData"].is_undefined_length = True
    return derived


def _report_without_content(header: Dataset, derivation: Derivation) -> Dataset:
    scheme = item(
        CodingSchemeDesignator=OUR_SCHEME, CodingSchemeName="funduswatch measurements and flags"
    )
    series = item(
        SeriesInstanceUID=usable(header, "SeriesInstanceUID"),
        ReferencedSOPSequence=[reference_to(header)],
    )
    study = item(
        StudyInstanceUID=usable(header, "StudyInstanceUID"), ReferencedSeriesSequence=[series]
    )
    return _new_series(
        *(header, derivation, 2, "Retinal vessel measurements"),
        SOPClassUID=uid.ComprehensiveSRStorage,
        Modality="SR",
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        CodingSchemeIdentificationSequence=[scheme],
        CurrentRequestedProcedureEvidenceSequence=[study],
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        **report.root_elements(),
    )


def _encode(derived: Dataset) -> bytes:
    buffer = io.BytesIO()
    derived.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
