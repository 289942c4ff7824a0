"""Learn the linear filters whose responses a steered stage's trees split on.

A tree tests one feature at a time, so it is poor at weighing a hundred noisy samples together.
The filters do that for it. They are the first layer of a small perceptron, whose other layers are
thrown away: the model holds only the filters and the trees.
"""

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import Arrays
from funduswatch.retina.vessels.cascade.steering import PLAIN_FEATURES
from funduswatch.training.cascade.perceptron import learn_filters

_PASSES, _TRIAL_PASSES = 18, 4
_TRIAL_SAMPLES = 800_000
_CHUNK = 2**16

_Samples = NDArray[np.uint8]
_Labels = NDArray[np.bool_]


def choose_taps(
    samples: _Samples, labels: _Labels, count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return the `count` most useful columns of shuffled (N, taps) samples, plain ones included.

    Filters are learned on all taps. Then the tap that the others can best stand in for is dropped,
    again and again, and its weight is handed to them by least parity.
    """
    samples, labels = samples[:_TRIAL_SAMPLES], labels[:_TRIAL_SAMPLES]
    # A strong penalty clears the random starting weights, which would make every tap look useful.
    filters, uses = learn_filters(samples, labels, 48, 1e-4, _TRIAL_PASSES, rng)
    weights = filters.T * uses
    inverse = np.linalg.inv(np.cov(samples[:_CHUNK], rowvar=False) + np.eye(len(weights)))
    kept = np.arange(len(weights))
    while len(kept) > count:
        optional = kept[PLAIN_FEATURES:]
        losses = np.square(weights[optional]).sum(axis=1) / inverse[optional, optional]
        tap = optional[losses.argmin()]
        shares = inverse[tap] / inverse[tap, tap]
        weights = weights - np.outer(shares, weights[tap])
        inverse = inverse - np.outer(shares, inverse[tap])
        kept = kept[kept != tap]
    return kept


def learn_projections(
    samples: _Samples, labels: _Labels, count: int, rng: np.random.Generator
) -> Arrays:
    """Return `weights`, `biases` and `gains` for `count` projections of shuffled (N, taps)."""
    filters, _ = learn_filters(samples, labels, count, 2e-6, _PASSES, rng)
    weights = np.rint(127 * filters / (np.abs(filters).max(axis=1, keepdims=True) + 1e-30))
    responses = samples[:_CHUNK].astype(np.float32) @ weights.T
    return {
        "weights": weights.astype(np.int8),
        "biases": -np.rint(np.median(responses, axis=0)).astype(np.int32),
        "gains": (1 / (1.2 * responses.std(axis=0) + 1)).astype(np.float32),
    }
