"""Score places in a stack of byte planes with small trees that read the planes at fixed offsets."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.forest.sweep import MAX_LEAVES, TILE, Sweep, empty_tile, sweep_tile
from funduswatch.forest.walk import Lookup


def look_up(
    planes: NDArray[np.uint8], taps: NDArray[np.int64], places: NDArray[np.bool_]
) -> Lookup:
    """Return the features of the true `places` (H, W) of `planes` (P, H, W), row by row.

    Each of the (F, 3) `taps` is a feature: a plane, and the rows and columns from the place to
    the byte that is read. Beyond the planes' edges that byte is 0.
    """
    down, across = np.abs(taps[:, 1:]).max(axis=0)
    count, height, width = planes.shape
    padded = np.zeros((count, height + 2 * down, width + 2 * across), np.uint8)
    padded[:, down : down + height, across : across + width] = planes
    rows, columns = np.nonzero(places)
    starts = rows * padded.shape[2] + columns
    offsets = (taps + np.array([0, down, across])) @ padded.strides
    return Lookup(padded.ravel(), starts.astype(np.uint32), offsets.astype(np.uint32))


def score(sweep: Sweep, features: Lookup) -> NDArray[np.float32]:
    """Return, for each of N samples, the sum of the leaves that it reaches: (N,)."""
    if len(features.offsets) <= sweep.features.max(initial=0):
        raise IndexError("the trees test more features than were given")
    return _score(sweep, features.data, features.starts, features.offsets)


@kernel
def _score(
    sweep: Sweep, data: NDArray[np.uint8], starts: NDArray[np.uint32], offsets: NDArray[np.uint32]
) -> NDArray[np.float32]:
    scores = np.empty(len(starts) + TILE, np.float32)
    tile, waiting = empty_tile(len(offsets)), empty_tile(MAX_LEAVES)
    nothing = np.empty(0, np.int32)
    for first in range(0, len(starts), TILE):
        samples = starts[first : first + TILE]
        for feature in range(len(offsets)):
            source, row = data[offsets[feature] :], tile[feature * TILE :]
            for sample in range(len(samples)):
                row[sample] = source[samples[sample]]
        sweep_tile(sweep, tile, waiting, scores[first:], tile, nothing)
    return scores[: len(starts)]
