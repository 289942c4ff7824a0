"""What a format's reader returns, and the way from there to 8-bit RGB as it is displayed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.limits import check_dimensions

if TYPE_CHECKING:
    from pydicom import Dataset

Samples = NDArray[Any]

_SENSOR_PEAKS = (255, 1023, 4095, 16383)
# For each EXIF orientation: whether to transpose, then OpenCV's flip code.
_TURNS = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}


@dataclass(frozen=True)
class Raster:
    """A file's first picture, as stored."""

    samples: Samples
    """(H, W) or (H, W, C): grey, grey and alpha, RGB, or RGB and alpha."""
    decoder: str
    peak: int = 255
    """The sample value that the file calls white."""
    is_inverted: bool = False
    orientation: int = 1
    frame_count: int = 1
    camera: str | None = None
    exif: bytes | None = None
    """The EXIF block, which for a TIFF is the whole file."""
    unguarded: Samples | None = None
    """Where the format cannot show an unfinished copy: the samples last in the file, in order."""
    header: "Dataset | None" = None
    pixel_aspect_ratio: float = 1.0
    """A pixel's height over its width."""

    @property
    def is_grey(self) -> bool:
        return self.samples.ndim == 2 or self.samples.shape[2] < 3

    def to_rgb(self) -> NDArray[np.uint8]:
        """(H, W, 3) uint8, upright, in square pixels. Plain 8-bit RGB is not copied."""
        pixels = _to_eight_bits(self.samples, self.peak)
        if self.is_inverted:
            pixels = cv2.bitwise_not(pixels)
        if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
            pixels = _lay_on_black(pixels)
        if self.pixel_aspect_ratio != 1:
            pixels = _to_square_pixels(pixels, self.pixel_aspect_ratio)
        transpose, flip = _TURNS.get(self.orientation, (False, None))
        if transpose:
            pixels = cv2.transpose(pixels)
        if flip is not None:
            pixels = cv2.flip(pixels, flip)
        if self.is_grey:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        return np.ascontiguousarray(pixels)


def is_out_of_memory(error: Exception) -> bool:
    """Whether an error, from Python or a library, means that memory ran out."""
    is_opencvs = isinstance(error, cv2.error) and error.code == cv2.Error.StsNoMem
    return is_opencvs or isinstance(error, MemoryError)


def is_our_fault(error: Exception) -> bool:
    """Whether an error from a reader lies with the machine or the installation, not the file."""
    return is_out_of_memory(error) or isinstance(error, ImportError)


def as_refusal(error: Exception, format_name: str, data: bytes) -> ImageRefusedError:
    """The refusal for an error that came from reading `data`, a whole file.

    Each codec has errors of its own for bad data. Their text can quote the file, so it is left out.
    """
    if isinstance(error, ImageRefusedError):
        return error
    reason = Reason.INCOMPLETE if data.endswith(bytes(512)) else Reason.DAMAGED
    return ImageRefusedError(reason, f"the {format_name} cannot be decoded")


def _to_eight_bits(samples: Samples, peak: int) -> Samples:
    if samples.dtype == np.uint8 and peak == 255:
        return samples
    if samples.dtype != np.uint8:
        wide = samples.dtype.kind == "u" and samples.dtype.itemsize == 2
        samples = samples.astype(np.uint16 if wide else np.float32, order="C", copy=False)
    if peak > _SENSOR_PEAKS[-1]:
        # Cameras put 10, 12 or 14 bits into 16-bit samples without saying so.
        has_alpha = samples.ndim == 3 and samples.shape[2] in (2, 4)
        colours = samples[..., :-1] if has_alpha else samples
        brightest = colours.max()
        peak = next((sensor for sensor in _SENSOR_PEAKS if _fits(colours, sensor, brightest)), peak)
    return cv2.convertScaleAbs(samples, alpha=255 / peak)


def _fits(samples: Samples, peak: int, brightest: float) -> bool:
    """Whether the photograph stays within `peak`, leaving aside what was drawn on it later."""
    if brightest <= peak:
        return True
    # The sparse look settles nearly every picture, at a fraction of the cost.
    return all(_is_only_drawn_above(part, peak, brightest) for part in (samples[::7, ::7], samples))


def _is_only_drawn_above(samples: Samples, peak: int, brightest: float) -> bool:
    """A highlight fades away above `peak`. A label lies far above it, and mostly at one level."""
    lit, above, far_above, at_top = (
        np.count_nonzero(samples > level) for level in (peak / 32, peak, 2 * peak, brightest * 0.99)
    )
    return bool(above - far_above <= far_above / 2 and above - at_top < (lit - above) / 10)


def _to_square_pixels(pixels: Samples, aspect_ratio: float) -> Samples:
    """Stretch the coarser axis, so that no detail is lost."""
    height, width = pixels.shape[:2]
    size = round(width / min(1, aspect_ratio)), round(height * max(1, aspect_ratio))
    check_dimensions(*size)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)


def _lay_on_black(pixels: Samples) -> Samples:
    """Drop the alpha channel. What it hid must stay hidden, for it can be anything."""
    *colours, alpha = cv2.split(pixels)
    # An alpha of zero throughout is padding, not transparency.
    if alpha.min() < 255 and alpha.any():
        colours = [cv2.multiply(colour, alpha, scale=1 / 255) for colour in colours]
    return cv2.merge(colours)
