"""Read a DICOM file's picture. Compressed frames go to the readers of their own formats."""

import io
import struct
from dataclasses import replace
from typing import Any

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import get_expected_length

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.elements import numbers, text
from funduswatch.imaging.dicom.kinds import check_kind
from funduswatch.imaging.dicom.metadata import (
    DicomRefusedError,
    is_same_ratio,
    stated_aspect_ratios,
)
from funduswatch.imaging.dicom.source import SourceFile
from funduswatch.imaging.formats import jpeg, jpeg2000
from funduswatch.imaging.formats.exif import name_camera
from funduswatch.imaging.limits import check_dimensions
from funduswatch.imaging.raster import Raster, Samples, as_refusal, is_our_fault
from funduswatch.imaging.sniff import sniff

_YBR = ("YBR_FULL", "YBR_FULL_422")
_COLOURS = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB", "YBR_ICT", "YBR_RCT", *_YBR)
_MAX_ASPECT_RATIO = 4
_RLE_HEADER = struct.Struct("<16I")


def read(data: bytes) -> Raster:
    """The picture and header in a DICOM file's bytes. Raises `ImageRefusedError`."""
    source = SourceFile(io.BytesIO(data))
    header = source.header
    try:
        _check_header(source, is_zero_filled=data.endswith(bytes(512)))
        dataset = Dataset(dict(header.items()))
        dataset.file_meta = header.file_meta
        dataset.set_original_encoding(*header.original_encoding)
        # Room for a second frame, so that one that is not declared is seen.
        pixel_data = source.read_pixel_data(2 * _check_picture(header) + 1024)
        dataset.add_new("PixelData", "OW" if dataset.BitsAllocated > 8 else "OB", pixel_data)
        raster = _read_frame(dataset)
        aspect_ratio = _aspect_ratio(header)
    except Exception as error:
        if is_our_fault(error):
            raise
        refusal = as_refusal(error, "DICOM", data)
        raise DicomRefusedError(refusal.reason, refusal.detail, source.facts) from error
    camera = name_camera(text(header, "Manufacturer"), text(header, "ManufacturerModelName"))
    # A DICOM viewer shows the stored rows, whatever an embedded JPEG's EXIF says.
    return replace(
        raster, header=header, camera=camera, orientation=1, pixel_aspect_ratio=aspect_ratio
    )


def _check_header(source: SourceFile, *, is_zero_filled: bool) -> None:
    header, fault = source.header, source.fault
    # A class UID that is cut short can spell another class, so believe it only if more follows.
    if len(header):
        check_kind(header)
    if fault is None:
        return
    if "BitsAllocated" in header:
        _check_picture(header)  # Waiting for the rest would not cure these.
    if is_zero_filled or fault.reason is Reason.INCOMPLETE:
        is_private = uid.UID(text(header, "SOPClassUID") or "1.2.840.10008.").is_private
        if is_private and source.facts and "Rows" not in header:
            raise ImageRefusedError(Reason.OTHER_DICOM, "a maker's private object")
        raise ImageRefusedError(Reason.INCOMPLETE, "the DICOM ends before its picture")
    raise fault


def _check_picture(header: Dataset) -> int:
    """Refuse what cannot be read. Returns the most bytes that the uncompressed frame can take."""
    size = [int(value) for key in ("Columns", "Rows") for value in numbers(header, key)[:1]]
    if len(size) < 2 or not numbers(header, "BitsAllocated"):
        if uid.UID(text(header, "SOPClassUID") or "1.2.840.10008.").is_private:
            raise ImageRefusedError(Reason.OTHER_DICOM, "a maker's private object")
        raise ImageRefusedError(Reason.INCOMPLETE, "the DICOM ends before its picture")
    frames = int(max(numbers(header, "NumberOfFrames"), default=1))
    if frames > 1:
        raise ImageRefusedError(Reason.MULTI_FRAME, f"{frames} frames")
    if (bits := int(numbers(header, "BitsAllocated")[0])) not in (1, 8, 16, 32):
        raise ImageRefusedError(Reason.UNSUPPORTED_FORMAT, "an unusual number of bits")
    check_dimensions(size[0], size[1], int(max(numbers(header, "SamplesPerPixel"), default=1)))
    if text(header, "PhotometricInterpretation") not in _COLOURS:
        raise ImageRefusedError(Reason.UNSUPPORTED_FORMAT, "an unusual DICOM colour space")
    return 3 * size[0] * size[1] * max(1, bits // 8)


def _aspect_ratio(header: Dataset) -> float:
    ratio, *others = stated_aspect_ratios(header) or [1.0]
    if not all(is_same_ratio(ratio, other) for other in others):
        raise ImageRefusedError(Reason.DAMAGED, "its header gives its pixels two different shapes")
    if max(ratio, 1 / ratio) > _MAX_ASPECT_RATIO:
        detail = f"pixels over {_MAX_ASPECT_RATIO} times as long as they are wide"
        raise ImageRefusedError(Reason.UNSUPPORTED_FORMAT, detail)
    return ratio


def _read_frame(dataset: Dataset) -> Raster:
    if not dataset.get("PixelData"):
        raise ImageRefusedError(Reason.INCOMPLETE, "the DICOM ends before its last pixel")
    syntax = dataset.file_meta.TransferSyntaxUID
    colour = text(dataset, "PhotometricInterpretation")
    is_ybr = colour in _YBR
    dataset.NumberOfFrames = 1
    dataset.setdefault("PlanarConfiguration", 0)
    dataset.setdefault("PixelRepresentation", 0)
    dataset.setdefault("BitsStored", dataset.BitsAllocated)
    dataset.SamplesPerPixel = _count_samples(dataset)
    if syntax in uid.UncompressedTransferSyntaxes:
        raster = _read_native(dataset)
    elif syntax == uid.RLELossless:
        raster = _read_run_lengths(dataset)
    elif (kind := sniff(frame := _only_frame(dataset))) == "JPEG":
        raster = jpeg.read(frame, said_to_be_rgb=colour == "RGB")
        is_ybr &= jpeg.keeps_components(frame)
    elif kind == "JPEG 2000":
        raster = jpeg2000.read(frame)
        is_ybr &= jpeg2000.keeps_components(frame)
    else:
        known = syntax.name if syntax.type else "a private transfer syntax"
        raise ImageRefusedError(Reason.UNSUPPORTED_FORMAT, known)
    if raster.samples.shape[:2] != (dataset.Rows, dataset.Columns):
        raise ImageRefusedError(Reason.DAMAGED, "its header and its picture differ in size")
    return _interpret(raster, dataset, is_ybr=is_ybr)


def _count_samples(dataset: Dataset) -> int:
    """Some converters declare one sample a pixel for colour, and store three."""
    declared = int(max(numbers(dataset, "SamplesPerPixel"), default=1))
    if declared != 1 or text(dataset, "PhotometricInterpretation") not in ("RGB", *_YBR):
        return declared
    if dataset.file_meta.TransferSyntaxUID == uid.RLELossless:
        segments = int.from_bytes(_only_frame(dataset)[:4], "little")
        return 3 if 8 * segments == 3 * dataset.BitsAllocated else 1
    plane_bytes = dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
    return 1 if len(dataset.PixelData) in (plane_bytes, plane_bytes + plane_bytes % 2) else 3


def _only_frame(dataset: Dataset) -> bytes:
    return get_frame(dataset.PixelData, 0, number_of_frames=1)


def _read_native(dataset: Dataset) -> Raster:
    if len(dataset.PixelData) < get_expected_length(dataset):
        raise ImageRefusedError(Reason.INCOMPLETE, "the DICOM ends before its last pixel")
    options: dict[str, Any] = {"view_only": True}
    decoder = get_decoder(dataset.file_meta.TransferSyntaxUID)
    samples, _ = decoder.as_array(dataset, raw=True, **options)
    if samples.ndim > 2 + (dataset.SamplesPerPixel > 1):
        raise ImageRefusedError(Reason.MULTI_FRAME, f"{len(samples)} frames")
    is_planar = samples.ndim == 3 and dataset.PlanarConfiguration == 1
    unguarded = samples[..., -1] if is_planar else samples
    return Raster(samples, "pydicom", (1 << dataset.BitsStored) - 1, unguarded=unguarded)


def _read_run_lengths(dataset: Dataset) -> Raster:
    """pydicom's own decoder is written in Python, and takes seconds for a photograph."""
    dtype = np.dtype(f"u{dataset.BitsAllocated // 8}")
    frame = _only_frame(dataset)
    # The decoder follows the frame's own table unchecked, and a wrong offset crashes it.
    count, *offsets = _RLE_HEADER.unpack_from(frame)
    bounds = [_RLE_HEADER.size - 1, *offsets[:count], len(frame)]
    if count != dataset.SamplesPerPixel * dtype.itemsize or bounds != sorted(set(bounds)):
        raise ValueError("the table of segments is wrong")
    planes = np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype), dtype)
    # Some encoders pad each plane to an even length.
    planes = planes.reshape(dataset.SamplesPerPixel, -1)[:, : dataset.Rows * dataset.Columns]
    samples = cv2.merge(list(planes.reshape(-1, dataset.Rows, dataset.Columns)))
    return Raster(samples, "imagecodecs/RLE", (1 << dataset.BitsStored) - 1)


def _interpret(raster: Raster, dataset: Dataset, *, is_ybr: bool) -> Raster:
    """Turn stored values into grey or RGB from zero up."""
    samples, colour = raster.samples, text(dataset, "PhotometricInterpretation")
    # A code stream may have more room than the header uses.
    peak = min(raster.peak, (1 << int(max(numbers(dataset, "BitsStored"), default=16))) - 1)
    if colour == "PALETTE COLOR":
        samples = apply_color_lut(samples, dataset)
        peak = np.iinfo(samples.dtype).max
    elif dataset.get("PixelRepresentation") == 1:
        samples, peak = _unsigned(samples, peak)
    elif samples.itemsize * 8 > peak.bit_length():
        samples = samples & samples.dtype.type(peak)
    if is_ybr and samples.ndim == 3:
        levels = cv2.convertScaleAbs(samples, alpha=255 / peak)
        samples, peak = cv2.cvtColor(levels[..., (0, 2, 1)], cv2.COLOR_YCrCb2RGB), 255
    return replace(raster, samples=samples, peak=peak, is_inverted=colour == "MONOCHROME1")


def _unsigned(samples: Samples, peak: int) -> tuple[Samples, int]:
    half = (peak + 1) // 2
    signed = ((samples.astype(np.int32) + half) & peak) - half
    # Writers mark data as signed both when it spans the whole range and when it starts at zero.
    if signed.min() < -half // 2:
        return (signed + half).astype(np.uint16), peak
    return signed.clip(min=0).astype(np.uint16), half - 1
