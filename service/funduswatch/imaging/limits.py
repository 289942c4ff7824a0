"""The largest input that is decoded. A 50-megapixel photograph of 16 bits takes 300 MB."""

from pathlib import Path

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason

MAX_FILE_BYTES = 1 << 30
MAX_PIXELS = 150_000_000


def check_file_size(size_bytes: int) -> None:
    """Raise `ImageRefusedError` for a file of more than `MAX_FILE_BYTES`."""
    if size_bytes > MAX_FILE_BYTES:
        raise ImageRefusedError(Reason.TOO_LARGE, f"the limit is {MAX_FILE_BYTES >> 20} MiB")


def check_dimensions(width_px: int, height_px: int, channels: int = 3) -> None:
    """Refuse from a header's figures, before any memory is set aside for the pixels."""
    if width_px * height_px > MAX_PIXELS:
        raise ImageRefusedError(
            Reason.TOO_LARGE,
            f"{width_px} x {height_px} pixels; the limit is {MAX_PIXELS // 10**6} megapixels",
        )
    if width_px <= 0 or height_px <= 0:
        raise ImageRefusedError(Reason.DAMAGED, "its header gives no size")
    if not 1 <= channels <= 4:
        raise ImageRefusedError(Reason.UNSUPPORTED_FORMAT, f"{channels} colour channels")


def read_file(path: Path) -> bytes:
    """A file's bytes, unless it is too large, or a pipe or device that could block for ever."""
    size_bytes = path.stat().st_size
    if not (path.is_file() or path.is_dir()):
        raise ImageRefusedError(Reason.NOT_A_REGULAR_FILE)
    check_file_size(size_bytes)
    return path.read_bytes()
