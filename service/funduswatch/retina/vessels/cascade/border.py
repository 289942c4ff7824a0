"""Continue a picture past the border of its field, so that the border leaves no edge."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import bits_between, borrow, load, lowest_bit

RIM_PX = 3
"""The outermost pixels of a field are mixed with the surround, so they are redrawn from inside."""
_FADE_PX = 10
_RUN_PX = 64


class Extension(NamedTuple):
    """Each pixel just outside takes the nearest value towards the middle, fading with distance."""

    spans: NDArray[np.int64]
    targets: NDArray[np.int64]
    sources: NDArray[np.int64]
    fades: NDArray[np.float64]


@kernel
def row_spans(inside: NDArray[np.uint8]) -> NDArray[np.int64]:
    """For each row of (H, W), return its first non-zero column and one past its last: (H, 2)."""
    inside, spans = borrow(inside), np.zeros((len(inside), 2), np.int64)
    for y in range(len(inside)):
        row = inside[y]
        first, after = 0, len(row)
        while after - first >= _RUN_PX and not bits_between(load(row, first, _RUN_PX), 1, 255):
            first += _RUN_PX
        while first < after and not row[first]:
            first += 1
        while after - first >= _RUN_PX and not bits_between(
            load(row, after - _RUN_PX, _RUN_PX), 1, 255
        ):
            after -= _RUN_PX
        while after > first and not row[after - 1]:
            after -= 1
        spans[y, 0], spans[y, 1] = first, after
    return spans


@inline
def _nearest(start: int, shift: float) -> np.uint32:
    return np.uint32(np.int32(start + 0.5 + shift))


@kernel
def plan_extension(trusted: NDArray[np.uint8]) -> Extension:
    """Plan the extension of an (H, W) mask that is 1 where pixels are kept."""
    height, width = trusted.shape
    spans = row_spans(trusted)
    room = trusted.size - (spans[:, 1] - spans[:, 0]).sum()
    targets, sources, fades = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    count = 0
    for y in range(height):
        first, after = spans[y, 0], spans[y, 1]
        left, right = width, 0
        for near in range(max(y - _FADE_PX, 0), min(y + _FADE_PX + 1, height)):
            left = min(left, spans[near, 0] - _FADE_PX)
            if spans[near, 1] > spans[near, 0]:
                right = max(right, spans[near, 1] + _FADE_PX)
        for start, stop in ((max(left, 0), min(first, right)), (after, min(right, width))):
            for x in range(start, stop):
                dy, dx = height / 2 - y, width / 2 - x
                scale = 1 / (np.sqrt(dx * dx + dy * dy) + 1e-6)
                dy, dx = dy * scale, dx * scale
                steps = np.uint64(0)  # A bit for each step that ends inside, with no branch.
                for step in range(1, _FADE_PX + 1):
                    inside = trusted[_nearest(y, step * dy), _nearest(x, step * dx)]
                    steps |= np.uint64(inside) << np.uint64(step)
                if steps >> np.uint64(_FADE_PX):
                    step = lowest_bit(steps)
                    from_y, from_x = _nearest(y, step * dy), _nearest(x, step * dx)
                    targets[count], sources[count] = y * width + x, from_y * width + from_x
                    fades[count] = min(1.0, (_FADE_PX + 1 - step) / (_FADE_PX - RIM_PX))
                    count += 1
    return Extension(spans, targets[:count].copy(), sources[:count].copy(), fades[:count].copy())


@kernel
def extend(plane: NDArray[np.float32], extension: Extension) -> None:
    """Overwrite an (H, W) plane outside the trusted pixels: values fade to 0 within 10 px."""
    plane, (spans, targets, sources, fades) = borrow(plane), extension
    for y in range(len(plane)):
        plane[y, : spans[y, 0]] = 0
        plane[y, spans[y, 1] :] = 0
    values = plane.ravel()
    for i in range(len(targets)):
        values[np.uint64(targets[i])] = values[np.uint64(sources[i])] * fades[i]
