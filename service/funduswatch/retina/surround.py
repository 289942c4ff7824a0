"""Turn a white or coloured surround black, so that one search finds every field."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_WHITE = 232
_CORNER_PX = 6


def has_white_surround(thumbnail: NDArray[Any]) -> bool:
    """Whether the corners hold white, whole or in speckles."""
    height, width = thumbnail.shape[:2]
    rows, columns = np.r_[: height // 6, -(height // 6) : 0], np.r_[: width // 6, -(width // 6) : 0]
    corners = thumbnail[rows][:, columns]
    return bool(np.count_nonzero(_white(corners)) > 0.01 * len(rows) * len(columns))


def without_white(thumbnail: NDArray[Any]) -> NDArray[Any]:
    """Black out white. A hole that this leaves inside the field does not move its border."""
    return np.where(_white(thumbnail)[..., None] > 0, np.uint8(0), thumbnail)


def without_flat_surround(thumbnail: NDArray[Any]) -> NDArray[Any] | None:
    """Black out a light colour that at least three corners share. None if there is none."""
    height, width = thumbnail.shape[:2]
    patches = {
        (x + _CORNER_PX // 2, y + _CORNER_PX // 2): thumbnail[y:, x:][:_CORNER_PX, :_CORNER_PX]
        for x in (1, width - _CORNER_PX - 1)
        for y in (1, height - _CORNER_PX - 1)
    }
    means = np.array([patch.mean(axis=(0, 1)) for patch in patches.values()])
    colour = np.median(means, axis=0)
    alike = np.abs(means - colour).max(axis=1) <= 4
    if alike.sum() < 3 or colour.max() <= 40:
        return None
    noise = np.median([patch.std(axis=(0, 1)).max() for patch in patches.values()])
    tolerance = 10 + 3 * noise
    near = cv2.inRange(thumbnail, colour - tolerance, colour + tolerance)
    _, parts = cv2.connectedComponents(near, connectivity=4)
    surround = np.isin(parts, [parts[y, x] for x, y in patches if parts[y, x]])
    return np.where(surround[..., None], np.uint8(0), thumbnail)


def _white(pixels: NDArray[Any]) -> NDArray[Any]:
    return cv2.inRange(pixels, np.full(3, _WHITE), np.full(3, 255))
