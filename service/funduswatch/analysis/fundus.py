"""Decide whether a picture is a fundus photograph, and find its field."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.errors import ImageRefusedError
from funduswatch.reasons import Reason
from funduswatch.vessels.field import Field, find_field

MIN_SIDE_PX = 200


def find_fundus(rgb: NDArray[np.uint8]) -> Field:
    """The field of view. Raises `ImageRefusedError` if the picture shows no retina."""
    height, width = rgb.shape[:2]
    if min(height, width) < MIN_SIDE_PX:
        detail = f"{width} x {height} pixels; each side needs {MIN_SIDE_PX}"
        raise ImageRefusedError(Reason.TOO_SMALL, detail)
    field = find_field(rgb)
    if field is None:
        raise ImageRefusedError(Reason.BLANK)
    return field
