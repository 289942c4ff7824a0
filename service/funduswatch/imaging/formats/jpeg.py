"""JPEG in all its processes: baseline, progressive, 12-bit, lossless, and JPEG-LS."""

import io
import re
import struct
from contextlib import suppress
from dataclasses import dataclass

import imagecodecs
import simplejpeg
from PIL import Image
from PIL.MpoImagePlugin import MpoImageFile

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.formats.exif import read_exif
from funduswatch.imaging.limits import check_dimensions
from funduswatch.imaging.raster import Raster, Samples

END_OF_IMAGE = b"\xff\xd9"

_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")
_SCAN, _JFIF, _EXIF, _MULTI_PICTURE, _ADOBE = 0xDA, 0xE0, 0xE1, 0xE2, 0xEE
_LOSSLESS, _JPEG_LS = 0xC3, 0xF7
_FRAMES = {0xC0, 0xC1, 0xC2, _LOSSLESS, 0xC9, 0xCA, _JPEG_LS}
_APPLICATIONS = {_JFIF: b"JFIF", _EXIF: b"Exif\0\0", _MULTI_PICTURE: b"MPF\0", _ADOBE: b"Adobe"}
# libjpeg's warnings about habits of real encoders, which leave every pixel intact. More than a
# few stray bytes before the end or a restart marker mean that the decoder lost its place.
_HARMLESS = re.compile(
    r"Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color|bad ICC marker"
    r"|extraneous bytes before marker 0x(?!d[0-79])|: \d extraneous bytes before marker 0xd9"
)
_LIBJPEG = "imagecodecs/libjpeg-turbo"
_HOLE = bytes(4096)
# How a further picture calls itself a gain map, depth map or matte: by ISO 21496-1, as Adobe and
# Android do, as Apple does, and as Android's depth maps do.
_AUXILIARY = re.compile(
    rb"urn:iso:std:iso:ts:21496|ns\.adobe\.com/hdr-gain-map|HDRGainMap|urn:com:apple:photo"
    rb"|ns\.apple\.com/(?:depthData|pixeldatainfo)|ns\.google\.com/photos/\S*depthmap"
)
# Pillow's names for the index's types that can be photographs. Previews and gain maps have others.
_PHOTOGRAPH_TYPES = ("Undefined", "Baseline", "Multi-Frame")
_MP_ENTRIES = 0xB002
_MAX_PICTURES = 16
# A camera writes a few dozen. Each turn of the walk is Python, so millions would take minutes.
_MAX_SEGMENTS = 100_000


@dataclass(frozen=True)
class _Header:
    process: int
    bits: int
    shape: tuple[int, int]
    channels: int
    is_subsampled: bool
    applications: dict[int, bytes]
    scan_offset: int


def read(data: bytes, *, said_to_be_rgb: bool = False) -> Raster:
    """The picture in a JPEG's bytes. `said_to_be_rgb`: a DICOM header says that it is not YCbCr."""
    header = _read_header(data)
    peak = (1 << header.bits) - 1
    # The stream's own evidence of YCbCr outweighs a DICOM header, which is often wrong.
    untransformed = header.process == _LOSSLESS or (
        said_to_be_rgb
        and not header.is_subsampled
        and not header.applications.keys() & {_JFIF, _ADOBE}
    )
    if header.process == _JPEG_LS:
        _require_end(data, header)
        samples, decoder = imagecodecs.jpegls_decode(data), "imagecodecs/CharLS"
    elif untransformed or header.bits != 8:
        _require_end(data, header)
        space = "RGB" if untransformed and header.channels == 3 else None
        samples = imagecodecs.jpeg_decode(data, colorspace=space, outcolorspace=space)
        decoder = _LIBJPEG
    else:
        samples, decoder = _decode_strictly(data, header)
    if samples.shape[:2] != header.shape:
        raise ImageRefusedError(Reason.DAMAGED, "its header and its picture differ in size")
    orientation, camera = read_exif(exif := header.applications.get(_EXIF))
    frames = _count_pictures(data) if _MULTI_PICTURE in header.applications else 1
    return Raster(
        samples,
        decoder,
        peak,
        orientation=orientation,
        camera=camera,
        exif=exif,
        frame_count=frames,
    )


def keeps_components(data: bytes) -> bool:
    """Whether `read` returns the components as stored, with no conversion from YCbCr."""
    return _read_header(data).process in (_LOSSLESS, _JPEG_LS)


def _read_header(data: bytes) -> _Header:
    applications: dict[int, bytes] = {}
    frame, process, offset = b"", 0, 2
    for _ in range(_MAX_SEGMENTS):
        if not (found := _MARKER.search(data, offset)):
            break
        marker, start = found[1][0], found.end()
        offset = start + int.from_bytes(data[start : start + 2])
        body = data[start + 2 : offset]
        if offset >= len(data):
            break
        if marker in _FRAMES:
            # A decoder would go by the first, which would then escape the check of its size.
            if frame:
                raise ImageRefusedError(Reason.DAMAGED, "the JPEG has two frame headers")
            frame, process = body, marker
        elif marker in _APPLICATIONS and body.startswith(_APPLICATIONS[marker]):
            applications.setdefault(marker, body)
        elif marker == _SCAN:
            if not frame:
                raise ImageRefusedError(Reason.UNSUPPORTED_FORMAT, "an unusual JPEG process")
            bits, height, width, channels = struct.unpack_from(">BHHB", frame)
            check_dimensions(width, height, channels)
            is_subsampled = len(set(frame[7::3])) > 1
            return _Header(
                process, bits, (height, width), channels, is_subsampled, applications, offset
            )
    else:
        raise ImageRefusedError(Reason.DAMAGED, "the JPEG's header has no end")
    raise ImageRefusedError(Reason.INCOMPLETE, "the JPEG ends within its header")


def _require_end(data: bytes, header: _Header) -> int:
    end = data.find(END_OF_IMAGE, header.scan_offset)
    if end < 0:
        raise ImageRefusedError(Reason.INCOMPLETE, "the JPEG has no end marker")
    return end


def _decode_strictly(data: bytes, header: _Header) -> tuple[Samples, str]:
    """Other decoders paint the missing part of a JPEG grey and report success."""
    space = "GRAY" if header.channels == 1 else "RGB"
    try:
        return simplejpeg.decode_jpeg(data, space, strict=True), "simplejpeg"
    except ValueError as error:
        end = _require_end(data, header)
        if data.find(_HOLE, header.scan_offset, end) >= 0:
            raise ImageRefusedError(Reason.INCOMPLETE, "a part of the JPEG is zeros") from error
        if header.channels == 4 or not _HARMLESS.search(str(error)):
            raise
    return imagecodecs.jpeg_decode(data), _LIBJPEG


def _count_pictures(data: bytes) -> int:
    """Photographs as large as the first. Previews, gain maps and depth maps do not count."""
    count = 1
    # Editors drop the further pictures and leave their index behind.
    with (
        suppress(ValueError, SyntaxError, OSError, EOFError),
        Image.open(io.BytesIO(data), formats=["JPEG"]) as image,
    ):
        if not isinstance(image, MpoImageFile) or not image.mpinfo:
            return 1
        size = image.size
        for place, entry in enumerate(image.mpinfo[_MP_ENTRIES][1:_MAX_PICTURES], start=1):
            if entry["Attribute"]["MPType"].startswith(_PHOTOGRAPH_TYPES):
                image.seek(place)
                is_auxiliary = any(_AUXILIARY.search(segment) for _, segment in image.applist)
                count += image.size == size and not is_auxiliary
    return count
