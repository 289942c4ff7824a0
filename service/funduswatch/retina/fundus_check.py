"""Judge whether a picture looks like a retina, on a thumbnail, in about a millisecond.

Colour, sharpness and even vessels may all be missing from a poor fundus photograph. What remains
is a smooth picture inside a camera's round aperture, so that is enough. Without the aperture
a picture must show more: the less it has of the retina's colour, the clearer its vessels must be.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

THUMBNAIL_PX = 96
_CLOSE_UP_PX = 256
_SQUARE = np.ones((3, 3), np.uint8)

# Change in log brightness per thumbnail pixel, at the 50th, 90th and 97th percentile. A retina's
# green, and so a grey picture of it, is rougher than its red.
_MAX_SLOPES = (0.042, 0.095, 0.22)
_MAX_SLOPES_GREY = (0.045, 0.135, 0.24)
_MAX_SLOPES_UNFRAMED = (0.027, 0.1, 0.15)
_MAX_SLOPES_WITH_VESSELS = (0.06, 0.17, 0.3)
_MAX_FLAT = 0.3
# Dense haze leaves a real retina nearly even.
_MAX_FLAT_IN_APERTURE = 0.97
_MAX_SURROUND_SPREAD = 0.12
_PAPER_LEVEL = 200

# Warmth is (red - blue) / (red + green + blue). Dark photographs are slightly bluish.
_MIN_WARMTH = -0.16
_SKIN_WARMTH = 0.08
_RETINA_WARMTH = 0.22


@dataclass(frozen=True)
class _Lines:
    strength: float
    """The curvature of log brightness across the clearest dark lines."""
    dark_over_bright: float
    """About 1 for edges, noise and texture, and more where dark lines prevail."""
    alignment: float
    """0 if they run every way, 1 if they are parallel or form a grid."""

    def are_faint_vessels(self, dark_over_bright: float) -> bool:
        is_present = self.strength > 0.004 and self.dark_over_bright > dark_over_bright
        return is_present and self.alignment < 0.6

    def are_clear_vessels(self) -> bool:
        """Lines stronger than vessels ever are, or better aligned, are ink."""
        return self.are_faint_vessels(1.14) and self.strength < 0.22 and self.alignment < 0.52


def find_objection(
    rgb: NDArray[np.uint8], box: tuple[slice, slice], inside: NDArray[np.bool_], *, is_round: bool
) -> str | None:
    """What speaks against a retina, in a few words, or None.

    `inside` is the field's mask over `rgb[box]`, at `THUMBNAIL_PX` square.
    """
    thumbnail, core = _shrink(rgb[box], THUMBNAIL_PX), _core(inside, THUMBNAIL_PX)
    if np.count_nonzero(core) < THUMBNAIL_PX:
        return "it has no field of view"

    red, green, blue = thumbnail[core].T.astype(np.float32)
    total = red + green + blue + 15
    cool, warmth, warm = _percentiles((red - blue) / total, 10, 50, 90)
    brightness = _brightness(thumbnail)
    shadows, level, highlights = _percentiles(brightness[core], 25, 50, 95)
    if is_round and shadows < 0.15 * highlights:
        # A small pupil or a lid has put much of the field in shadow. Judge it by the rest.
        level = highlights
    smooth = _smooth_log(brightness, level, sigma_px=0.8)
    slope = cv2.magnitude(*(cv2.Sobel(smooth, -1, x, 1 - x, scale=1 / 8) for x in (0, 1)))
    slopes = _percentiles(slope[core], 50, 90, 97)
    is_smooth = all(slopes < (_MAX_SLOPES_GREY if max(-cool, warm) < 0.03 else _MAX_SLOPES))
    surround = _surround_level(rgb, box, inside, level)

    has_aperture = is_round and surround is not None and surround < level
    if _flat_fraction(thumbnail, core) > (_MAX_FLAT_IN_APERTURE if has_aperture else _MAX_FLAT):
        return "it has the flat colours of a drawing or a screen"
    if not is_smooth:
        # Scars and a bare choroid make a real retina rough, and its vessels then speak for it.
        is_fundus = (
            (has_aperture or warmth > _RETINA_WARMTH)
            and all(slopes < _MAX_SLOPES_WITH_VESSELS)
            and _find_lines(rgb[box], inside).are_clear_vessels()
        )
        return None if is_fundus else "it has too many sharp edges"
    if has_aperture:
        return None
    if surround is not None and cool > (_SKIN_WARMTH if is_round else _RETINA_WARMTH):
        return None
    if warmth < _MIN_WARMTH or (level > _PAPER_LEVEL and warmth < _SKIN_WARMTH):
        return "its colours are not a retina's"
    lines = _find_lines(rgb[box], inside)
    if cool > _SKIN_WARMTH and _percentiles((red - green) / total, 10)[0] > 0:
        has_vessels = lines.are_faint_vessels(0.95 if cool > _RETINA_WARMTH else 1.05)
    else:
        has_vessels = lines.are_clear_vessels() and all(slopes < _MAX_SLOPES_UNFRAMED)
    return None if has_vessels else "it shows neither a round field nor vessels"


def _shrink(rgb: NDArray[Any], side_px: int) -> NDArray[Any]:
    """From 16 samples a pixel: enough to calm noise, without reading the whole picture."""
    shrunk = cv2.resize(rgb, (2 * side_px, 2 * side_px))
    return cv2.resize(shrunk, (side_px, side_px), interpolation=cv2.INTER_AREA)


def _core(inside: NDArray[np.bool_], side_px: int) -> NDArray[np.bool_]:
    """The field without its rim, where glare and the aperture's own edge lie."""
    eroded = cv2.erode(inside.view(np.uint8), _SQUARE, iterations=4, borderValue=(0,))
    return np.greater(cv2.resize(eroded, (side_px, side_px), interpolation=cv2.INTER_NEAREST), 0)


def _brightness(rgb: NDArray[Any]) -> NDArray[Any]:
    return cv2.transform(rgb.astype(np.float32), np.array([[0.6, 0.4, 0]], np.float32))


def _smooth_log(plane: NDArray[Any], level: float, sigma_px: float) -> NDArray[Any]:
    """The offset keeps the noise of dark parts from counting as detail."""
    logarithm = cv2.log(plane + np.float32(0.3 * level + 6))
    return np.asarray(cv2.GaussianBlur(logarithm, (0, 0), sigma_px))


def _percentiles(samples: NDArray[Any], *percents: int) -> NDArray[Any]:
    """By rank: `np.percentile` spends longer on its arguments than on so few samples."""
    ranks = np.array(percents) * len(samples) // 100
    ranked: NDArray[Any] = np.sort(samples)[ranks]
    return ranked


def _flat_fraction(thumbnail: NDArray[Any], core: NDArray[np.bool_]) -> float:
    """The share of exactly even colour, leaving out what over- and under-exposure make even."""
    change = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, _SQUARE)
    red, green, blue = np.moveaxis(np.asarray(change, np.uint8), 2, 0)
    exposed = (thumbnail[..., 0] < 250) & (thumbnail[..., 0] > 20)
    return float(np.mean((((red | green | blue) == 0) & exposed)[core]))


def _surround_level(
    rgb: NDArray[Any], box: tuple[slice, slice], inside: NDArray[np.bool_], level: float
) -> float | None:
    """The brightness around the field, or None if there is no surround of one colour."""
    side = THUMBNAIL_PX // 2
    rows, columns = (
        slice(span.start * side // size, -(-span.stop * side // size))
        for span, size in zip(box, rgb.shape, strict=False)
    )
    field = np.zeros((side, side), np.uint8)
    field[rows, columns] = cv2.resize(inside.view(np.uint8), field[rows, columns].shape[::-1])
    outside = _brightness(_shrink(rgb, side))[cv2.dilate(field, _SQUARE) == 0]
    # A small round thing on a plain ground is a lamp or a ball.
    if not 8 <= len(outside) <= 0.85 * field.size:
        return None
    low, middle, high = _percentiles(outside, 20, 50, 80)
    return float(middle) if high - low < _MAX_SURROUND_SPREAD * (level + 30) else None


def _find_lines(rgb: NDArray[Any], inside: NDArray[np.bool_]) -> _Lines:
    green = cv2.extractChannel(_shrink(rgb, _CLOSE_UP_PX), 1).astype(np.float32)
    core = _core(inside, _CLOSE_UP_PX)
    smooth = _smooth_log(green, float(green[core].mean()), sigma_px=1.3)
    xx, xy, yy = (cv2.Sobel(smooth, -1, x, 2 - x)[core] for x in (2, 1, 0))
    # The Hessian's mean, and its unevenness as a number whose angle is twice the line's.
    mean, direction = (xx + yy) / 2, (xx - yy) / 2 + 1j * xy
    # Large where one curvature is strong and the other is not: on a line, but not on a spot.
    lines = np.sign(mean) * np.minimum(np.abs(mean), np.abs(direction))
    bright, clear, dark = _percentiles(lines, 1, 95, 99)
    angles = np.angle(direction[lines >= clear])
    alignment = max(abs(np.exp(1j * turns * angles).mean()) for turns in (1, 2))
    return _Lines(float(dark), float(dark / (1e-3 - min(bright, 0))), float(alignment))
