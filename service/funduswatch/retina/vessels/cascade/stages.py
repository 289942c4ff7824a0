"""The gate, which scores every pixel, and the steered stages, which rescore uncertain ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ModelError
from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import load, store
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
        sweep = self.forest.sweep_for(stack)
        _run_gate(sweep, stack.planes, stack.canvas.spans, stack.score_map.ravel())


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

    def apply(self, stack: Stack) -> None:
        """Update the uncertain pixels of the stack's score map, in place."""
        pixels = uncertain_pixels(stack, self.score_range, self.parity)
        grid = lay_grid(stack, self.taps, self.follows_scores)
        scores = _run_stage(self.forest.sweep_for(stack), grid, self.projections, pixels)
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


@kernel
def _run_gate(
    sweep: Sweep, planes: NDArray[np.uint8], spans: NDArray[np.int64], scores: NDArray[np.uint8]
) -> None:
    """Pack the field's rows into full tiles, and score those."""
    data, width = planes.ravel(), planes.shape[2]
    upcoming = np.zeros(GATE_CHANNELS * TILE // _RUN_PX, np.int32)
    features = empty_tile(GATE_CHANNELS)
    waiting = empty_tile(MAX_LEAVES)
    log_odds, scored = np.empty(TILE, np.float32), np.empty(TILE, np.uint8)
    runs = np.array(
        [y * width + x for y in range(len(spans)) for x in range(spans[y, 0], spans[y, 1], _RUN_PX)]
    )
    for first in range(0, len(runs), TILE // _RUN_PX):
        starts = runs[first : first + TILE // _RUN_PX]
        for channel in range(GATE_CHANNELS):
            for run in range(len(starts)):
                at = channel * len(scores) + starts[run]
                store(features, channel * TILE + run * _RUN_PX, load(data, at, _RUN_PX))
                upcoming[channel * len(starts) + run] = at + width
        sweep_tile(sweep, features, waiting, log_odds, data, upcoming)
        to_scores(log_odds, scored)
        for run in range(len(starts)):
            store(scores, starts[run], load(scored, run * _RUN_PX, _RUN_PX))


@kernel
def _run_stage(
    sweep: Sweep,
    grid: Grid,
    projections: Projections,
    pixels: NDArray[np.int32],
) -> NDArray[np.uint8]:
    scores = np.empty(len(pixels), np.uint8)
    quads = projections.weights.shape[1]
    samples = empty_tile(quads)[: 4 * quads * BATCH].view(np.int32)
    features = empty_tile(PLAIN_FEATURES + len(projections.weights))
    waiting = empty_tile(MAX_LEAVES)
    log_odds = np.empty(TILE, np.float32)
    angles, room = angles_at(grid, pixels), np.empty(_MAX_LINES, np.int32)
    for first in range(0, len(pixels), TILE):
        lines = lines_ahead(grid, pixels[first : first + TILE + 1], room)
        share = 3 * len(lines) // 16  # The sweep fetches what four batches leave.
        for batch in range(first, min(first + TILE, len(pixels)), BATCH):
            part = slice(batch, batch + BATCH)
            sample_batch(grid, pixels[part], angles[part], samples, lines[:share])
            project_batch(projections, samples, features[batch - first :])
            lines = lines[share:]
        sweep_tile(sweep, features, waiting, log_odds, grid.data, lines)
        to_scores(log_odds, scores[first:])
    return scores
