"""The field cut out of a photograph and resized to the diameter that a method works at."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import add_scaled, convert, full, load, prefetch, store
from funduswatch.retina.field import Field

_NEAR_ENOUGH = 0.03
"""Resampling by less than this costs more in blur than it gains in scale."""
_RUN = 64


@dataclass(frozen=True, eq=False)
class View:
    """A photograph at working size."""

    rgb: NDArray[np.uint8]
    """(H, W, 3). What lies outside the field is as the camera left it."""
    inside: NDArray[np.bool_]
    field: Field
    diameter_px: float

    def masked_rgb(self) -> NDArray[np.uint8]:
        """Return the (H, W, 3) picture with black outside the field."""
        return np.asarray(cv2.bitwise_and(self.rgb, self.rgb, mask=self.inside.view(np.uint8)))

    def reduce(self, mask: NDArray[np.bool_]) -> NDArray[np.uint8]:
        """Shrink a mask of the image's size to the view's (H, W), as coverage 0..255."""
        return resize(mask[self.field.box] * np.uint8(255), self.inside.shape)


def make_view(rgb: NDArray[np.uint8], field: Field, diameter_px: float) -> View:
    """Resize the field of an (H, W, 3) photograph so that it is `diameter_px` across."""
    crop = rgb[field.box]
    if abs(diameter_px / field.diameter_px - 1) < _NEAR_ENOUGH:
        diameter_px = field.diameter_px
    scale = diameter_px / field.diameter_px
    shape = max(round(crop.shape[0] * scale), 1), max(round(crop.shape[1] * scale), 1)
    return View(resize(crop, shape), field.mask_at(shape, field.box), field, diameter_px)


def resize(pixels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Resize (H, W) or (H, W, 3) bytes to `shape`: cubic if it grows, by area if it shrinks."""
    height, width = shape[:2]
    if pixels.shape[0] <= height or pixels.shape[1] <= width:
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC))
    if pixels.ndim == 2:
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))
    if pixels.strides[0] < 0 or pixels.strides[1:] != (3, 1):
        pixels = np.ascontiguousarray(pixels)
    # One type of array, whether cut from a larger one or read-only, needs one compiled kernel.
    span = (len(pixels) - 1) * pixels.strides[0] + pixels[0].size
    data = as_strided(pixels, (span,), (1,), writeable=False)
    rows, columns = (_area_weights(pixels.shape[axis], shape[axis]) for axis in (0, 1))
    return _shrink(data, pixels.strides[0], pixels.shape[1], *rows, *columns)


def _area_weights(source: int, target: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """For each target pixel, the first source pixel that it draws on and the share of each."""
    ratio = source / target
    count = min(int(np.ceil(ratio)) + 1, source)
    begins = np.arange(target)[:, None] * ratio
    first = np.minimum(begins.astype(np.int64), source - count)
    edges = np.clip(first + np.arange(count + 1), begins, begins + ratio)
    return first.ravel(), (np.diff(edges) / ratio).astype(np.float32)


@kernel
def _shrink(
    data: NDArray[np.uint8],
    stride: int,
    source_width: int,
    first_rows: NDArray[np.int64],
    row_weights: NDArray[np.float32],
    first_columns: NDArray[np.int64],
    column_weights: NDArray[np.float32],
) -> NDArray[np.uint8]:
    """OpenCV's area filter, at a fraction of its cost: a pixel's colours are summed as one."""
    height, length = len(first_rows), 3 * source_width
    out = np.empty((height, 3 * len(first_columns)), np.uint8)
    # Four rows go along together, and share the columns' weights.
    stride_in, stride_out = length + 1, out.shape[1] + 1
    summed, lines = np.zeros(4 * stride_in, np.float32), np.empty(4 * stride_out, np.float32)
    for top in range(0, height, 4):
        for y in range(top, min(top + 4, height)):
            rows = data[first_rows[y] * stride :]
            _sum_rows(rows, stride, row_weights[y], summed[(y - top) * stride_in :][:length])
        for x in range(len(first_columns)):
            a = b = c = d = full(np.float32(0.5), 4)
            for tap in range(column_weights.shape[1]):
                at, weight = 3 * (first_columns[x] + tap), column_weights[x, tap]
                a = add_scaled(a, load(summed, at, 4), weight)
                b = add_scaled(b, load(summed, at + stride_in, 4), weight)
                c = add_scaled(c, load(summed, at + 2 * stride_in, 4), weight)
                d = add_scaled(d, load(summed, at + 3 * stride_in, 4), weight)
            store(lines, 3 * x, a)
            store(lines, 3 * x + stride_out, b)
            store(lines, 3 * x + 2 * stride_out, c)
            store(lines, 3 * x + 3 * stride_out, d)
        for y in range(top, min(top + 4, height)):
            line, row = lines[(y - top) * stride_out :], out[y]
            for i in range(len(row)):
                row[i] = np.uint8(line[i])
    return out.reshape(height, len(first_columns), 3)


@kernel
def _sum_rows(
    rows: NDArray[np.uint8], stride: int, weights: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    whole = len(out) - len(out) % _RUN
    for i in range(0, whole, _RUN):
        total = full(np.float32(0), _RUN)
        for tap in range(len(weights)):
            total = total + convert(load(rows, tap * stride + i, _RUN), np.float32) * weights[tap]
        prefetch(rows, len(weights) * stride + i)
        prefetch(rows, (len(weights) + 1) * stride + i)
        store(out, i, total)
    for i in range(whole, len(out)):
        out[i] = 0
        for tap in range(len(weights)):
            out[i] += weights[tap] * np.float32(rows[tap * stride + i])
