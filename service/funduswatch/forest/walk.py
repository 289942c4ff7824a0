"""Evaluate deep trees by walking many samples down each tree together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.forest.trees import LEAF, Trees

_TILE = 4096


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
    """Trees of any depth, packed so that one load fetches a node."""

    def __init__(self, trees: Trees) -> None:
        self._roots = trees.roots.astype(np.uint32)
        self._feature_count = int(trees.feature.max()) + 1
        # From the top: 32 bits of first child or leaf value, 16 of feature, 8 of threshold, and a
        # lowest bit that marks an inner node.
        inner = trees.feature != LEAF
        self._nodes = np.zeros(len(inner), np.uint64)
        halves = self._nodes.view(np.uint32).reshape(-1, 2)
        test = trees.feature.astype(np.uint32) << 16 | trees.threshold.astype(np.uint32) << 8 | 1
        halves[:, 0] = test * inner
        children = trees.first_children().view(np.uint32)
        halves[:, 1] = np.where(inner, children, trees.value.view(np.uint32))

    def score(self, features: Lookup) -> NDArray[np.float32]:
        """Return the sum of the leaves that each sample reaches."""
        if len(features.offsets) < self._feature_count:
            raise IndexError("the trees test more features than were given")
        return _walk(self._roots, self._nodes, features.data, features.starts, features.offsets)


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
    roots: NDArray[np.uint32],
    nodes: NDArray[np.uint64],
    data: NDArray[np.uint8],
    starts: NDArray[np.uint32],
    offsets: NDArray[np.uint32],
) -> NDArray[np.float32]:
    """Take every unfinished sample of a tile one level down, then drop those that reached a leaf.

    No step depends on its neighbour's and none branches, so the CPU overlaps their loads.
    Indices are unsigned because Numba tests each signed one for being negative.
    """
    u64 = np.uint64
    score = np.zeros(len(starts), np.float32)
    at = np.empty(_TILE, np.uint64)
    values = at.view(np.float32)
    active = np.empty(_TILE, np.uint32)
    for first in range(0, len(starts), _TILE):
        tile = starts[first : first + _TILE]
        total = score[first : first + _TILE]
        for root in roots:
            for sample in range(len(tile)):
                at[sample] = nodes[root]
                active[sample] = sample
            count = u64(len(tile)) * (nodes[root] & u64(1))
            while count:
                kept = u64(0)
                for slot in range(count):
                    walker = active[u64(slot)]
                    node = at[walker]
                    seen = data[tile[walker] + offsets[node >> u64(16) & u64(0xFFFF)]]
                    node = nodes[(node >> u64(32)) + u64(seen > np.uint8(node >> u64(8)))]
                    at[walker] = node
                    active[kept] = walker
                    kept += node & u64(1)
                count = kept
            for sample in range(len(tile)):
                total[sample] += values[2 * sample + 1]
    return score
