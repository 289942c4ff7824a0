"""Turn one colour of a view into contrast that does not depend on exposure or lighting."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import borrow
from funduswatch.retina.vessels.cascade.border import (
    RIM_PX,
    Extension,
    extend,
    plan_extension,
    row_spans,
)
from funduswatch.retina.vessels.view import View

MARGIN_PX = 24
"""How far the canvas reaches past the view, and so how far from a pixel a feature may look."""
CELL_PX = 8
"""Slow-changing quantities are computed on cells of this size."""

_BACKGROUND_SHARE_OF_DIAMETER = 1 / 55
_DARK_OFFSET = 0.15
"""Added to light of mean 1 before the logarithm, so that noise in shadows is not blown up."""

Plane = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Canvas:
    """A view with a margin around it, grown to whole cells."""

    view: View
    trusted: Plane
    """1 inside the field and clear of its rim, else 0."""
    cells_trusted: Plane
    """The trusted share of each cell."""
    spans: NDArray[np.int64]
    """For each row, the first column of the field and the one after its last."""
    extension: Extension

    @classmethod
    def around(cls, view: View) -> Self:
        """Return the canvas of a view, with `MARGIN_PX` or more on each side."""
        inside = _pad(view.inside.view(np.uint8))
        rim = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * RIM_PX + 1,) * 2)
        trusted: Plane = cv2.erode(inside, rim)
        cells_trusted = to_cells(trusted * np.uint8(255)) / np.float32(255)
        return cls(view, trusted, cells_trusted, row_spans(inside), plan_extension(trusted))

    @property
    def shape(self) -> tuple[int, int]:
        return self.trusted.shape[0], self.trusted.shape[1]

    def crop(self, plane: Plane) -> Plane:
        """Return the part of an (H, W) canvas plane that the view covers, without copying."""
        height, width = self.view.inside.shape
        return plane[MARGIN_PX : MARGIN_PX + height, MARGIN_PX : MARGIN_PX + width]

    def local_mean(self, cells: Plane, share_of_diameter: float) -> Plane:
        """Smooth cell means over the field alone. `cells` counts untrusted pixels as 0."""
        sigma = share_of_diameter * self.view.diameter_px / CELL_PX
        total, area = (
            cv2.GaussianBlur(x, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
            for x in (cells, self.cells_trusted)
        )
        return np.asarray(total / (area + np.float32(1e-6)))

    def mean(self, cells: Plane) -> np.float32:
        """Return the mean over the field of (H/8, W/8) cells that count untrusted pixels as 0."""
        return np.float32(cells.sum(dtype=float) / max(self.cells_trusted.sum(dtype=float), 1e-6))

    def widen(self, cells: Plane) -> Plane:
        """Interpolate cells along rows only. `_apply_cells` does the rest as it goes."""
        return cv2.resize(cells, (self.shape[1], len(cells)), interpolation=cv2.INTER_LINEAR)


@dataclass(frozen=True, eq=False)
class Contrast:
    """One colour's departure from its background."""

    plane: Plane
    """float32, in units of the usual departure nearby, and fading to 0 outside the field."""
    background: Plane
    """For each cell, the log of the light relative to the field's mean."""
    strength: Plane
    """For each cell, the usual departure nearby, in log units."""


def contrast(
    canvas: Canvas, colour: int, sharpening: float = 0, unit: Plane | None = None
) -> Contrast:
    """Return a colour's contrast, divided by its own strength or else by the cells `unit`.

    `sharpening` is the share of broad shading to take away. Mottled pigment and the choroid differ
    more from one eye and camera to the next than vessels do, and would otherwise set the strength.
    """
    light = cv2.extractChannel(canvas.view.rgb, colour)
    mean = max(cv2.mean(light[::4, ::4], canvas.crop(canvas.trusted)[::4, ::4])[0], 1)
    table = np.log(np.arange(256, dtype=np.float32) / np.float32(mean) + np.float32(_DARK_OFFSET))
    plane: Plane = np.empty(canvas.shape, np.float32)
    _look_up(light, table, plane)
    sums = _cell_means(plane, canvas.trusted, False, CELL_PX)
    background = canvas.local_mean(sums, _BACKGROUND_SHARE_OF_DIAMETER)
    _apply_cells(plane, canvas.widen(-background), False)
    if sharpening:
        _apply_cells(plane, _shading(plane, canvas, -sharpening), False)
    if unit is None:
        departure = _cell_means(plane, canvas.trusted, True, CELL_PX)
        unit = (canvas.local_mean(departure, 1 / 14) + canvas.mean(departure)) / 2 + 1e-3
    _apply_cells(plane, canvas.widen(1 / unit), True)
    extend(plane, canvas.extension)
    return Contrast(plane, background, unit)


def to_cells(plane: Plane) -> Plane:
    """Average an (H, W) plane over cells of `CELL_PX`, giving (H/8, W/8)."""
    for _ in range(CELL_PX.bit_length() - 1):
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return plane


def _shading(plane: Plane, canvas: Canvas, gain: float) -> Plane:
    """A plane blurred by about 4 px and multiplied by `gain`, as widened cells of 4 px."""
    cells = _cell_means(plane, canvas.trusted, False, CELL_PX // 2)
    return canvas.widen(cv2.GaussianBlur(cells, (5, 5), 0.87) * np.float32(gain))


def _pad(plane: Plane) -> Plane:
    below, right = (MARGIN_PX + -side % CELL_PX for side in plane.shape)
    return cv2.copyMakeBorder(plane, MARGIN_PX, below, MARGIN_PX, right, cv2.BORDER_CONSTANT)


@kernel
def _look_up(light: Plane, table: Plane, plane: Plane) -> None:
    """Fill a canvas plane with the table's entries for a view's levels, and for black around it."""
    light, plane = borrow((light, plane))
    for y in range(len(plane)):
        row, after = plane[y], 0
        if 0 <= y - MARGIN_PX < len(light):
            levels, inner = light[y - MARGIN_PX], row[MARGIN_PX:]
            for x in range(len(levels)):
                inner[x] = table[levels[x]]
            row[:MARGIN_PX], after = table[0], MARGIN_PX + len(levels)
        row[after:] = table[0]


@kernel
def _cell_means(plane: Plane, trusted: Plane, absolute: bool, cell_px: int) -> Plane:
    plane, trusted = borrow((plane, trusted))
    height, width = plane.shape
    cells = np.zeros((height // cell_px, width // cell_px), np.float32)
    columns = np.empty(width, np.float32)
    for cell_y in range(len(cells)):
        columns[:] = 0
        for y in range(cell_y * cell_px, (cell_y + 1) * cell_px):
            row, weights = plane[y], trusted[y]
            for x in range(width):
                columns[x] += (abs(row[x]) if absolute else row[x]) * np.float32(weights[x])
        for cell_x in range(cells.shape[1]):
            total = np.float32(0)
            for x in range(cell_px):
                total += columns[np.uint64(cell_x * cell_px + x)]
            cells[cell_y, cell_x] = total / cell_px**2
    return cells


@kernel
def _apply_cells(plane: Plane, widened: Plane, multiply: bool) -> None:
    """Add interpolated cells to a plane, or multiply it by them."""
    plane, widened = borrow((plane, widened))
    for y in range(len(plane)):
        place = min(max((y + 0.5) / (len(plane) // len(widened)) - 0.5, 0), len(widened) - 1)
        upper, lower = widened[int(place)], widened[min(int(place) + 1, len(widened) - 1)]
        row, share = plane[y], np.float32(place - int(place))
        for x in range(len(row)):
            value = upper[x] + share * (lower[x] - upper[x])
            row[x] = row[x] * value if multiply else row[x] + value
