"""The gate, which scores every pixel, and the steered stages, which rescore the doubtful ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from funduswatch.errors import ModelError
from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import load, prefetch, store
from funduswatch.forest.model import Arrays, checked_array
from funduswatch.forest.sweep import MAX_LEAVES, TILE, Sweep, empty_tile, plan_sweep, sweep_tile
from funduswatch.forest.trees import Trees
from funduswatch.vessels.cascade.channels import CHANNELS, Stack
from funduswatch.vessels.cascade.contrast import MARGIN_PX
from funduswatch.vessels.cascade.steering import (
    BATCH,
    GROUP,
    PLAIN_FEATURES,
    Grid,
    Projections,
    lay_grid,
    project_batch,
    sample_batch,
)

_MAX_TAPS = 1024
_RUN_PX = 32
"""A row's last run may reach past the field, but not past the margins of two rows."""
_SOFTNESS = 8.0


def belief_of(probability: float) -> int:
    """The belief, a byte, that stands for a probability."""
    return int(_belief.py_func(np.float32(np.log(probability / (1 - probability)))))  # type: ignore[attr-defined]


def probability_table() -> NDArray[np.uint8]:
    """For each belief, its probability as a byte."""
    bent = np.clip(np.arange(256) / 127 - 1, -0.9999, 0.9999)
    log_odds = np.clip(bent * np.sqrt(_SOFTNESS / (1 - bent * bent)), -30, 30)
    return np.asarray(np.rint(255 / (1 + np.exp(-log_odds))), np.uint8)


@dataclass(frozen=True, eq=False)
class Gate:
    """A small forest on each pixel's own channels."""

    sweep: Sweep

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        return cls(plan_sweep(Trees.from_arrays(arrays, name, CHANNELS)))

    def apply(self, stack: Stack) -> None:
        _run_gate(self.sweep, stack.planes, stack.canvas.spans, stack.belief.ravel())


@dataclass(frozen=True, eq=False)
class SteeredStage:
    """A forest on projections of a turned grid, for the pixels whose belief is in `doubt`."""

    doubt: tuple[int, int]
    taps: NDArray[np.float32]
    projections: Projections
    sweep: Sweep

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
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
        return cls((int(low), int(high)), taps, projections, plan_sweep(trees))

    def apply(self, stack: Stack) -> None:
        pixels = doubtful_pixels(stack, self.doubt)
        grid = lay_grid(stack, self.taps)
        _run_stage(self.sweep, grid, self.projections, pixels, stack.belief.ravel())


def read_projections(arrays: Arrays, name: str, tap_count: int) -> Projections:
    weights = checked_array(arrays, f"{name}.weights", np.int8, (None, tap_count))
    if len(weights) % GROUP:
        raise ModelError(f"The model is damaged: {name!r} has an incomplete group of projections.")
    return Projections(
        weights.astype(np.int16, order="C").view(np.int32),
        checked_array(arrays, f"{name}.biases", np.int32, (len(weights),)),
        checked_array(arrays, f"{name}.gains", np.float32, (len(weights),)),
    )


def doubtful_pixels(stack: Stack, doubt: tuple[int, int]) -> NDArray[np.int32]:
    """The flat indices of the field's pixels whose belief lies in a closed range."""
    return _select(stack.belief, stack.canvas.spans, *doubt)


@inline
def _belief(log_odds: np.float32) -> np.uint8:
    """A byte that keeps small probabilities apart, and needs no exponential."""
    f32 = np.float32
    return np.uint8(
        f32(127.5) + f32(127) * log_odds / np.sqrt(log_odds * log_odds + f32(_SOFTNESS))
    )


@kernel
def _to_beliefs(score: NDArray[np.float32], beliefs: NDArray[np.uint8]) -> None:
    for i in range(min(len(score), len(beliefs))):
        beliefs[i] = _belief(score[i])


@kernel
def _run_gate(
    sweep: Sweep, planes: NDArray[np.uint8], spans: NDArray[np.int64], beliefs: NDArray[np.uint8]
) -> None:
    """Pack the field's rows into full tiles, and score those."""
    data, width = planes.ravel(), planes.shape[2]
    features = empty_tile(CHANNELS)
    waiting = empty_tile(MAX_LEAVES)
    score, scored = np.empty(TILE, np.float32), np.empty(TILE, np.uint8)
    runs = np.array(
        [y * width + x for y in range(len(spans)) for x in range(spans[y, 0], spans[y, 1], _RUN_PX)]
    )
    for first in range(0, len(runs), TILE // _RUN_PX):
        starts = runs[first : first + TILE // _RUN_PX]
        for channel in range(CHANNELS):
            for run in range(len(starts)):
                at = channel * len(beliefs) + starts[run]
                store(features, channel * TILE + run * _RUN_PX, load(data, at, _RUN_PX))
                prefetch(data, at + width)
        sweep_tile(sweep, features, waiting, score)
        _to_beliefs(score, scored)
        for run in range(len(starts)):
            store(beliefs, starts[run], load(scored, run * _RUN_PX, _RUN_PX))


@kernel
def _select(
    belief: NDArray[np.uint8], spans: NDArray[np.int64], low: int, high: int
) -> NDArray[np.int32]:
    pixels = np.empty(belief.size, np.int32)
    count = np.uint64(0)
    for y in range(len(belief)):
        first = y * belief.shape[1] + spans[y, 0]
        for x, value in enumerate(belief[y, spans[y, 0] : spans[y, 1]]):
            pixels[count] = first + x
            count += np.uint64((value >= low) & (value <= high))
    return pixels[:count]


@kernel
def _run_stage(
    sweep: Sweep,
    grid: Grid,
    projections: Projections,
    pixels: NDArray[np.int32],
    belief: NDArray[np.uint8],
) -> None:
    beliefs = np.empty(len(pixels), np.uint8)
    samples = np.zeros(projections.weights.shape[1] * BATCH, np.int32)
    features = empty_tile(PLAIN_FEATURES + len(projections.weights))
    waiting = empty_tile(MAX_LEAVES)
    score = np.empty(TILE, np.float32)
    for first in range(0, len(pixels), TILE):
        for batch in range(first, min(first + TILE, len(pixels)), BATCH):
            sample_batch(grid, pixels[batch : batch + BATCH], samples)
            project_batch(projections, samples, features[batch - first :])
        sweep_tile(sweep, features, waiting, score)
        _to_beliefs(score, beliefs[first:])
    # Only now, since every pixel must see its neighbours' earlier belief.
    for i in range(len(pixels)):
        belief[np.uint64(pixels[i])] = beliefs[i]
