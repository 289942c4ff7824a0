"""The output files' formats."""

import io
import struct

import cv2
import numpy as np
import simplejpeg
from isal import isal_zlib
from numpy.typing import NDArray
from PIL import Image

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_FILTER_UP = 2
_GREY, _INDEXED = 0, 3


def encode_jpeg(rgb: NDArray[np.uint8], quality: int = 88, chroma: str = "422") -> bytes:
    """Baseline JPEG of an (H, W, 3) picture. With 4:2:2 chroma, DICOM can carry it as it is."""
    data: bytes = simplejpeg.encode_jpeg(
        np.ascontiguousarray(rgb), quality, colorsubsampling=chroma, fastdct=True
    )
    return data


def encode_png(
    plane: NDArray[np.uint8] | NDArray[np.bool_], palette: NDArray[np.uint8] | None = None
) -> bytes:
    """8-bit PNG of an (H, W) array: grey, with True as 255, or indices into an (N, 3) `palette`.

    The few chunks are written here so that ISA-L can compress the rows. OpenCV and Pillow spend
    longer on a result's PNGs than the decoder and the overlay take together. `republish`
    knows a mask by its file's hash, so a mask's bytes must stay as they are.
    """
    height, width = plane.shape
    levels = plane.view(np.uint8)
    rows = np.empty((height, width + 1), np.uint8)
    rows[:, 0] = _FILTER_UP
    if plane.dtype == np.bool_:
        # In bytes 255 is -1, so subtracting the other way round scales 1 to 255 for free.
        np.negative(levels[0], out=rows[0, 1:])
        np.subtract(levels[:-1], levels[1:], out=rows[1:, 1:])
    else:
        rows[0, 1:] = levels[0]
        np.subtract(levels[1:], levels[:-1], out=rows[1:, 1:])
    colour_type = _GREY if palette is None else _INDEXED
    chunks = {b"IHDR": struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0)}
    if palette is not None:
        chunks[b"PLTE"] = palette.tobytes()
    chunks |= {b"IDAT": isal_zlib.compress(rows.data, 1), b"IEND": b""}
    return _PNG_SIGNATURE + b"".join(_chunk(kind, body) for kind, body in chunks.items())


def _chunk(kind: bytes, body: bytes) -> bytes:
    checksum = isal_zlib.crc32(body, isal_zlib.crc32(kind))
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)


def thumbnail_jpeg(overlay_jpeg: bytes, side_px: int) -> bytes:
    """The JPEG shrunk to fit a square."""
    with Image.open(io.BytesIO(overlay_jpeg), formats=["JPEG"]) as image:
        # A gap of 1 lets the decoder itself shrink the picture as far as it can.
        image.thumbnail((side_px, side_px), Image.Resampling.BICUBIC, reducing_gap=1)
        small = io.BytesIO()
        image.save(small, "JPEG", quality=85, subsampling=0)
    return small.getvalue()


def encode_preview(rgb: NDArray[np.uint8], side_px: int = 1200) -> bytes:
    """A JPEG of an (H, W, 3) picture, made smaller if its longer side is above `side_px`."""
    zoom = min(1, side_px / max(rgb.shape[:2]))
    small = cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    return encode_jpeg(np.asarray(small, np.uint8))
