"""Sample the stack on a grid that is turned to the vessel, and project the samples to features."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import (
    HAS_WIDE_REGISTERS,
    add_pair_products,
    full,
    load,
    prefetch,
    store,
)
from funduswatch.forest.sweep import TILE, empty_tile
from funduswatch.retina.vessels.cascade.channels import CHANNELS, Channel, Stack, squeeze
from funduswatch.retina.vessels.cascade.score_map import blur_score_map, score_orientation

ANGLES = 32
BATCH = 64
"""How many pixels are sampled at once, so that their samples stay in the fastest cache."""
GROUP = 4
"""Projections are computed this many at a time, so their number is a multiple of it."""

_LANES = 64 if HAS_WIDE_REGISTERS else 16
"""How many pixels' sums for a group fit in the registers."""
_PROBES = np.array(
    [(Channel.SMOOTH + 1, *place) for place in ((0, 2), (0, -2), (5, 0), (-5, 0))], np.float32
)
PLAIN_FEATURES = 16
"""A stage's first features are its first taps as they are. Its projections follow."""


class Grid(NamedTuple):
    """Where in a stack's bytes each pixel's samples lie."""

    data: NDArray[np.uint8]
    orientation: NDArray[np.float32]
    width: int
    probes: NDArray[np.int32]
    """(ANGLES, 4): offsets of the pairs of samples that decide the two mirrorings."""
    offsets: NDArray[np.int32]
    """(ANGLES * 4 mirrorings, taps)."""
    fronts: NDArray[np.int32]
    """For each plane that is sampled, an offset a little beyond the furthest tap."""


class Projections(NamedTuple):
    """Feature `k` is `squeeze((weights[k] . samples + biases[k]) * gains[k])`."""

    weights: NDArray[np.int32]
    """(projections, taps / 2): two int16 in each."""
    biases: NDArray[np.int32]
    gains: NDArray[np.float32]


def lay_grid(stack: Stack, taps: NDArray[np.float32], follows_scores: bool) -> Grid:
    """Return the byte offsets of (N, 3) `taps`, rows of (channel, along, across) in pixels.

    The grid is turned to the vessels found so far if `follows_scores`, and otherwise to the
    picture's own lines. The context planes that the taps read are brought up to date.
    """
    if len(taps) % 2:
        raise ValueError("Taps are read in pairs, so their number must be even.")
    levels = max(int(taps[:, 0].max()) + 1 - Channel.CONTEXT, int(follows_scores))
    if levels:
        blur_score_map(stack, levels)
    height, width = stack.canvas.shape
    offsets = _offsets(taps, height, width)
    furthest = np.full(CHANNELS, -1, np.int32)
    np.maximum.at(furthest, taps[:, 0].astype(int), np.hypot(taps[:, 1], taps[:, 2]).astype("i4"))
    furthest[Channel.GREEN : Channel.SCORE] = furthest[Channel.GREEN]
    fronts = (np.arange(CHANNELS, dtype=np.int32) * height + furthest + 4) * width
    return Grid(
        stack.planes.ravel(),
        score_orientation(stack) if follows_scores else stack.orientation,
        width,
        _offsets(_PROBES, height, width)[::4].copy(),
        offsets,
        fronts[furthest >= 0],
    )


@kernel
def _offsets(taps: NDArray[np.float32], height: int, width: int) -> NDArray[np.int32]:
    offsets = np.empty((ANGLES * 4, len(taps)), np.int32)
    for pose in range(len(offsets)):
        angle = np.pi * (pose // 4) / ANGLES
        cos, sin = np.cos(angle), np.sin(angle)
        for tap in range(len(taps)):
            channel = int(taps[tap, 0])
            along = -taps[tap, 1] if pose & 2 else taps[tap, 1]
            across = -taps[tap, 2] if pose & 1 else taps[tap, 2]
            x, y = across * cos - along * sin, across * sin + along * cos
            if channel == Channel.GREEN.value:
                half_x, half_y = round(2 * x), round(2 * y)
                channel += (half_x & 1) + 2 * (half_y & 1)
                column, row = half_x >> 1, half_y >> 1
            else:
                column, row = round(x), round(y)
            offsets[pose, tap] = (channel * height + row) * width + column
    return offsets


@inline
def _angle(cosine: float, sine: float) -> int:
    """Half the angle of a vector, in steps of pi / ANGLES, by a polynomial arctangent."""
    slope = (abs(cosine) - abs(sine)) / (abs(cosine) + abs(sine) + 1e-30)
    turn = np.pi / 4 + (0.1963 * slope * slope - 0.9817) * slope
    turn = np.pi - turn if cosine < 0 else turn
    turn = 2 * np.pi - turn if sine < 0 else turn
    return int(turn * (ANGLES / (2 * np.pi)) + 0.5) & (ANGLES - 1)


@kernel
def sample_batch(grid: Grid, pixels: NDArray[np.int32], samples: NDArray[np.int32]) -> None:
    """Sample up to `BATCH` pixels. Taps `2p` and `2p + 1` of pixel `i` share `p * BATCH + i`.

    The grid is mirrored so that its darker side and end always lie the same way, which spares the
    forest from learning each pattern four times.
    """
    data, orientation, width, probes, offsets, fronts = grid
    u64 = np.uint64
    poses = np.empty(BATCH, np.uint32)
    cosines, sines = np.empty(BATCH, np.float32), np.empty(BATCH, np.float32)
    for i in range(len(pixels)):
        at = pixels[i]
        y = np.uint32(at) // np.uint32(width)
        row, column = u64(y >> 1), u64((at - y * width) >> 1)
        cosines[i], sines[i] = orientation[0, row, column], orientation[1, row, column]
    for i in range(len(pixels)):  # A loop of its own, so that it is vectorised.
        poses[i] = _angle(cosines[i], sines[i])
    for i in range(len(pixels)):
        at, angle = pixels[i], u64(poses[i])
        side = data[u64(at + probes[angle, 0])] > data[u64(at + probes[angle, 1])]
        end = data[u64(at + probes[angle, 2])] > data[u64(at + probes[angle, 3])]
        poses[i] = angle * u64(4) + u64(side) + u64(2) * u64(end)
    # Pixels come in raster order, but too sparsely for the CPU to see that the planes are streamed.
    # Each asks for its share of the cache lines ahead, so that fetching overlaps with work.
    ahead, span = np.int64(pixels[0]), min(pixels[-1] - pixels[0] + 64, 4 * width)
    for i in range(len(pixels)):
        while (ahead - pixels[0]) * len(pixels) < (i + 1) * span:
            for front in fronts:
                prefetch(data, front + ahead)
            ahead += 64
        at, pose = pixels[i], poses[i]
        for pair in range(offsets.shape[1] // 2):
            low = data[u64(at + offsets[pose, 2 * pair])]
            high = data[u64(at + offsets[pose, 2 * pair + 1])]
            samples[u64(pair * BATCH + i)] = low | high << 16


@kernel
def project_batch(
    projections: Projections, samples: NDArray[np.int32], features: NDArray[np.uint8]
) -> None:
    """Turn a batch of samples into features: feature `f` of pixel `i` is at `f * TILE + i`."""
    weights, biases, gains = projections
    for plain in range(PLAIN_FEATURES):
        out, pairs = features[plain * TILE :], samples[plain // 2 * BATCH :]
        for i in range(BATCH):
            out[i] = pairs[i] >> 16 * (plain & 1)
    sums = np.empty(GROUP * BATCH, np.int32)
    for k in range(0, len(weights), GROUP):
        group = weights[k : k + GROUP]
        for at in range(0, BATCH, _LANES):
            a, b = full(biases[k], _LANES), full(biases[k + 1], _LANES)
            c, d = full(biases[k + 2], _LANES), full(biases[k + 3], _LANES)
            for pair in range(weights.shape[1]):
                values = load(samples, pair * BATCH + at, _LANES)
                a = add_pair_products(a, values, group[0, pair])
                b = add_pair_products(b, values, group[1, pair])
                c = add_pair_products(c, values, group[2, pair])
                d = add_pair_products(d, values, group[3, pair])
            store(sums, at, a)
            store(sums, at + BATCH, b)
            store(sums, at + 2 * BATCH, c)
            store(sums, at + 3 * BATCH, d)
        for j in range(GROUP):
            out, total = features[(PLAIN_FEATURES + k + j) * TILE :], sums[j * BATCH :]
            gain = gains[k + j]
            for i in range(BATCH):
                out[i] = squeeze(np.float32(total[i]) * gain)


@kernel
def sample_matrix(grid: Grid, pixels: NDArray[np.int32]) -> NDArray[np.uint8]:
    """Return the (N, taps) samples that serving takes at (N,) flat indices, for training."""
    matrix = np.empty((len(pixels), grid.offsets.shape[1]), np.uint8)
    samples = np.zeros(matrix.shape[1] // 2 * BATCH, np.int32)
    for first in range(0, len(pixels), BATCH):
        sample_batch(grid, pixels[first : first + BATCH], samples)
        for i in range(min(BATCH, len(pixels) - first)):
            for tap in range(matrix.shape[1]):
                matrix[first + i, tap] = samples[tap // 2 * BATCH + i] >> 16 * (tap & 1)
    return matrix


@kernel
def project_matrix(projections: Projections, matrix: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the (N, features) bytes that serving makes of (N, taps) samples, for training."""
    out = np.empty((len(matrix), PLAIN_FEATURES + len(projections.weights)), np.uint8)
    samples = np.zeros(matrix.shape[1] // 2 * BATCH, np.int32)
    features = empty_tile(out.shape[1])
    for first in range(0, len(matrix), BATCH):
        rows = matrix[first : first + BATCH]
        for i in range(len(rows)):
            for pair in range(matrix.shape[1] // 2):
                samples[pair * BATCH + i] = rows[i, 2 * pair] | rows[i, 2 * pair + 1] << 16
        project_batch(projections, samples, features)
        for i in range(len(rows)):
            for feature in range(out.shape[1]):
                out[first + i, feature] = features[feature * TILE + i]
    return out
