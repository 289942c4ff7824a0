"""Evaluate small trees by applying every split to a whole tile of samples at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ModelError
from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import add_scaled, choose, full, load, store
from funduswatch.forest.trees import LEAF, Trees

TILE = 256
"""How many samples one sweep scores."""
MAX_LEAVES = 256

_UNIT = 2.0**-16
_LEFT_IS_LEAF, _RIGHT_IS_LEAF = 1, 2


class Sweep(NamedTuple):
    """Trees as a list of splits, children first.

    A subtree's answer for a tile is one byte a sample, and a split chooses between its children's
    answers: one comparison and one blend, with no gather and no branch that depends on the data.
    Leaf values are rounded to 256 levels of their tree's range, on a grid that makes every sum
    exact, and so the same on every CPU.
    """

    ends: NDArray[np.uint32]
    """For each tree, the index after its last split."""
    steps: NDArray[np.float32]
    """For each tree, the score that one level is worth."""
    base: np.float32
    features: NDArray[np.uint32]
    splits: NDArray[np.uint8]
    """(splits, 4): which children are leaves, the threshold, and the two children's levels."""


def plan_sweep(trees: Trees) -> Sweep:
    """Pack checked trees for `sweep_tile`. The score is right to within half of each step."""
    if trees.sizes.max() >= 2 * MAX_LEAVES:
        raise ModelError(f"The model has a tree of more than {MAX_LEAVES} leaves.")
    leaf, roots = trees.feature == LEAF, trees.roots
    low = np.minimum.reduceat(np.where(leaf, trees.value, np.inf), roots).astype(np.float64)
    high = np.maximum.reduceat(np.where(leaf, trees.value, -np.inf), roots).astype(np.float64)
    steps = np.ceil((high - low) / 255 / _UNIT) * _UNIT
    above = (trees.value - np.repeat(low, trees.sizes)) * leaf
    levels = np.rint(above / np.repeat(np.maximum(steps, _UNIT), trees.sizes)).astype(np.uint8)
    children = trees.first_children()
    nodes = _children_first(roots, children, leaf)
    left, right = children[nodes], children[nodes] + 1
    kinds = _LEFT_IS_LEAF * leaf[left] + _RIGHT_IS_LEAF * leaf[right]
    splits = np.column_stack([kinds, trees.threshold[nodes], levels[left], levels[right]])
    return Sweep(
        np.cumsum(trees.sizes // 2).astype(np.uint32),
        steps.astype(np.float32),
        np.float32(np.rint(low.sum() / _UNIT) * _UNIT),
        trees.feature[nodes].astype(np.uint32),
        splits.astype(np.uint8),
    )


@kernel
def empty_tile(feature_count: int) -> NDArray[np.uint8]:
    """Return zeroed bytes for `feature_count` rows of `TILE`, aligned to a cache line."""
    room = np.zeros(feature_count * TILE + 64, np.uint8)
    return room[64 - np.int64(room.ctypes.data) % 64 :]


@kernel
def sweep_tile(
    sweep: Sweep, data: NDArray[np.uint8], waiting: NDArray[np.uint8], score: NDArray[np.float32]
) -> None:
    """Score `TILE` samples, whose feature `f` starts at `data[f * TILE]`.

    `waiting` is an `empty_tile(MAX_LEAVES)`, where a left subtree's answer waits for the right's.
    """
    ends, steps, base, features, splits = sweep
    store(score, 0, full(base, TILE))
    begin = np.uint32(0)
    for tree in range(len(ends)):
        answer, top = full(np.uint8(0), TILE), 0
        for split in range(begin, ends[tree]):
            at = np.uint64(split)
            tested, kind, limit = (
                load(data, features[at] * TILE, TILE),
                splits[at, 0],
                splits[at, 1],
            )
            if kind == _LEFT_IS_LEAF | _RIGHT_IS_LEAF:
                store(waiting, top, answer)
                top += TILE
                answer = choose(tested, limit, full(splits[at, 2], TILE), full(splits[at, 3], TILE))
            elif kind == _LEFT_IS_LEAF:
                answer = choose(tested, limit, full(splits[at, 2], TILE), answer)
            elif kind == _RIGHT_IS_LEAF:
                answer = choose(tested, limit, answer, full(splits[at, 3], TILE))
            else:
                top -= TILE
                answer = choose(tested, limit, load(waiting, top, TILE), answer)
        store(score, 0, add_scaled(load(score, 0, TILE), answer, steps[tree]))
        begin = ends[tree]


@kernel
def _children_first(
    roots: NDArray[np.int64], children: NDArray[np.int32], leaf: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """The inner nodes in the order: left subtree, right subtree, parent."""
    order, pending = np.empty(len(leaf), np.int64), np.empty(len(leaf), np.int64)
    filled, top = len(order), len(roots)
    for tree in range(top):
        pending[tree] = roots[tree]
    while top:
        top -= 1
        node = pending[top]
        if not leaf[node]:
            filled -= 1
            order[filled] = node
            pending[top], pending[top + 1] = children[node], children[node] + 1
            top += 2
    return order[filled:]
