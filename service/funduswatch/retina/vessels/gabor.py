"""`gabor`: a random forest on 199 filter responses of the green channel."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from funduswatch.forest.compiled import kernel
from funduswatch.forest.walk import Lookup
from funduswatch.retina.vessels.random_forest import ForestParameters, Pixels, RandomForestMethod
from funduswatch.retina.vessels.view import View

ANGLES = 12
SIGMAS_PX = (1.2, 2.0, 3.2, 5.0)
WAVELENGTHS_PX = (4.5, 7.0, 11.0, 20.0)
_FEATURES = 7 + ANGLES * len(SIGMAS_PX) * len(WAVELENGTHS_PX)
_MEAN_LEVEL = 90
"""Every field is brought to this exposure, which is about DRIVE's."""

_DERIVATIVES = tuple(
    np.array(mask, np.float32)
    for mask in (
        [[1, 0], [0, -1]],  # Roberts
        [[0, 1], [-1, 0]],
        [[1, 2, 1], [0, 0, 0], [-1, -2, -1]],  # Sobel
        [[1, 0, -1], [2, 0, -2], [1, 0, -1]],
        [[0, -1, 0], [-1, 4, -1], [0, -1, 0]],  # Laplacian
    )
)


class GaborParameters(ForestParameters):
    """The paper's settings, and how many pixels to fit on."""

    trees: Annotated[int, Field(ge=1, le=1000)] = 100
    features_per_node: Annotated[int, Field(ge=1)] = 14
    criterion: Literal["gini", "entropy"] = "entropy"
    vessel_weight: Annotated[float, Field(gt=0)] = 3
    samples: Annotated[int, Field(ge=100)] = 200_000


class Gabor(RandomForestMethod[GaborParameters]):
    """Every pixel of the field is classified, with no post-processing."""

    parameter_type = GaborParameters

    @staticmethod
    def feature_count(parameters: GaborParameters) -> int:
        return _FEATURES

    @staticmethod
    def features(view: View, parameters: GaborParameters) -> Pixels:
        return describe(view, gabor_responses)


def describe(view: View, bank: Callable[[NDArray[np.float32]], Iterator[NDArray[Any]]]) -> Pixels:
    """Return the field's pixels with 7 plain features and the (H, W) responses of `bank`."""
    green = view.masked_rgb()[..., 1].astype(np.float32)
    exposure = max(cv2.mean(green, view.inside.view(np.uint8))[0], 1)
    green = np.minimum(green * np.float32(_MEAN_LEVEL / exposure), 255)
    stack = np.empty((_FEATURES, green.size), np.uint8)
    stack[0] = green.ravel()
    xx, yy, xy = (cv2.Sobel(green, -1, *order, scale=0.25) for order in ((2, 0), (0, 2), (1, 1)))
    _squeeze(-np.log(np.abs(xx * yy - xy * xy) + np.float32(1e-3)).ravel(), 4, stack[1])
    for plane, mask in zip(stack[2:7], _DERIVATIVES, strict=True):
        _squeeze(cv2.filter2D(green, -1, mask).ravel(), 16, plane)
    for plane, response in zip(stack[7:], bank(green), strict=True):
        _squeeze(response.ravel(), 1.5, plane)
    index = np.flatnonzero(view.inside)
    offsets = np.arange(_FEATURES, dtype=np.uint32) * np.uint32(green.size)
    return Pixels(index, Lookup(stack.ravel(), index.astype(np.uint32), offsets))


def envelope(sigma_px: float) -> NDArray[np.float64]:
    """Return one axis of a filter's Gaussian, reaching 2.5 sigma each way and summing to 1."""
    reach = int(np.ceil(2.5 * sigma_px))
    return np.asarray(cv2.getGaussianKernel(2 * reach + 1, sigma_px).ravel(), np.float64)


def gabor_responses(green: NDArray[np.float32]) -> Iterator[NDArray[Any]]:
    """Yield each Gabor filter's response, less its response to flat light.

    The order is by sigma, then wavelength, then the angles 0°, 15°, 165°, 30°, 150° ... 90°.
    Since cos(ax ± by) = cos ax · cos by ∓ sin ax · sin by, two separable filters give the
    responses at an angle and at its mirror image.
    """
    for sigma in SIGMAS_PX:
        bell = envelope(sigma)
        positions = np.arange(len(bell)) - len(bell) // 2
        flat = cv2.sepFilter2D(green, -1, bell, bell)
        for wavelength in WAVELENGTHS_PX:
            phase = 2 * np.pi * positions / wavelength
            for step in range(ANGLES // 2 + 1):
                angle = np.pi * step / ANGLES
                x, y = (bell * np.exp(1j * phase * part) for part in (np.cos(angle), np.sin(angle)))
                even = cv2.sepFilter2D(green, -1, x.real, y.real)
                cv2.scaleAdd(flat, -x.real.sum() * y.real.sum(), even, dst=even)
                if step in (0, ANGLES // 2):
                    yield even
                else:
                    odd = cv2.sepFilter2D(green, -1, x.imag, y.imag)
                    yield even - odd
                    yield even + odd


@kernel
def _squeeze(values: NDArray[Any], half: float, out: NDArray[np.uint8]) -> None:
    """Map values to bytes in order, finest near zero. Half of the bytes lie within ±`half`."""
    f32 = np.float32
    for i in range(len(values)):
        out[i] = np.uint8(f32(128) + f32(127) * values[i] / (abs(values[i]) + f32(half)))
