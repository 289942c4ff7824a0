"""PPM and PGM, binary or plain text, with any maximum value."""

import re

import numpy as np

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.limits import check_dimensions
from funduswatch.imaging.raster import Raster

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_HEADER = re.compile(rb"P([2356])" + _NUMBER * 3 + rb"\s")
_COMMENT = re.compile(rb"#[^\r\n]*")


def read(data: bytes) -> Raster:
    """The picture in a PPM's or PGM's bytes. Raises `ImageRefusedError`."""
    header = _HEADER.match(data)
    if not header:
        short = len(data) < 256 or data.endswith(b"\0")
        raise ImageRefusedError(Reason.INCOMPLETE if short else Reason.DAMAGED, "no PPM header")
    kind, width, height, peak = map(int, header.groups())
    check_dimensions(width, height)
    if not 0 < peak < 65536:
        raise ImageRefusedError(Reason.DAMAGED, "the PPM's maximum value is out of range")
    shape = (height, width, 3 if kind in (3, 6) else 1)
    reader = _read_text if kind in (2, 3) else _read_binary
    return reader(data, header.end(), shape, peak)


def _read_binary(data: bytes, offset: int, shape: tuple[int, int, int], peak: int) -> Raster:
    dtype = np.dtype(">u2" if peak > 255 else "u1")
    count = int(np.prod(shape))
    spare_bytes = len(data) - offset - count * dtype.itemsize
    if spare_bytes < 0:
        raise ImageRefusedError(Reason.INCOMPLETE, f"{-spare_bytes} bytes are missing")
    if spare_bytes > 0 and data[offset - 1 : offset + 1] == b"\r\n":
        # A header written on Windows. Read by the letter, it would shift every colour.
        offset += 1
    samples = np.frombuffer(data, dtype, count, offset).reshape(shape)
    frames = 2 if _HEADER.match(data, offset + samples.nbytes) else 1
    return Raster(samples, "numpy", peak, frame_count=frames, unguarded=samples)


def _read_text(data: bytes, offset: int, shape: tuple[int, int, int], peak: int) -> Raster:
    if data.find(b"\0", offset) >= 0:
        raise ImageRefusedError(Reason.INCOMPLETE, "a part of the PPM is zeros")
    values = np.fromstring(_COMMENT.sub(b"", data[offset:]), np.uint16, sep=" ")
    if values.size < np.prod(shape):
        raise ImageRefusedError(Reason.INCOMPLETE, "the PPM ends before its last pixel")
    return Raster(values.reshape(shape), "numpy", peak)
