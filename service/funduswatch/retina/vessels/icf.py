"""`icf`: a random forest on patches of nine image channels (Fan et al., 2016)."""

from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from funduswatch.forest.compiled import kernel
from funduswatch.forest.walk import Lookup
from funduswatch.retina.vessels.random_forest import ForestParameters, Pixels, RandomForestMethod
from funduswatch.retina.vessels.view import View

_CHANNELS = 9
_GRADIENT_RADII_PX = (5, 10, 15, 20)
_CANDIDATE_SHARE_OF_OTSU = 0.3
_DIAMOND = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17))


class IcfParameters(ForestParameters):
    """The paper's settings, and how many pixels to fit on."""

    patch_px: Annotated[int, Field(ge=1, le=32)] = 8
    trees: Annotated[int, Field(ge=1, le=1000)] = 20
    features_per_node: Annotated[int, Field(ge=1)] = 96
    samples: Annotated[int, Field(ge=100)] = 400_000
    criterion: Literal["gini", "entropy"] = "entropy"
    min_leaf_samples: Annotated[int, Field(ge=1)] = 5
    threshold_goal: Literal["dice", "accuracy"] = "accuracy"


class Icf(RandomForestMethod[IcfParameters]):
    """Preprocessing and candidates, channels, patch features, then gap filling."""

    parameter_type = IcfParameters

    @staticmethod
    def feature_count(parameters: IcfParameters) -> int:
        return _CHANNELS * parameters.patch_px**2

    @staticmethod
    def features(view: View, parameters: IcfParameters) -> Pixels:
        stack, candidates = _channels(view)
        side = parameters.patch_px
        before, after = side // 2, (side - 1) // 2
        stack = np.pad(stack, ((before, after), (before, after), (0, 0)))
        index = np.flatnonzero(candidates)
        row_bytes, width = stack.strides[0], candidates.shape[1]
        starts = index * _CHANNELS + index // width * (row_bytes - width * _CHANNELS)
        offsets = np.arange(side)[:, None] * row_bytes + np.arange(side * _CHANNELS)
        lookup = Lookup(stack.ravel(), starts.astype(np.uint32), offsets.ravel().astype(np.uint32))
        return Pixels(index, lookup)

    @staticmethod
    def finish(probability: NDArray[np.uint8]) -> NDArray[np.uint8]:
        # Closing the probability closes the mask at every threshold.
        return np.asarray(cv2.morphologyEx(probability, cv2.MORPH_CLOSE, _DIAMOND))


def _channels(view: View) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return the nine byte channels, (H, W, 9), and the pixels that may be vessel."""
    planes = cv2.split(view.masked_rgb())
    clahe = cv2.createCLAHE(clipLimit=2.5, tileGridSize=(8, 8))
    equalised = [clahe.apply(plane) for plane in planes]
    enhanced = _vessel_enhanced(equalised[1], view.inside)
    otsu, _ = cv2.threshold(enhanced[view.inside], 0, 255, cv2.THRESH_OTSU)
    candidates = (enhanced > _CANDIDATE_SHARE_OF_OTSU * otsu) & view.inside
    plain = _vessel_enhanced(planes[1], view.inside)
    magnitude = _gradient_magnitude(*(np.pad(plane, 1, "edge") for plane in planes))
    gradients = [_normalised(magnitude, radius) for radius in _GRADIENT_RADII_PX]
    return cv2.merge([*equalised, plain, enhanced, *gradients]), candidates


def _vessel_enhanced(green: NDArray[Any], inside: NDArray[np.bool_]) -> NDArray[Any]:
    """The paper's equations 1 to 4."""
    opened = cv2.morphologyEx(green, cv2.MORPH_OPEN, _DIAMOND)
    # Averaging over the field alone keeps the black surround from hiding vessels near the border.
    mask = inside.view(np.uint8)
    light, area = (cv2.boxFilter(x, cv2.CV_32F, (69, 69)) for x in (opened * mask, mask))
    background = cv2.convertScaleAbs(light / (area + np.float32(1e-6)))
    corrected = cv2.addWeighted(opened, 1, background, -1, 128)
    commonest = int(cv2.calcHist([corrected], [0], mask, [256], [0, 256]).argmax())
    homogenised = cv2.addWeighted(opened, 1, background, -1, 256 - commonest)
    homogenised[~inside] = 128
    return cv2.morphologyEx(255 - homogenised, cv2.MORPH_TOPHAT, _DISC)


@kernel
def _gradient_magnitude(
    red: NDArray[Any], green: NDArray[Any], blue: NDArray[Any]
) -> NDArray[np.float32]:
    """The largest of three padded planes' gradients, on a scale where white is 1."""
    squares = np.zeros((red.shape[0] - 2, red.shape[1] - 2), np.float32)
    for plane in (red, green, blue):
        for y in range(len(squares)):
            above, row, below, out = plane[y], plane[y + 1], plane[y + 2], squares[y]
            for x in range(len(out)):
                across = np.float32(row[x + 2]) - np.float32(row[x])
                down = np.float32(below[x + 1]) - np.float32(above[x + 1])
                out[x] = max(out[x], across * across + down * down)
    return np.asarray(np.sqrt(squares) / np.float32(2 * 255))


def _normalised(magnitude: NDArray[np.float32], radius_px: int) -> NDArray[Any]:
    """Dollár's normalised gradient, as bytes with 64 for 1."""
    triangle = radius_px + 1 - np.abs(np.arange(-radius_px, radius_px + 1, dtype=np.float32))
    triangle /= triangle.sum()
    smooth = cv2.sepFilter2D(magnitude, -1, triangle, triangle, delta=0.005)
    return cv2.convertScaleAbs(magnitude / smooth, alpha=64)
