"""An original as a browser can show it."""

from funduswatch.core.errors import ImageRefusedError
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.pipeline.metadata import Refusal


def display_jpeg(data: bytes) -> bytes | Refusal:
    """Turn a file's bytes into a JPEG of the size of its masks, or into the reason why not."""
    try:
        return encode_jpeg(decode_image(data).rgb, quality=92)
    except ImageRefusedError as error:
        return Refusal.from_error(error)
