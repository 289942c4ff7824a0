"""Evaluate deep trees by partitioning a tile of samples at each node in turn."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.forest.trees import LEAF, Trees

_TILE = 16384


@dataclass(frozen=True, eq=False)
class Lookup:
    """Features that are read in place: feature `f` of sample `s` is `data[starts[s] + offsets[f]]`.

    Serving walks the trees over these bytes, and training asks for the same bytes as a matrix.
    """

    data: NDArray[np.uint8]
    starts: NDArray[np.uint32]
    offsets: NDArray[np.uint32]

    def __post_init__(self) -> None:
        if int(self.starts.max(initial=0)) + int(self.offsets.max()) >= len(self.data):
            raise IndexError("a feature lies outside its data")

    def matrix(self, samples: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.uint8]:
        """Return the features as (samples, features)."""
        return _gather(self.data, self.starts[samples], self.offsets)


class Walk:
    """Trees of any depth."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._children = trees.first_children()
        self._feature_count = int(trees.feature.max()) + 1

    def score(self, features: Lookup) -> NDArray[np.float32]:
        """Return, for each of N samples, the sum of the leaves that it reaches: (N,)."""
        if len(features.offsets) < self._feature_count:
            raise IndexError("the trees test more features than were given")
        trees = self._trees
        nodes = self._children, trees.feature, trees.threshold, trees.value
        return _walk(trees.roots, *nodes, features.data, features.starts, features.offsets)


@kernel
def _gather(
    data: NDArray[np.uint8], starts: NDArray[np.uint32], offsets: NDArray[np.uint32]
) -> NDArray[np.uint8]:
    matrix = np.empty((len(starts), len(offsets)), np.uint8)
    for sample in range(len(starts)):
        for feature in range(len(offsets)):
            matrix[sample, feature] = data[starts[sample] + offsets[feature]]
    return matrix


@kernel
def _walk(
    roots: NDArray[np.int64],
    children: NDArray[np.int32],
    feature: NDArray[np.int16],
    threshold: NDArray[np.uint8],
    value: NDArray[np.float32],
    data: NDArray[np.uint8],
    starts: NDArray[np.uint32],
    offsets: NDArray[np.uint32],
) -> NDArray[np.float32]:
    """Deal each node's samples into the other of two lists, from both ends, with no branch.

    Indices are unsigned because Numba tests each signed one for being negative.
    """
    u64 = np.uint64
    score = np.zeros(len(starts), np.float32)
    lists = np.empty(2 * _TILE, np.uint64)  # A sample's number above its start.
    pending = np.empty((_TILE + 1, 3), np.int64)  # Node, begin and end. Each holds a sample.
    for first in range(0, len(starts), _TILE):
        count = min(_TILE, len(starts) - first)
        for root in roots:
            for slot in range(count):
                lists[slot] = u64(first + slot) << u64(32) | u64(starts[u64(first + slot)])
            pending[0, 0], pending[0, 1], pending[0, 2] = root, 0, count
            top = 1
            while top:
                top -= 1
                node, begin, end = u64(pending[top, 0]), pending[top, 1], pending[top, 2]
                if feature[node] == LEAF:
                    if value[node]:
                        for slot in range(begin, end):
                            score[lists[u64(slot)] >> u64(32)] += value[node]
                    continue
                offset, limit = offsets[u64(feature[node])], threshold[node]
                front = left = begin ^ _TILE
                back = right = front + end - begin
                for slot in range(begin, end):
                    sample = lists[u64(slot)]
                    goes_right = data[u64(np.uint32(sample)) + offset] > limit
                    lists[u64(left)] = lists[u64(right - 1)] = sample
                    left += 1 - goes_right
                    right -= goes_right
                pending[top, 0], pending[top, 1], pending[top, 2] = children[node] + 1, left, back
                top += back > left
                pending[top, 0], pending[top, 1], pending[top, 2] = children[node], front, left
                top += left > front
    return score
