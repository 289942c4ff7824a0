"""JPEG 2000, as a bare code stream or in its JP2 box, high-throughput included."""

import struct

import imagecodecs

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.formats.jpeg import END_OF_IMAGE
from funduswatch.imaging.limits import check_dimensions
from funduswatch.imaging.raster import Raster

_START_AND_SIZE = b"\xff\x4f\xff\x51"
_CODING_STYLE = b"\xff\x52\x00"
_SIZE_SEGMENT = struct.Struct(">8x4I16xHB")


def read(data: bytes) -> Raster:
    """The picture in a JPEG 2000 file's bytes. Raises `ImageRefusedError`."""
    start = data.find(_START_AND_SIZE)
    # The decoder would make a blurred picture from the first part of a stream.
    if start < 0 or data.find(END_OF_IMAGE, start) < 0:
        raise ImageRefusedError(Reason.INCOMPLETE, "the JPEG 2000 has no end marker")
    right, bottom, left, top, channels, depth = _SIZE_SEGMENT.unpack_from(data, start)
    check_dimensions(right - left, bottom - top, channels)
    samples = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1)
    return Raster(samples, "imagecodecs/OpenJPEG", peak=(2 << (depth & 0x7F)) - 1)


def keeps_components(data: bytes) -> bool:
    """Whether `read` returns the components as stored, having no colour transform to undo."""
    style = data.find(_CODING_STYLE, data.find(_START_AND_SIZE))
    return data[style + 8] == 0
