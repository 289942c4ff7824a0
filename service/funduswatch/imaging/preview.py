"""Small copies of our own overlays, for the review page."""

import io

from PIL import Image


def thumbnail_jpeg(overlay_jpeg: bytes, side_px: int) -> bytes:
    """The JPEG shrunk to fit a square."""
    with Image.open(io.BytesIO(overlay_jpeg), formats=["JPEG"]) as image:
        # A gap of 1 lets the decoder itself shrink the picture as far as it can.
        image.thumbnail((side_px, side_px), Image.Resampling.BICUBIC, reducing_gap=1)
        small = io.BytesIO()
        image.save(small, "JPEG", quality=85, subsampling=0)
    return small.getvalue()
