"""Turn one colour of a view into contrast that does not depend on exposure or lighting."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.vessels.view import View

MARGIN_PX = 24
"""How far the canvas reaches past the view, and so how far from a pixel a feature may look."""
CELL_PX = 8
"""Slow-changing quantities are computed on cells of this size."""

_RIM_PX = 3
"""The outermost pixels of a field are mixed with the surround, so they are redrawn from inside."""
_FADE_PX = 10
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

    @classmethod
    def around(cls, view: View) -> Self:
        inside = _pad(view.inside.view(np.uint8))
        rim = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _RIM_PX + 1,) * 2)
        trusted = cv2.erode(inside, rim)
        return cls(
            view, trusted, to_cells(trusted * np.uint8(255)) / np.float32(255), _spans(inside)
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.trusted.shape[0], self.trusted.shape[1]

    def crop(self, plane: Plane) -> Plane:
        """The part of a plane that the view covers."""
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


def contrast(canvas: Canvas, colour: int, unit: Plane | None = None) -> Contrast:
    """Return a colour's contrast, divided by its own strength or else by the cells `unit`."""
    light = _pad(cv2.extractChannel(canvas.view.rgb, colour))
    mean = max(cv2.mean(light[::4, ::4], canvas.trusted[::4, ::4])[0], 1)
    table = np.log(np.arange(256, dtype=np.float32) / np.float32(mean) + np.float32(_DARK_OFFSET))
    plane = cv2.LUT(light, table)
    sums = _cell_means(plane, canvas.trusted, False)
    background = canvas.local_mean(sums, _BACKGROUND_SHARE_OF_DIAMETER)
    _apply_cells(plane, canvas.widen(-background), False)
    if unit is None:
        departure = _cell_means(plane, canvas.trusted, True)
        unit = (canvas.local_mean(departure, 1 / 14) + canvas.mean(departure)) / 2 + 1e-3
    _apply_cells(plane, canvas.widen(1 / unit), True)
    _extend(plane, canvas.trusted)
    return Contrast(plane, background, unit)


def to_cells(plane: Plane) -> Plane:
    for _ in range(CELL_PX.bit_length() - 1):
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return plane


def _pad(plane: Plane) -> Plane:
    below, right = (MARGIN_PX + -side % CELL_PX for side in plane.shape)
    return cv2.copyMakeBorder(plane, MARGIN_PX, below, MARGIN_PX, right, cv2.BORDER_CONSTANT)


@kernel
def _spans(inside: Plane) -> NDArray[np.int64]:
    spans = np.zeros((len(inside), 2), np.int64)
    for y in range(len(inside)):
        row = inside[y]
        first, after = 0, len(row)
        while first < after and not row[first]:
            first += 1
        while after > first and not row[after - 1]:
            after -= 1
        spans[y, 0], spans[y, 1] = first, after
    return spans


@kernel
def _cell_means(plane: Plane, trusted: Plane, absolute: bool) -> Plane:
    height, width = plane.shape
    cells = np.zeros((height // CELL_PX, width // CELL_PX), np.float32)
    for cell_y in range(len(cells)):
        columns = np.zeros(width, np.float32)
        for y in range(cell_y * CELL_PX, (cell_y + 1) * CELL_PX):
            row, weights = plane[y], trusted[y]
            for x in range(width):
                columns[x] += (abs(row[x]) if absolute else row[x]) * np.float32(weights[x])
        for cell_x in range(cells.shape[1]):
            total = np.float32(0)
            for x in range(CELL_PX):
                total += columns[cell_x * CELL_PX + x]
            cells[cell_y, cell_x] = total / CELL_PX**2
    return cells


@kernel
def _apply_cells(plane: Plane, widened: Plane, multiply: bool) -> None:
    """Add interpolated cells to a plane, or multiply it by them."""
    for y in range(len(plane)):
        place = min(max((y + 0.5) / CELL_PX - 0.5, 0), len(widened) - 1)
        upper, lower = widened[int(place)], widened[min(int(place) + 1, len(widened) - 1)]
        row, share = plane[y], np.float32(place - int(place))
        for x in range(len(row)):
            value = upper[x] + share * (lower[x] - upper[x])
            row[x] = row[x] * value if multiply else row[x] + value


@kernel
def _extend(plane: Plane, trusted: Plane) -> None:
    """Give each untrusted pixel the nearest trusted value towards the middle, fading with distance.

    Vessels then run on past the border, and the border itself leaves no edge.
    """
    height, width = plane.shape
    spans = _spans(trusted)
    for y in range(height):
        first, after = spans[y, 0], spans[y, 1]
        near = spans[max(y - _FADE_PX, 0) : y + _FADE_PX + 1]
        left, right = near[:, 0].min() - _FADE_PX, 0
        for span in near:
            if span[1] > span[0]:
                right = max(right, span[1] + _FADE_PX)
        plane[y, :first] = 0
        plane[y, after:] = 0
        for start, stop in ((max(left, 0), min(first, right)), (after, min(right, width))):
            for x in range(start, stop):
                dy, dx = height / 2 - y, width / 2 - x
                scale = 1 / (np.sqrt(dx * dx + dy * dy) + 1e-6)
                dy, dx = dy * scale, dx * scale
                if not trusted[int(y + 0.5 + _FADE_PX * dy), int(x + 0.5 + _FADE_PX * dx)]:
                    continue
                for step in range(1, _FADE_PX + 1):
                    from_y, from_x = int(y + 0.5 + step * dy), int(x + 0.5 + step * dx)
                    if trusted[from_y, from_x]:
                        fade = min(1.0, (_FADE_PX + 1 - step) / (_FADE_PX - _RIM_PX))
                        plane[y, x] = plane[from_y, from_x] * fade
                        break
