"""The box-counting dimension."""

import numpy as np
from numpy.typing import NDArray

BOX_SIDES_PX = (4, 8, 16, 32, 64)


def fractal_dimension(mask: NDArray[np.bool_]) -> float | None:
    """The slope of log boxes occupied against log 1/side, or None for an empty mask."""
    if not mask.any():
        return None
    # One grid's count depends on where its lines fall. So each side is counted on four grids,
    # half a box apart, which the level below gives at no cost.
    counts, halves = [], _merge(mask)[::2, ::2]
    for _ in BOX_SIDES_PX:
        boxes = _merge(halves)
        counts.append(np.count_nonzero(boxes) / 4)
        halves = boxes[::2, ::2]
    return float(-np.polyfit(np.log(BOX_SIDES_PX), np.log(counts), 1)[0])


def _merge(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each 2 x 2 block that touches the plane holds anything."""
    padded = np.pad(cells, 1)
    rows = padded[:-1] | padded[1:]
    blocks: NDArray[np.bool_] = rows[:, :-1] | rows[:, 1:]
    return blocks
