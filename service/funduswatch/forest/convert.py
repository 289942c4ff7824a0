"""Turn forests that scikit-learn fitted on byte features into `Trees`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.trees import LEAF, Trees


class _Linked(NamedTuple):
    """One tree as scikit-learn holds it: nodes in any order, linked by index."""

    is_leaf: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    feature: NDArray[Any]
    threshold: NDArray[Any]
    value: NDArray[Any]


def from_random_forest(forest: Any) -> Trees:
    """Return trees whose score is a two-class `RandomForestClassifier`'s probability."""
    return _in_level_order(
        _Linked(
            tree.children_left < 0,
            tree.children_left,
            tree.children_right,
            tree.feature,
            tree.threshold,
            tree.value[:, 0, 1] / len(forest.estimators_),
        )
        for tree in (estimator.tree_ for estimator in forest.estimators_)
    )


def from_boosted_forest(forest: Any) -> Trees:
    """Return trees whose score is a two-class `HistGradientBoostingClassifier`'s log-odds."""
    # scikit-learn has no public view of these trees; a test holds the result to its predictions.
    baseline = forest._baseline_prediction.item()
    return _in_level_order(
        _Linked(
            nodes["is_leaf"].astype(bool),
            nodes["left"],
            nodes["right"],
            nodes["feature_idx"],
            nodes["num_threshold"],
            nodes["value"] + (baseline if index == 0 else 0),
        )
        for index, nodes in enumerate(predictor.nodes for (predictor,) in forest._predictors)
    )


def _in_level_order(trees: Iterable[_Linked]) -> Trees:
    features, thresholds, values = [], [], []
    for tree in trees:
        levels = [np.zeros(1, np.int64)]
        while len(inner := levels[-1][~tree.is_leaf[levels[-1]]]):
            levels.append(np.column_stack([tree.left[inner], tree.right[inner]]).ravel())
        order = np.concatenate(levels)
        leaf = tree.is_leaf[order]
        features.append(np.where(leaf, LEAF, tree.feature[order].astype(np.int16)))
        # For whole numbers, x <= t and x <= floor(t) are the same test.
        thresholds.append(np.where(leaf, 0, np.floor(tree.threshold[order])).astype(np.uint8))
        values.append(np.where(leaf, tree.value[order], 0).astype(np.float32))
    sizes = np.array([len(nodes) for nodes in features], np.int32)
    return Trees(sizes, *map(np.concatenate, (features, thresholds, values)))
