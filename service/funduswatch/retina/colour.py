"""Tell from its pixels whether a picture is grey, however its file stores it."""

import numpy as np
from numpy.typing import NDArray

# JPEG leaves this much colour in a grey picture that was saved as RGB.
_TOLERANCE = 3


def looks_grey(rgb: NDArray[np.uint8]) -> bool:
    """Whether an (H, W, 3) picture is grey, but for a coloured label or mark."""
    return bool((np.ptp(_sample(rgb), axis=1) > _TOLERANCE).mean() < 0.02)


def looks_reddish(rgb: NDArray[np.uint8]) -> bool:
    """Whether a fair part of an (H, W, 3) picture is reddish, as a retina in white light is."""
    red, green, _ = _sample(rgb).T.astype(int)
    return bool(np.count_nonzero(red > green + _TOLERANCE) > 0.15 * np.count_nonzero(green > 12))


def _sample(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    step = max(1, min(rgb.shape[:2]) // 32)
    return rgb[::step, ::step].reshape(-1, 3)
