"""Sample the stack on a grid that is turned to the vessel, and project the samples to features."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import (
    HAS_WIDE_REGISTERS,
    add_byte_products,
    convert,
    full,
    load,
    prefetch,
    store,
)
from funduswatch.forest.sweep import TILE, empty_tile
from funduswatch.retina.vessels.cascade.channels import CHANNELS, Channel, Stack, squeeze
from funduswatch.retina.vessels.cascade.contrast import MARGIN_PX
from funduswatch.retina.vessels.cascade.score_map import blur_score_map, score_orientation

ANGLES = 32
BATCH = 64
"""How many pixels are sampled at once, so that their samples stay in the fastest cache."""
GROUP = 4
"""Projections are computed this many at a time, so their number is a multiple of it."""

_LINE_BYTES = 64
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
    offsets: NDArray[np.uint64]
    """(ANGLES * 4 mirrorings, taps / 2): two uint32 in each, counted from `MARGIN_PX` rows up.

    Zeros fill them up to a multiple of four taps.
    """
    tap_count: int
    fronts: NDArray[np.int32]
    """For each plane that is sampled around a pixel, an offset a little beyond the furthest tap."""
    spots: NDArray[np.int32]
    """The offset of each plane that is sampled only at the pixel itself."""
    upwards: bool
    """Whether the fronts lie above the pixels, because these are taken from the bottom up."""


class Projections(NamedTuple):
    """Feature `k` is `squeeze((weights[k] . samples + biases[k]) * gains[k])`."""

    weights: NDArray[np.int32]
    """(projections, taps / 4): four int8 in each."""
    biases: NDArray[np.int32]
    gains: NDArray[np.float32]


def lay_grid(
    stack: Stack, taps: NDArray[np.float32], follows_scores: bool, upwards: bool = False
) -> Grid:
    """Return the byte offsets of (N, 3) `taps`, rows of (channel, along, across) in pixels.

    The grid is turned to the vessels found so far if `follows_scores`, and otherwise to the
    picture's own lines. The context planes that the taps read are brought up to date.
    `upwards` says that the pixels will be taken from the bottom of the picture to its top.
    """
    levels = max(int(taps[:, 0].max()) + 1 - Channel.CONTEXT, int(follows_scores))
    if levels:
        blur_score_map(stack, levels)
    height, width = stack.canvas.shape
    return Grid(
        stack.planes.ravel(),
        score_orientation(stack) if follows_scores else stack.orientation,
        width,
        _offsets(_PROBES, height, width)[::4].copy(),
        (_offsets(taps, height, width) + MARGIN_PX * width).view(np.uint64),
        len(taps),
        *_fronts_and_spots(taps, height * width, -width if upwards else width),
        upwards,
    )


@kernel
def _fronts_and_spots(
    taps: NDArray[np.float32], plane_bytes: int, next_row: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    furthest = np.full(CHANNELS, -1.0)
    for channel, along, across in taps:
        furthest[int(channel)] = max(furthest[int(channel)], np.hypot(along, across))
    furthest[Channel.GREEN.value : Channel.SCORE.value] = furthest[Channel.GREEN.value]
    planes = np.arange(CHANNELS) * plane_bytes
    fronts = planes + (furthest + 2).astype(np.int64) * next_row
    return fronts[furthest > 0].astype(np.int32), planes[furthest == 0].astype(np.int32)


@kernel
def _offsets(taps: NDArray[np.float32], height: int, width: int) -> NDArray[np.int32]:
    offsets = np.zeros((ANGLES * 4, len(taps) + -len(taps) % 4), np.int32)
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
def angles_at(grid: Grid, pixels: NDArray[np.int32]) -> NDArray[np.uint32]:
    """The grid's turn at each of (N,) flat indices, in steps of pi / ANGLES."""
    cosines, sines = np.empty(len(pixels), np.float32), np.empty(len(pixels), np.float32)
    per_row = 1 / grid.width
    for i in range(len(pixels)):
        y = int((pixels[i] + 0.5) * per_row)  # Quicker than dividing integers.
        row, column = np.uint64(y >> 1), np.uint64((pixels[i] - y * grid.width) >> 1)
        cosines[i], sines[i] = grid.orientation[0, row, column], grid.orientation[1, row, column]
    angles = np.empty(len(pixels), np.uint32)
    for i in range(len(pixels)):  # A loop of its own, so that it is vectorised.
        angles[i] = _angle(cosines[i], sines[i])
    return angles


@kernel
def lines_ahead(
    grid: Grid, pixels: NDArray[np.int32], room: NDArray[np.int32]
) -> NDArray[np.int32]:
    """List, in `room`, the cache lines that come into reach with (N,) pixels.

    Pixels come in raster order, but too sparsely for the CPU to see that the planes are streamed.
    """
    if not len(pixels):
        return room[:0]
    u64, skew = np.uint64, np.int64(grid.data.ctypes.data) % _LINE_BYTES
    most = len(room) // (CHANNELS + 1)
    count, touched = 1, room[-most:]
    touched[0] = pixels[0]
    for i in range(1, len(pixels)):
        touched[u64(count)] = pixels[i]
        is_new = (pixels[i] + skew) // _LINE_BYTES != (pixels[i - 1] + skew) // _LINE_BYTES
        count = min(count + is_new, most - 1)
    filled = 0
    for spot in grid.spots:
        for line in range(count):
            room[u64(filled + line)] = spot + touched[line]
        filled += count
    count = min((pixels[-1] - pixels[0]) // _LINE_BYTES + 1, most)
    for front in grid.fronts:
        for line in range(count):
            room[u64(filled + line)] = front + pixels[0] + line * _LINE_BYTES
        filled += count
    return room[:filled]


@inline
def _pair(data: NDArray[np.uint8], at: np.uint64, offsets: np.uint64) -> Any:
    """Two bytes as one number. Reading both offsets at once spares a load."""
    return data[at + np.uint32(offsets)] | data[at + (offsets >> np.uint64(32))] << 8


@kernel
def sample_batch(
    grid: Grid,
    pixels: NDArray[np.int32],
    poses: NDArray[np.uint32],
    samples: NDArray[np.int32],
    upcoming: NDArray[np.int32],
) -> None:
    """Sample up to `BATCH` pixels, and meanwhile fetch `grid.data[upcoming]` into the cache.

    Taps `4q` to `4q + 3` of pixel `i` are the bytes of `samples[q * BATCH + i]`.

    The grid is mirrored so that its darker side and end always lie the same way, which spares the
    forest from learning each pattern four times. `poses` comes with the pixels' angles, and
    leaves with their mirrorings added.
    """
    data, probes, offsets, u64 = grid.data, grid.probes, grid.offsets, np.uint64
    for i in range(len(pixels)):
        at, angle = pixels[i], u64(poses[i])
        side = data[u64(at + probes[angle, 0])] > data[u64(at + probes[angle, 1])]
        end = data[u64(at + probes[angle, 2])] > data[u64(at + probes[angle, 3])]
        poses[i] = angle * u64(4) + u64(side) + u64(2) * u64(end)
    share = -(-len(upcoming) // len(pixels))
    for i in range(len(pixels)):
        for line in range(i * share, min((i + 1) * share, len(upcoming))):
            prefetch(data, upcoming[u64(line)])
        at, pose = u64(pixels[i] - MARGIN_PX * grid.width), poses[i]
        for quad in range(offsets.shape[1] // 2):
            low, high = offsets[pose, 2 * quad], offsets[pose, 2 * quad + 1]
            samples[u64(quad * BATCH + i)] = _pair(data, at, low) | _pair(data, at, high) << 16


@kernel
def project_batch(
    projections: Projections, samples: NDArray[np.int32], features: NDArray[np.uint8]
) -> None:
    """Turn a batch of samples into features: feature `f` of pixel `i` is at `f * TILE + i`."""
    weights, biases, gains = projections
    for plain in range(PLAIN_FEATURES):
        tap = load(samples, plain // 4 * BATCH, BATCH) >> 8 * (plain & 3)
        store(features, plain * TILE, convert(tap, np.uint8))
    for k in range(0, len(weights), GROUP):
        for at in range(0, BATCH, _LANES):
            a, b = full(biases[k], _LANES), full(biases[k + 1], _LANES)
            c, d = full(biases[k + 2], _LANES), full(biases[k + 3], _LANES)
            for quad in range(weights.shape[1]):
                values, row = load(samples, quad * BATCH + at, _LANES), np.uint64(k)
                a = add_byte_products(a, values, weights[row, quad])
                b = add_byte_products(b, values, weights[row + np.uint64(1), quad])
                c = add_byte_products(c, values, weights[row + np.uint64(2), quad])
                d = add_byte_products(d, values, weights[row + np.uint64(3), quad])
            out = (PLAIN_FEATURES + k) * TILE + at
            store(features, out, squeeze(convert(a, np.float32) * gains[k]))
            store(features, out + TILE, squeeze(convert(b, np.float32) * gains[k + 1]))
            store(features, out + 2 * TILE, squeeze(convert(c, np.float32) * gains[k + 2]))
            store(features, out + 3 * TILE, squeeze(convert(d, np.float32) * gains[k + 3]))


@kernel
def sample_matrix(grid: Grid, pixels: NDArray[np.int32]) -> NDArray[np.uint8]:
    """Return the (N, taps) samples that serving takes at (N,) flat indices, for training."""
    matrix = np.empty((len(pixels), grid.tap_count), np.uint8)
    samples = np.zeros(grid.offsets.shape[1] // 2 * BATCH, np.int32)
    for first in range(0, len(pixels), BATCH):
        batch = pixels[first : first + BATCH]
        sample_batch(grid, batch, angles_at(grid, batch), samples, samples[:0])
        for i in range(min(BATCH, len(pixels) - first)):
            for tap in range(matrix.shape[1]):
                matrix[first + i, tap] = samples[tap // 4 * BATCH + i] >> 8 * (tap & 3)
    return matrix


@kernel
def project_matrix(projections: Projections, matrix: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the (N, features) bytes that serving makes of (N, taps) samples, for training."""
    out = np.empty((len(matrix), PLAIN_FEATURES + len(projections.weights)), np.uint8)
    samples = np.zeros(projections.weights.shape[1] * BATCH, np.int32)
    features = empty_tile(out.shape[1])
    for first in range(0, len(matrix), BATCH):
        rows = matrix[first : first + BATCH]
        samples[:] = 0
        for i in range(len(rows)):
            for tap in range(matrix.shape[1]):
                samples[tap // 4 * BATCH + i] |= rows[i, tap] << 8 * (tap & 3)
        project_batch(projections, samples, features)
        for i in range(len(rows)):
            for feature in range(out.shape[1]):
                out[first + i, feature] = features[feature * TILE + i]
    return out
