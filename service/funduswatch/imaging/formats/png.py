"""PNG of any colour type and depth."""

import struct

import imagecodecs
import numpy as np

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.formats.exif import read_exif
from funduswatch.imaging.limits import check_dimensions
from funduswatch.imaging.raster import Raster

_CHUNK_HEAD = struct.Struct(">I4s")


def read(data: bytes) -> Raster:
    """The picture in a PNG's bytes. Raises `ImageRefusedError`."""
    chunks = _read_chunks(data)
    samples = imagecodecs.png_decode(data)
    orientation, camera = read_exif(exif := chunks.get(b"eXIf"))
    return Raster(
        samples,
        "imagecodecs/libpng",
        peak=np.iinfo(samples.dtype).max,
        orientation=orientation,
        camera=camera,
        exif=exif,
        frame_count=int.from_bytes(chunks[b"acTL"][:4]) if b"acTL" in chunks else 1,
    )


def _read_chunks(data: bytes) -> dict[bytes, bytes]:
    """The EXIF and animation chunks, once the size is checked and the last chunk is found."""
    chunks: dict[bytes, bytes] = {}
    offset = 8
    while offset + _CHUNK_HEAD.size <= len(data):
        length, kind = _CHUNK_HEAD.unpack_from(data, offset)
        start = offset + _CHUNK_HEAD.size
        if kind == b"IEND":
            return chunks
        if not kind.isalpha() or start + length > len(data):
            break
        if kind == b"IHDR" and data[start + length + 8 : start + length + 12].isalpha():
            check_dimensions(*struct.unpack_from(">II", data, start))
        elif kind in (b"eXIf", b"acTL"):
            chunks[kind] = data[start : start + length]
        offset = start + length + 4
    raise ImageRefusedError(Reason.INCOMPLETE, "the PNG has no end marker")
