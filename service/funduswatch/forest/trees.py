"""Decision trees on byte features, as four plain arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ModelError
from funduswatch.forest.model import Arrays, checked_array

LEAF = -1


@dataclass(frozen=True, eq=False)
class Trees:
    """Trees one after another, each in level order, whose leaf values add up to a score.

    Level order makes child indices redundant: the children of a tree's k-th inner node are its
    nodes 2k + 1 and 2k + 2. A sample goes to the first if `feature <= threshold`.
    """

    sizes: NDArray[np.int32]
    """The number of nodes in each tree."""
    feature: NDArray[np.int16]
    """For each node, the feature that it tests, or `LEAF`."""
    threshold: NDArray[np.uint8]
    value: NDArray[np.float32]
    """For each node, what it adds to the score if it is a leaf."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str, feature_count: int) -> Self:
        """Read the trees stored as `name`, checking every index that a kernel will follow."""
        sizes = checked_array(arrays, f"{name}.sizes", np.int32, (None,))
        nodes = (int(sizes.sum(dtype=np.int64)),)
        trees = cls(
            sizes,
            checked_array(arrays, f"{name}.feature", np.int16, nodes),
            checked_array(arrays, f"{name}.threshold", np.uint8, nodes),
            checked_array(arrays, f"{name}.value", np.float32, nodes),
        )
        if not len(sizes) or sizes.min() < 1 or not trees._are_whole():
            raise ModelError(f"The model is damaged: the nodes of {name!r} do not form trees.")
        if trees.feature.min() < LEAF or trees.feature.max() >= feature_count:
            raise ModelError(f"The model is damaged: {name!r} tests a feature that does not exist.")
        return trees

    def to_arrays(self, name: str) -> Arrays:
        """Return the four arrays under the keys that `from_arrays` reads."""
        return {f"{name}.{key}": array for key, array in vars(self).items()}

    @property
    def roots(self) -> NDArray[np.int64]:
        """For each tree, the index of its root among all nodes."""
        return np.cumsum(self.sizes, dtype=np.int64) - self.sizes

    def first_children(self) -> NDArray[np.int32]:
        """For each inner node, the index of its first child among all nodes."""
        inner = self.feature != LEAF
        # Every earlier tree holds one node more than twice its inner nodes.
        tree = np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)
        return 2 * np.cumsum(inner, dtype=np.int32) - 1 + tree

    def _are_whole(self) -> bool:
        inner = self.feature != LEAF
        counts = np.add.reduceat(inner, self.roots, dtype=np.int64)
        children_follow = self.first_children()[inner] > np.flatnonzero(inner)
        return bool((2 * counts + 1 == self.sizes).all() and children_follow.all())
