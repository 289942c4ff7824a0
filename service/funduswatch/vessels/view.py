"""The field cut out of a photograph and resized to the diameter that a method works at."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.vessels.field import Field


@dataclass(frozen=True, eq=False)
class View:
    """A photograph at working size."""

    rgb: NDArray[np.uint8]
    """(H, W, 3). What lies outside the field is as the camera left it."""
    inside: NDArray[np.bool_]
    field: Field
    diameter_px: float

    def masked_rgb(self) -> NDArray[np.uint8]:
        """The picture on black, whatever the camera's surround."""
        return np.asarray(cv2.bitwise_and(self.rgb, self.rgb, mask=self.inside.view(np.uint8)))

    def reduce(self, mask: NDArray[np.bool_]) -> NDArray[np.uint8]:
        """How much of each working pixel a mask of the image's size covers, 0..255."""
        return resize(mask[self.field.box] * np.uint8(255), self.inside.shape)


def make_view(rgb: NDArray[np.uint8], field: Field, diameter_px: float) -> View:
    """Resize the field of an (H, W, 3) photograph so that it is `diameter_px` across."""
    crop = rgb[field.box]
    scale = diameter_px / field.diameter_px
    shape = max(round(crop.shape[0] * scale), 1), max(round(crop.shape[1] * scale), 1)
    return View(resize(crop, shape), field.mask_at(shape, field.box), field, diameter_px)


def resize(pixels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Resize without aliasing, several times faster than OpenCV's general area filter."""
    height, width = shape[:2]
    if pixels.shape[1] <= width:
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC))
    # Interpolate to the target times a power of two, where exact halvings are quick.
    halvings = int(np.log2(pixels.shape[1] / width) + 0.5)
    size = width << halvings, height << halvings
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
    for _ in range(halvings):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return pixels
