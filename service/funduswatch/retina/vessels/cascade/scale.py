"""Measure how wide a photograph's main vessels are, on a thumbnail.

The field's diameter says little about scale: it spans 20° on one camera and 60° on another. The
main vessels are about equally wide in every eye, and some are in view wherever the camera points.
"""

import math
from statistics import NormalDist

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.field import Field
from funduswatch.retina.vessels.view import View

THUMBNAIL_PX = 352

_SIGMA_PX = 3.0
_PERCENTILE = 85
_THINNEST_PX = 3.2
"""What the measurement reads for the thinnest vessels, which a thumbnail blurs and widens."""
_MIN_VESSEL_PIXELS = 200


def thumbnail(rgb: NDArray[np.uint8], field: Field) -> View:
    """Return a view `THUMBNAIL_PX` across, from four samples a pixel of an (H, W, 3) photograph."""
    crop, scale = rgb[field.box], THUMBNAIL_PX / field.diameter_px
    height, width = (max(round(side * scale), 1) for side in crop.shape[:2])
    twice = cv2.resize(crop, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    inside = field.mask_at((height, width), field.box)
    small = np.asarray(cv2.resize(twice, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    return View(small, inside, field, THUMBNAIL_PX)


def main_vessel_width_px(probability: NDArray[np.uint8]) -> float | None:
    """Return the width of the wider vessels in an (H, W) probability, 0..255.

    A Gaussian blur leaves more of a wide line than of a thin one, and the share that is left gives
    the width. The result is None if there are too few vessels to tell.
    """
    vessel = probability > 127
    if np.count_nonzero(vessel) < _MIN_VESSEL_PIXELS:
        return None
    blurred = cv2.GaussianBlur(probability, (0, 0), _SIGMA_PX)[vessel]
    left = (float(np.percentile(blurred, _PERCENTILE)) + 0.5) / 256
    drawn_px = 2 * _SIGMA_PX * NormalDist().inv_cdf((1 + left) / 2)
    return math.sqrt(max(drawn_px**2 - _THINNEST_PX**2, 1))
