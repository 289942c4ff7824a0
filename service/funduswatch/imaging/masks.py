"""Label masks, as people and annotation tools really save them."""

from functools import reduce
from typing import Any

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
    return mask_from_array(raster.to_rgb())


def mask_from_array(pixels: NDArray[Any]) -> NDArray[np.bool_]:
    """As `decode_mask`, for (H, W), RGB or RGBA, as booleans, integers or chances from 0 to 1."""
    if pixels.ndim not in (2, 3):
        raise ValueError(f"expected a mask of (H, W) or (H, W, 3), not {pixels.shape}")
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        pixels = pixels[..., :-1] * (pixels[..., -1:] > pixels[..., -1].max() / 2)
    levels = pixels if pixels.ndim == 2 else reduce(np.maximum, np.moveaxis(pixels, 2, 0))
    if levels.dtype.kind == "f" and levels.max() <= 1:
        levels = levels > 0.5
    darkest, brightest = int(levels.min()), int(levels.max())
    if darkest == brightest:
        return np.full(levels.shape, brightest == 1 or brightest > 127)
    cut = darkest if brightest <= _MAX_CLASS_NUMBER else (darkest + brightest) // 2
    mask: NDArray[np.bool_] = levels > cut
    return mask
