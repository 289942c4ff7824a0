"""The gate, which scores every pixel, and the steered stages, which rescore uncertain ones."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ModelError
from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import borrow, load, store
from funduswatch.forest.model import Arrays, checked_array, optional_number
from funduswatch.forest.sweep import MAX_LEAVES, TILE, Sweep, empty_tile, plan_sweep, sweep_tile
from funduswatch.forest.trees import Trees
from funduswatch.retina.vessels.cascade.channels import CHANNELS, GATE_CHANNELS, Channel, Stack
from funduswatch.retina.vessels.cascade.contrast import MARGIN_PX
from funduswatch.retina.vessels.cascade.score_map import to_scores
from funduswatch.retina.vessels.cascade.steering import (
    BATCH,
    GROUP,
    PLAIN_FEATURES,
    Grid,
    Projections,
    angles_at,
    lay_grid,
    lines_ahead,
    project_batch,
    sample_batch,
)
from funduswatch.retina.vessels.cascade.uncertain import Parity, revise, uncertain_pixels

_MAX_TAPS = 1024
_MAX_LINES = 8192
"""The most cache lines to fetch ahead for one tile: half of a 1 MiB cache."""
_RUN_PX = 32
"""A row's last run may reach past the field, but not past the margins of two rows."""


class Forest:
    """Trees of which some features are the diameter, which is one value for a whole picture."""

    def __init__(self, trees: Trees, channels: NDArray[np.float32] | range) -> None:
        """`channels` holds, for each of the first features, the plane that it is read from."""
        self._trees, self._constant = trees, np.flatnonzero(np.equal(channels, Channel.DIAMETER))
        self._sweeps: dict[int, Sweep] = {}
        plan_sweep(trees)  # Trees that are too large are refused now, and not at a photograph.

    def sweep_for(self, stack: Stack) -> Sweep:
        level = int(stack.planes[Channel.DIAMETER, 0, 0])
        if level not in self._sweeps:
            self._sweeps[level] = plan_sweep(self._trees, dict.fromkeys(self._constant, level))
        return self._sweeps[level]


@dataclass(frozen=True, eq=False)
class Gate:
    """A small forest on each pixel's own channels."""

    forest: Forest

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        """Read and check the trees stored as `name`, or raise `ModelError`."""
        return cls(Forest(Trees.from_arrays(arrays, name, GATE_CHANNELS), range(GATE_CHANNELS)))

    def apply(self, stack: Stack) -> None:
        """Fill the stack's score map for every pixel of the field."""
        sweep, room = self.forest.sweep_for(stack), _Room.of(GATE_CHANNELS)
        _run_gate(sweep, stack.planes, stack.canvas.spans, stack.score_map.ravel(), room)


@dataclass(frozen=True, eq=False)
class SteeredStage:
    """A forest on projections of a turned grid, for pixels with a score in `score_range`."""

    score_range: tuple[int, int]
    parity: Parity
    taps: NDArray[np.float32]
    follows_scores: bool
    projections: Projections
    forest: Forest

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        """Read and check the stage stored as `name`, or raise `ModelError`."""
        low, high = checked_array(arrays, f"{name}.doubt", np.uint8, (2,))
        taps = checked_array(arrays, f"{name}.taps", np.float32, (None, 3))
        if (
            len(taps) not in range(PLAIN_FEATURES, _MAX_TAPS + 1, 2)
            or not np.isin(taps[:, 0], np.arange(CHANNELS)).all()
            or (np.hypot(taps[:, 1], taps[:, 2]) > MARGIN_PX - 1).any()
        ):
            raise ModelError(f"The model is damaged: {name!r} samples outside the picture.")
        projections = read_projections(arrays, name, len(taps))
        trees = Trees.from_arrays(arrays, name, PLAIN_FEATURES + len(projections.weights))
        follows_scores = bool(optional_number(arrays, f"{name}.follows_belief"))
        parity = optional_number(arrays, f"{name}.squares")
        if parity not in list(Parity):
            raise ModelError(f"The model is damaged: {name!r} names no part of the picture.")
        score_range, forest = (int(low), int(high)), Forest(trees, taps[:PLAIN_FEATURES, 0])
        return cls(score_range, Parity(int(parity)), taps, follows_scores, projections, forest)

    def apply(self, stack: Stack, upwards: bool) -> None:
        """Update the uncertain pixels of the stack's score map, in place, from either end."""
        pixels = uncertain_pixels(stack, self.score_range, self.parity)
        grid = lay_grid(stack, self.taps, self.follows_scores, upwards)
        count, quads = self.projections.weights.shape
        scores, room = np.empty(len(pixels), np.uint8), _Room.of(PLAIN_FEATURES + count, quads)
        sweep, angles = self.forest.sweep_for(stack), angles_at(grid, pixels)
        _run_stage(sweep, grid, self.projections, pixels, angles, scores, room)
        revise(stack, self.score_range, self.parity, pixels, scores)


def read_projections(arrays: Arrays, name: str, tap_count: int) -> Projections:
    """Read and check stage `name`'s projections of `tap_count` samples, or raise `ModelError`."""
    weights = checked_array(arrays, f"{name}.weights", np.int8, (None, tap_count))
    if len(weights) % GROUP:
        raise ModelError(f"The model is damaged: {name!r} has an incomplete group of projections.")
    padded = np.zeros((len(weights), tap_count + -tap_count % 4), np.int8)
    padded[:, :tap_count] = weights
    return Projections(
        padded.view(np.int32),
        checked_array(arrays, f"{name}.biases", np.int32, (len(weights),)),
        checked_array(arrays, f"{name}.gains", np.float32, (len(weights),)),
    )


class _Room(NamedTuple):
    """What the kernels work in, one tile at a time."""

    features: NDArray[np.uint8]
    waiting: NDArray[np.uint8]
    log_odds: NDArray[np.float32]
    lines: NDArray[np.int32]
    samples: NDArray[np.int32]

    @classmethod
    def of(cls, feature_count: int, quads: int = 0) -> Self:
        features, waiting = empty_tile(feature_count), empty_tile(MAX_LEAVES)
        samples = empty_tile(quads)[: 4 * quads * BATCH].view(np.int32)
        lines = np.zeros(_MAX_LINES, np.int32)
        return cls(features, waiting, np.empty(TILE, np.float32), lines, samples)


@kernel
def _run_gate(
    sweep: Sweep,
    planes: NDArray[np.uint8],
    spans: NDArray[np.int64],
    scores: NDArray[np.uint8],
    room: _Room,
) -> None:
    """Pack the field's rows into full tiles, and score those."""
    sweep, planes, room = borrow((sweep, planes, room))
    data, width, per_tile = planes.ravel(), planes.shape[2], TILE // _RUN_PX
    features, upcoming = room.features, room.lines[: GATE_CHANNELS * per_tile]
    runs = np.array(
        [y * width + x for y in range(len(spans)) for x in range(spans[y, 0], spans[y, 1], _RUN_PX)]
    )
    for first in range(0, len(runs), per_tile):
        count = min(per_tile, len(runs) - first)
        for channel in range(GATE_CHANNELS):
            for run in range(count):
                at = channel * len(scores) + runs[np.uint64(first + run)]
                store(features, channel * TILE + run * _RUN_PX, load(data, at, _RUN_PX))
                upcoming[channel * per_tile + run] = at + width
        sweep_tile(sweep, features, room.waiting, room.log_odds, data, upcoming)
        to_scores(room.log_odds, features)
        for run in range(count):
            store(scores, runs[first + run], load(features, run * _RUN_PX, _RUN_PX))


@kernel
def _run_stage(
    sweep: Sweep,
    grid: Grid,
    projections: Projections,
    pixels: NDArray[np.int32],
    angles: NDArray[np.uint32],
    scores: NDArray[np.uint8],
    room: _Room,
) -> None:
    sweep, grid, projections, room = borrow((sweep, grid, projections, room))
    pixels, angles, scores = borrow((pixels, angles, scores))
    last, step = (len(pixels) - 1) // TILE * TILE, -TILE if grid.upwards else TILE
    for done in range(0, len(pixels), TILE):
        first = last - done if grid.upwards else done
        following = pixels[max(first + step - 1, 0) : max(first + step + TILE, 0)]
        lines = lines_ahead(grid, following, room.lines)
        share = 3 * len(lines) // 16  # The sweep fetches what four batches leave.
        for batch in range(first, min(first + TILE, len(pixels)), BATCH):
            part = slice(batch, batch + BATCH)
            sample_batch(grid, pixels[part], angles[part], room.samples, lines[:share])
            project_batch(projections, room.samples, room.features[batch - first :])
            lines = lines[share:]
        sweep_tile(sweep, room.features, room.waiting, room.log_odds, grid.data, lines)
        to_scores(room.log_odds, scores[first:])
