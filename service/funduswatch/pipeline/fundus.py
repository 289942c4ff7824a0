"""Decide whether a picture is a fundus photograph, and find its field."""

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.retina.colour import looks_reddish
from funduswatch.retina.field import Field, find_field
from funduswatch.retina.fundus_check import THUMBNAIL_PX, find_objection
from funduswatch.retina.layout import Box, find_layouts

_MIN_SIDE_PX = 200
_MIN_FIELD_PX = 150
_BLANK_RANGE = 8


def find_fundus(rgb: NDArray[np.uint8]) -> Field:
    """The field of view. Raises `ImageRefusedError` unless the picture shows one retina."""
    height, width = rgb.shape[:2]
    if min(height, width) < _MIN_SIDE_PX:
        detail = f"{width} x {height} pixels; each side needs {_MIN_SIDE_PX}"
        raise ImageRefusedError(Reason.TOO_SMALL, detail)
    field = find_field(rgb)
    objection = _objection(rgb, field)
    accepted = None if objection else field
    if any(_are_photographs(rgb, boxes, accepted) for boxes in find_layouts(rgb, field)):
        raise ImageRefusedError(Reason.SEVERAL_PHOTOGRAPHS)
    if field is None or objection:
        raise _refusal(rgb, objection)
    if field.diameter_px < _MIN_FIELD_PX:
        detail = f"its field is {field.diameter_px:.0f} pixels wide"
        raise ImageRefusedError(Reason.TOO_SMALL, detail)
    return field


def _objection(rgb: NDArray[np.uint8], field: Field | None) -> str:
    """What speaks against a retina. Empty if nothing does."""
    if field is None:
        return "it has no field of view"
    inside = field.mask_at((THUMBNAIL_PX, THUMBNAIL_PX), field.box)
    return find_objection(rgb, field.box, inside, is_round=field.is_round) or ""


def _are_photographs(rgb: NDArray[np.uint8], boxes: list[Box], accepted: Field | None) -> bool:
    """Whether one part shows a retina, and another does too or at least has its colour.

    A part also counts if it would be measured within `accepted`, the field of the whole picture.
    """
    is_retina = [
        (accepted is not None and _holds_centre(accepted, box))
        or not _objection(rgb[box], find_field(rgb[box]))
        for box in boxes
    ]
    is_alike = [one or looks_reddish(rgb[box]) for one, box in zip(is_retina, boxes, strict=True)]
    return any(is_retina) and sum(is_alike) > 1


def _holds_centre(field: Field, box: Box) -> bool:
    y, x = ((span.start + span.stop) / 2 for span in box)
    return cv2.pointPolygonTest(field.outline_px.astype(np.float32), (x, y), False) > 0


def _refusal(rgb: NDArray[np.uint8], objection: str) -> ImageRefusedError:
    if np.ptp(rgb[::8, ::8], axis=(0, 1)).max() <= _BLANK_RANGE:
        return ImageRefusedError(Reason.BLANK)
    return ImageRefusedError(Reason.NOT_FUNDUS, objection)
