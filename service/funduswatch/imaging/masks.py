"""Label masks, as people and annotation tools really save them."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.decode import read_raster

# Levels up to this are class numbers rather than shades of grey.
_MAX_CLASS_NUMBER = 8


def decode_mask(data: bytes) -> NDArray[np.bool_]:
    """(H, W), True where the mask is bright or coloured. Raises `ImageRefusedError`."""
    _, raster = read_raster(data)
    if raster.frame_count > 1:
        raise ImageRefusedError(Reason.MULTI_FRAME, f"{raster.frame_count} or more")
    red, green, blue = np.moveaxis(raster.to_rgb(), 2, 0)
    levels = np.maximum(np.maximum(red, green), blue)
    darkest, brightest = int(levels.min()), int(levels.max())
    if darkest == brightest:
        return np.full(levels.shape, brightest == 1 or brightest > 127)
    cut = darkest if brightest <= _MAX_CLASS_NUMBER else (darkest + brightest) // 2
    mask: NDArray[np.bool_] = levels > cut
    return mask
