"""Evaluate small trees by applying every split to a whole tile of samples at once."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ModelError
from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import (
    add_pair_products,
    choose,
    full,
    load,
    prefetch,
    reinterpret,
    store,
)
from funduswatch.forest.trees import LEAF, Trees

TILE = 256
"""How many samples one sweep scores."""
MAX_LEAVES = 256

_UNIT = 2.0**-16
_QUARTER = TILE // 4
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
    steps: NDArray[np.int32]
    """(trees, 2): how many units one level is worth, as the low int16 and as the high one."""
    base: float
    """What every sample gets, in units: the lowest leaves, and the trees that are only a leaf."""
    unit: float
    features: NDArray[np.uint32]
    splits: NDArray[np.uint8]
    """(splits, 4): which children are leaves, the threshold, and the two children's levels."""


def plan_sweep(trees: Trees, known: Mapping[int, int] | None = None) -> Sweep:
    """Pack checked trees for `sweep_tile`. The score is right to within half of each step.

    `known` gives the value of features that are the same for all samples. The branches that they
    rule out are left out, and the scores stay the same.
    """
    if trees.sizes.max() >= 2 * MAX_LEAVES:
        raise ModelError(f"The model has a tree of more than {MAX_LEAVES} leaves.")
    leaf, roots = trees.feature == LEAF, trees.roots
    low = np.minimum.reduceat(np.where(leaf, trees.value, np.inf), roots).astype(np.float64)
    high = np.maximum.reduceat(np.where(leaf, trees.value, -np.inf), roots).astype(np.float64)
    # Only leaves far beyond any log-odds need a coarser unit, so that steps and sums fit.
    unit, spreads = _UNIT, (high - low) / 255
    while spreads.max() / unit >= 2**15 - 1 or spreads.sum() / unit >= 2**22:
        unit *= 2
    steps = np.ceil(spreads / unit)
    above = (trees.value - np.repeat(low, trees.sizes)) * leaf
    levels = np.rint(above / np.repeat(np.maximum(steps, 1) * unit, trees.sizes)).astype(np.uint8)
    children = trees.first_children()
    reached = np.arange(len(leaf))
    for feature, value in (known or {}).items():
        decided = trees.feature == feature
        reached[decided] = children[decided] + (value > trees.threshold[decided])
    while (reached[reached] != reached).any():
        reached = reached[reached]
    tops = reached[roots]
    nodes = _children_first(tops, children, reached, leaf)
    left, right = reached[children[nodes]], reached[children[nodes] + 1]
    kinds = _LEFT_IS_LEAF * leaf[left] + _RIGHT_IS_LEAF * leaf[right]
    splits = np.column_stack([kinds, trees.threshold[nodes], levels[left], levels[right]])
    tree_of_split = np.searchsorted(roots, nodes, "right") - 1
    return Sweep(
        np.cumsum(np.bincount(tree_of_split, minlength=len(roots))).astype(np.uint32),
        np.outer(steps, (1, 2**16)).astype(np.int32),
        float(np.rint(low.sum() / unit) + levels[tops] @ steps),
        unit,
        trees.feature[nodes].astype(np.uint32),
        splits.astype(np.uint8, order="C"),
    )


@kernel
def empty_tile(feature_count: int) -> NDArray[np.uint8]:
    """Return zeroed bytes for `feature_count` rows of `TILE`, aligned to a cache line."""
    room = np.zeros(feature_count * TILE + 64, np.uint8)
    return room[64 - np.int64(room.ctypes.data) % 64 :]


@kernel
def sweep_tile(
    sweep: Sweep,
    data: NDArray[np.uint8],
    waiting: NDArray[np.uint8],
    score: NDArray[np.float32],
    source: NDArray[np.uint8],
    upcoming: NDArray[np.int32],
) -> None:
    """Score `TILE` samples, whose feature `f` starts at `data[f * TILE]`.

    `waiting` is an `empty_tile(MAX_LEAVES)`, where a left subtree's answer waits for the right's.
    A sweep leaves the memory bus idle, so meanwhile it fetches `source[upcoming]` into the cache.
    """
    ends, steps, base, unit, features, splits = sweep
    # The sums of every fourth sample, which come apart with no shuffling.
    first = second = third = fourth = full(np.int32(0), _QUARTER)
    share = -(-len(upcoming) // len(ends))
    begin = np.uint32(0)
    for tree in range(len(ends)):
        for line in range(tree * share, min((tree + 1) * share, len(upcoming))):
            prefetch(source, upcoming[np.uint64(line)])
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
        pairs, low, high = reinterpret(answer, np.uint16), steps[tree, 0], steps[tree, 1]
        even, odd = reinterpret(pairs & 255, np.int32), reinterpret(pairs >> 8, np.int32)
        first = add_pair_products(first, even, low)
        second = add_pair_products(second, odd, low)
        third = add_pair_products(third, even, high)
        fourth = add_pair_products(fourth, odd, high)
        begin = ends[tree]
    sums = waiting[: 4 * TILE].view(np.int32)
    for part, lanes in enumerate((first, second, third, fourth)):
        store(sums, part * _QUARTER, lanes)
    for i in range(_QUARTER):
        for part in range(4):
            score[4 * i + part] = (sums[part * _QUARTER + i] + base) * unit


@kernel
def _children_first(
    roots: NDArray[np.int64],
    children: NDArray[np.int32],
    reached: NDArray[np.int64],
    leaf: NDArray[np.bool_],
) -> NDArray[np.int64]:
    """The inner nodes in the order: left subtree, right subtree, parent.

    `reached` is, for each node, the one that stands in its place.
    """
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
            pending[top], pending[top + 1] = reached[children[node]], reached[children[node] + 1]
            top += 2
    return order[filled:]
