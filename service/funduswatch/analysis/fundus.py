"""Decide whether a picture is a fundus photograph, and find its field."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.errors import ImageRefusedError
from funduswatch.measures.likeness import THUMBNAIL_PX, find_objection
from funduswatch.reasons import Reason
from funduswatch.vessels.field import Field, find_field

_MIN_SIDE_PX = 200
_MIN_FIELD_PX = 150
_BLANK_RANGE = 8


def find_fundus(rgb: NDArray[np.uint8]) -> Field:
    """The field of view. Raises `ImageRefusedError` if the picture shows no retina."""
    height, width = rgb.shape[:2]
    if min(height, width) < _MIN_SIDE_PX:
        detail = f"{width} x {height} pixels; each side needs {_MIN_SIDE_PX}"
        raise ImageRefusedError(Reason.TOO_SMALL, detail)
    field = find_field(rgb)
    if field is None:
        raise _refusal(rgb, "it has no field of view")
    inside = field.mask_at((THUMBNAIL_PX, THUMBNAIL_PX), field.box)
    if objection := find_objection(rgb, field.box, inside, is_round=field.is_round):
        raise _refusal(rgb, objection)
    if field.diameter_px < _MIN_FIELD_PX:
        detail = f"its field is {field.diameter_px:.0f} pixels wide"
        raise ImageRefusedError(Reason.TOO_SMALL, detail)
    return field


def _refusal(rgb: NDArray[np.uint8], objection: str) -> ImageRefusedError:
    if np.ptp(rgb[::8, ::8], axis=(0, 1)).max() <= _BLANK_RANGE:
        return ImageRefusedError(Reason.BLANK)
    return ImageRefusedError(Reason.NOT_FUNDUS, objection)
