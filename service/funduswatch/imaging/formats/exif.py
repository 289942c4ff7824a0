"""What we take from EXIF: which way is up, the camera, and when the photograph was taken."""

import struct
from collections import ChainMap
from typing import BinaryIO

from PIL import ExifTags, Image

_TAG = ExifTags.Base
_BROKEN = (SyntaxError, ValueError, TypeError, OSError, struct.error)
# Never DateTime, which any editor sets when it saves.
_TIMES = (
    (_TAG.DateTimeOriginal, _TAG.OffsetTimeOriginal),
    (_TAG.DateTimeDigitized, _TAG.OffsetTimeDigitized),
)
_MAX_TIME_CHARACTERS = 32


def read_exif(block: bytes | None) -> tuple[int, str | None]:
    """The orientation (1 to 8) and the camera. Viewers ignore a broken block, and so do we."""
    if not block:
        return 1, None
    tags = Image.Exif()
    try:
        tags.load(block)
        camera = name_camera(tags.get(_TAG.Make), tags.get(_TAG.Model))
        return int(tags.get(_TAG.Orientation, 1)), camera
    except _BROKEN:
        return 1, None


def time_in_block(block: bytes) -> str | None:
    """YYYY:MM:DD HH:MM:SS and any offset, as the camera wrote them into EXIF or a TIFF."""
    tags = Image.Exif()
    try:
        tags.load(block)
        return _time(tags)
    except _BROKEN:
        return None


def read_exif_time(file: BinaryIO) -> str | None:
    """The same from the file of a picture that is known to decode."""
    try:
        with Image.open(file, formats=["JPEG", "PNG", "TIFF", "WEBP"]) as image:
            return _time(image.getexif())
    except (*_BROKEN, Image.DecompressionBombError):
        return None


def _time(tags: Image.Exif) -> str | None:
    # Some writers of TIFF put these among the main tags.
    found = ChainMap(tags.get_ifd(ExifTags.IFD.Exif), tags)
    for tag_pair in _TIMES:
        time, offset = (_printable(found.get(tag)) for tag in tag_pair)
        if time.strip("0: "):
            return (time + offset)[:_MAX_TIME_CHARACTERS]
    return None


def _printable(value: object) -> str:
    return "".join(filter(str.isprintable, value)).strip() if isinstance(value, str) else ""


def name_camera(make: object, model: object) -> str | None:
    """Maker and model as one short printable name, without saying the maker twice."""
    maker, name = _printable(make), _printable(model)
    if maker and not name.casefold().startswith(maker.split()[0].casefold()):
        name = f"{maker} {name}".strip()
    return name[:128] or None
