"""From a file's bytes to the picture that a viewer would show, or to the reason why not."""

import importlib
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.metadata import DicomMetadata, DicomRefusedError, metadata_of
from funduswatch.imaging.limits import check_dimensions, check_file_size
from funduswatch.imaging.raster import Raster, as_refusal, is_our_fault
from funduswatch.imaging.sniff import sniff
from funduswatch.imaging.unfinished import has_unwritten_part

if TYPE_CHECKING:
    from pydicom import Dataset

# Named, not imported: a command that reads one JPEG should not wait for pydicom.
_READERS = {
    "BMP": "formats.pillow",
    "DICOM": "dicom.pixels",
    "GIF": "formats.pillow",
    "JPEG": "formats.jpeg",
    "JPEG 2000": "formats.jpeg2000",
    "PNG": "formats.png",
    "PPM": "formats.ppm",
    "TIFF": "formats.tiff",
    "WebP": "formats.pillow",
}


@dataclass(frozen=True)
class Picture:
    """A photograph as it is displayed, and what its file said about it."""

    rgb: NDArray[np.uint8]
    """(H, W, 3), C-contiguous, perhaps read-only. Grey is repeated three times."""
    format: str
    decoder: str
    bits: int
    is_grey: bool
    camera: str | None = None
    dicom: DicomMetadata | None = None
    dicom_header: "Dataset | None" = None
    exif: bytes | None = field(default=None, repr=False)

    @cached_property
    def exif_time(self) -> str | None:
        """When it was taken, as EXIF spells that."""
        from funduswatch.imaging.formats.exif import time_in_block  # It loads Pillow.

        with warnings.catch_warnings(action="ignore"):
            return time_in_block(self.exif) if self.exif else None


def decode_image(data: bytes) -> Picture:
    """Decode a whole, single picture by its content. Raises `ImageRefusedError` otherwise."""
    name, raster = read_raster(data)
    dicom = None if raster.header is None else metadata_of(raster.header)
    try:
        if raster.frame_count > 1:
            raise ImageRefusedError(Reason.MULTI_FRAME, f"{raster.frame_count} or more")
        if raster.unguarded is not None and has_unwritten_part(raster.unguarded):
            raise ImageRefusedError(Reason.INCOMPLETE, "its last part is still zeros")
        picture = _picture(name, raster, dicom)
        if raster.header is not None:
            from funduswatch.imaging.dicom.kinds import check_light  # It loads pydicom.

            check_light(raster.header, picture.rgb)
    except ImageRefusedError as error:
        if dicom is None:
            raise
        raise DicomRefusedError(error.reason, error.detail, dicom) from None
    return picture


def picture_from_array(pixels: NDArray[np.generic]) -> Picture:
    """Accept grey, RGB or RGBA as uint8, uint16, or floats from 0 to 1."""
    if pixels.ndim not in (2, 3) or (pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4)):
        raise ValueError(f"expected an array of (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}")
    check_dimensions(pixels.shape[1], pixels.shape[0])
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 2:
        peak = 256**pixels.dtype.itemsize - 1
    elif pixels.dtype.kind == "f" and np.min(pixels) >= 0 and np.max(pixels) <= 1:
        peak = 1
    else:
        raise ValueError(f"expected uint8, uint16, or floats from 0 to 1, not this {pixels.dtype}")
    return _picture("array", Raster(pixels, "none", peak), None)


def read_raster(data: bytes) -> tuple[str, Raster]:
    """The format's name and the file's first picture, as stored."""
    check_file_size(len(data))
    name = sniff(data)
    if name not in _READERS:
        raise _refuse_unread(name, data)
    reader = importlib.import_module(f"funduswatch.imaging.{_READERS[name]}")
    try:
        # Libraries warn of the rules that real files break, and quote patients' values to do so.
        with warnings.catch_warnings(action="ignore"):
            return name, reader.read(data)
    except Exception as error:
        if isinstance(error, ImageRefusedError) or is_our_fault(error):
            raise
        raise as_refusal(error, name, data) from error


def _refuse_unread(name: str | None, data: bytes) -> ImageRefusedError:
    if name == "PDF":
        return ImageRefusedError(Reason.DOCUMENT, name)
    if name:
        return ImageRefusedError(Reason.UNSUPPORTED_FORMAT, name)
    if not data:
        return ImageRefusedError(Reason.EMPTY)
    if not np.frombuffer(data, np.uint8).any():
        return ImageRefusedError(Reason.INCOMPLETE, "it holds only zeros")
    return ImageRefusedError(Reason.OTHER_FILE)


def _picture(name: str, raster: Raster, dicom: DicomMetadata | None) -> Picture:
    is_integer = raster.samples.dtype.kind != "f"
    return Picture(
        rgb=raster.to_rgb(),
        format=name,
        decoder=raster.decoder,
        bits=raster.peak.bit_length() if is_integer else 8 * raster.samples.itemsize,
        is_grey=raster.is_grey,
        camera=raster.camera,
        dicom=dicom,
        dicom_header=raster.header,
        exif=raster.exif,
    )
