"""Fit the random forest of `icf` or `gabor`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier

from funduswatch.core.errors import RefusedError
from funduswatch.forest.convert import from_random_forest
from funduswatch.forest.model import Arrays
from funduswatch.retina.vessels.random_forest import FOREST, ForestParameters, RandomForestMethod
from funduswatch.retina.vessels.view import make_view
from funduswatch.training.examples import Example
from funduswatch.training.labelled import load
from funduswatch.training.progress import Progress

MAX_MATRIX_CELLS = 600_000_000
"""Samples times features. scikit-learn holds four bytes of each, and a fit stays under 4 GiB."""

_TREES_PER_STEP = 4


def fit(
    method: type[RandomForestMethod[Any]],
    parameters: ForestParameters,
    examples: Sequence[Example],
    seed: int,
    progress: Progress,
) -> Arrays:
    """Return the arrays of a random forest for `method`, fitted on `examples`."""
    features, labels = sample(method, parameters, examples, seed, progress)
    return from_random_forest(grow(features, labels, parameters, seed, progress)).to_arrays(FOREST)


def sample(
    method: type[RandomForestMethod[Any]],
    parameters: ForestParameters,
    examples: Sequence[Example],
    seed: int,
    progress: Progress,
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Draw equally many pixels from each photograph. Return (N, features) and (N,) labels."""
    width = method.feature_count(parameters)
    if parameters.samples * width > MAX_MATRIX_CELLS:
        raise RefusedError(
            f"{parameters.samples} samples of {width} features need more than 4 GiB. "
            f"Set samples={MAX_MATRIX_CELLS // width} or fewer."
        )
    rng = np.random.default_rng(seed)
    rows, labels = [], []
    for example in progress(examples, "Sampling pixels", 0.1):
        labelled = load(example)
        view = make_view(labelled.rgb, labelled.field, parameters.diameter_px)
        index, features = method.features(view, parameters)
        usable = np.flatnonzero(view.reduce(labelled.region).ravel()[index] > 127)
        chosen = rng.permutation(usable)[: -(-parameters.samples // len(examples))]
        rows.append(features.matrix(chosen))
        labels.append(view.reduce(labelled.vessels).ravel()[index[chosen]] > 127)
    # Tree building reads one feature of many samples at a time, so columns are kept together.
    matrix = np.empty((sum(map(len, rows)), width), np.float32, order="F")
    return np.concatenate(rows, out=matrix), np.concatenate(labels)


def grow(
    features: NDArray[np.float32],
    labels: NDArray[np.bool_],
    parameters: ForestParameters,
    seed: int,
    progress: Progress,
) -> Any:
    """Return a `RandomForestClassifier` fitted on (N, features) and (N,) labels."""
    if labels.all() or not labels.any():
        raise RefusedError("The sampled pixels are all of one kind. Raise samples, or add images.")
    forest = RandomForestClassifier(
        criterion=parameters.criterion,
        max_features=min(parameters.features_per_node, features.shape[1]),
        min_samples_leaf=parameters.min_leaf_samples,
        class_weight={False: 1, True: parameters.vessel_weight},
        random_state=seed,
        warm_start=True,
        n_jobs=-1,
    )
    for grown in progress(range(0, parameters.trees, _TREES_PER_STEP), "Growing trees", 0.9):
        forest.n_estimators = min(grown + _TREES_PER_STEP, parameters.trees)
        forest.fit(features, labels)
    return forest
