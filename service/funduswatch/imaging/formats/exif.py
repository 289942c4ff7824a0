"""The two things that we take from EXIF: which way is up, and the camera."""

import struct

from PIL import ExifTags, Image


def read_exif(block: bytes | None) -> tuple[int, str | None]:
    """The orientation (1 to 8) and the camera. Viewers ignore a broken block, and so do we."""
    if not block:
        return 1, None
    tags = Image.Exif()
    try:
        tags.load(block)
        orientation = int(tags.get(ExifTags.Base.Orientation, 1))
        return orientation, name_camera(tags.get(ExifTags.Base.Make), tags.get(ExifTags.Base.Model))
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return 1, None


def name_camera(make: object, model: object) -> str | None:
    """Maker and model as one short printable name, without saying the maker twice."""
    maker, name = (
        "".join(filter(str.isprintable, part)).strip() if isinstance(part, str) else ""
        for part in (make, model)
    )
    if maker and not name.casefold().startswith(maker.split()[0].casefold()):
        name = f"{maker} {name}".strip()
    return name[:128] or None
