"""BMP, GIF and WebP, which Pillow reads as they are."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.formats.exif import read_exif
from funduswatch.imaging.limits import MAX_PIXELS, check_dimensions
from funduswatch.imaging.raster import Raster

_WEBP_HOLE = bytes(512)


def read(data: bytes) -> Raster:
    """The first picture in a file's bytes. Raises `ImageRefusedError`."""
    _require_end(data)
    try:
        with Image.open(io.BytesIO(data), formats=["BMP", "GIF", "WEBP"]) as image:
            check_dimensions(*image.size)
            frames = getattr(image, "n_frames", 1)
            image.load()
            orientation, camera = read_exif(exif := image.info.get("exif"))
            plain = image.mode in ("L", "RGB", "RGBA")
            samples = np.asarray(image if plain else image.convert("RGB"))
            is_bmp = image.format == "BMP"
    except Image.DecompressionBombError as error:
        limit = f"the limit is {MAX_PIXELS // 10**6} megapixels"
        raise ImageRefusedError(Reason.TOO_LARGE, limit) from error
    except OSError as error:
        if "truncated" not in str(error).lower():
            raise
        raise ImageRefusedError(Reason.INCOMPLETE, "it ends before its last pixel") from error
    # A BMP stores its bottom row first, unless its height is negative.
    in_file_order = samples if is_bmp and data[25] & 0x80 else samples[::-1]
    return Raster(
        samples,
        "Pillow",
        orientation=orientation,
        camera=camera,
        exif=exif,
        frame_count=frames,
        unguarded=in_file_order if is_bmp else None,
    )


def pixels_of(image: object) -> NDArray[Any]:
    """The samples of an opened Pillow image, upright as its EXIF data has it displayed."""
    if not isinstance(image, Image.Image):
        raise TypeError(
            f"expected a path, bytes, a Pillow image or an array, not {type(image).__name__}"
        )
    check_dimensions(*image.size)
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):
        return np.asarray(upright).clip(0, 2**16 - 1).astype(np.uint16)
    is_plain = upright.mode in ("L", "F", "RGB", "RGBA")
    return np.asarray(upright if is_plain else upright.convert("RGBA"))


def _require_end(data: bytes) -> None:
    if data.startswith(b"GIF") and not data.rstrip(b"\0").endswith(b"\0;"):
        raise ImageRefusedError(Reason.INCOMPLETE, "the GIF has no end marker")
    if data.startswith(b"RIFF"):
        end = 8 + int.from_bytes(data[4:8], "little")
        if end > len(data) or data.endswith(_WEBP_HOLE, 0, end):
            raise ImageRefusedError(Reason.INCOMPLETE, "the WebP's last part is missing")
