"""TIFF of any depth, layout and usual compression."""

import io
import logging
import struct
from contextlib import suppress

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.formats.exif import name_camera
from funduswatch.imaging.limits import check_dimensions
from funduswatch.imaging.raster import Raster, Samples

# Its messages quote tags, which can name the patient.
logging.getLogger("tifffile").disabled = True

_PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_THROUGH_PILLOW = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR)
_MAX_PAGES = 64


def read(data: bytes) -> Raster:
    """The main picture in a TIFF's bytes. Raises `ImageRefusedError`."""
    try:
        tiff = tifffile.TiffFile(io.BytesIO(data))
        pages = [page.aspage() for page in tiff.pages[:_MAX_PAGES]]
        page = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    except (tifffile.TiffFileError, ValueError, IndexError, struct.error) as error:
        # Most writers put the directory last.
        raise ImageRefusedError(Reason.INCOMPLETE, "the TIFF has no directory") from error
    _check(page, data)
    samples, decoder, peak = _decode(page, data)
    return Raster(
        samples,
        decoder,
        peak,
        is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        # Pillow turns a TIFF upright by itself.
        orientation=1 if decoder == "Pillow" else int(page.tags.valueof("Orientation", 1)),
        # Smaller pages are previews.
        frame_count=sum(other.shape[:2] == page.shape[:2] for other in pages),
        camera=name_camera(page.tags.valueof("Make"), page.tags.valueof("Model")),
        exif=data,
        unguarded=_unguarded(page, samples),
    )


def _unguarded(page: tifffile.TiffPage, samples: Samples) -> Samples | None:
    if page.compression != COMPRESSION.NONE or page.offset > page.dataoffsets[-1]:
        return None
    if page.photometric in _THROUGH_PILLOW:
        samples = page.asarray()
    is_planar = page.axes.startswith("S") and page.photometric in _PLAIN
    return samples[..., -1] if is_planar else samples


def _check(page: tifffile.TiffPage, data: bytes) -> None:
    if not page.dataoffsets or not page.imagewidth:
        raise ImageRefusedError(Reason.INCOMPLETE, "the TIFF's directory is unfinished")
    check_dimensions(page.imagewidth, page.imagelength, page.samplesperpixel)
    if page.is_tiled:
        check_dimensions(page.tilewidth, page.tilelength * page.tiledepth)
    if page.imagedepth > 1:
        raise ImageRefusedError(Reason.MULTI_FRAME, f"{page.imagedepth} frames")
    if page.photometric not in _PLAIN + _THROUGH_PILLOW or (page.is_reduced and page.subifds):
        raise ImageRefusedError(Reason.UNSUPPORTED_FORMAT, "camera RAW or an unusual colour space")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise ImageRefusedError(Reason.UNSUPPORTED_FORMAT, "an unusual TIFF compression")
    for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        end = start + length
        if not start or not length or end > len(data):
            raise ImageRefusedError(Reason.INCOMPLETE, "the TIFF ends before its last strip")
        # No compressor ends a strip with a run of zeros.
        if page.compression != COMPRESSION.NONE and data.endswith(bytes(64), start, end):
            raise ImageRefusedError(Reason.INCOMPLETE, "a part of the TIFF is zeros")


def _decode(page: tifffile.TiffPage, data: bytes) -> tuple[Samples, str, int]:
    if page.photometric in _THROUGH_PILLOW:
        with Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
            image.seek(page.index)
            return np.asarray(image.convert("RGB")), "Pillow", 255
    if _is_plain_lzw(page):
        # tifffile spends longer on a hundred strips than libtiff does on the whole picture. It
        # still reads whatever libtiff cannot, or sees in another shape, and says what is wrong.
        with suppress(imagecodecs.TiffError, ValueError, IndexError):
            samples = np.zeros(page.shape, np.uint8)
            return imagecodecs.tiff_decode(data, page.index, out=samples), "libtiff", 255
    samples = page.asarray(maxworkers=1)
    if page.axes.startswith("S"):
        samples = np.moveaxis(samples, 0, -1)
    if samples.dtype == bool:
        return samples.view(np.uint8), "tifffile", 1
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples).clip(min=0)
        return samples, "tifffile", 1 if samples.max() < 2 else 65535
    if samples.dtype.kind == "i":
        return samples.clip(min=0), "tifffile", np.iinfo(samples.dtype).max
    return samples, "tifffile", (1 << page.bitspersample) - 1


def _is_plain_lzw(page: tifffile.TiffPage) -> bool:
    is_rgb = page.photometric == PHOTOMETRIC.RGB and page.axes == "YXS" and page.shape[2] == 3
    is_bytes = page.dtype == np.uint8 and page.bitspersample == 8
    return page.compression == COMPRESSION.LZW and is_rgb and is_bytes and not page.is_tiled
