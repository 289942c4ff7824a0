"""Learn the linear filters whose responses a steered stage's trees split on.

A tree tests one feature at a time, so it is poor at weighing a hundred noisy samples together.
The filters do that for it. They are the first layer of a small perceptron, whose other layers are
thrown away: the model holds only the filters and the trees.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier

from funduswatch.forest.model import Arrays
from funduswatch.vessels.cascade.steering import PLAIN_FEATURES

_BATCH_SIZES = (*[512] * 6, *[1024] * 4, *[2048] * 3, *[4096] * 3, 8192, 16384)
"""One for each pass. Larger batches calm the steps as a falling learning rate would."""
_TRIAL_BATCH_SIZES = (512, 512, 1024, 4096)
_TRIAL_SAMPLES = 800_000
_CHUNK = 2**17
_WHITENING_FLOOR = 3.0

_Samples = NDArray[np.uint8]
_Labels = NDArray[np.bool_]


def choose_taps(
    samples: _Samples, labels: _Labels, count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return the `count` most useful columns of (N, taps) samples, the plain features among them.

    Filters are learned on all taps. Then the tap that the others can best stand in for is dropped,
    again and again, and its weight is handed to them by least parity.
    """
    rows = rng.permutation(len(samples))[:_TRIAL_SAMPLES]
    samples, labels = samples[rows], labels[rows]
    # A strong penalty clears the random starting weights, which would make every tap look useful.
    filters, uses = _learn_filters(samples, labels, 48, 0.1, _TRIAL_BATCH_SIZES, rng)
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
    """Return `weights`, `biases` and `gains` for `count` projections of (N, taps) samples."""
    filters, _ = _learn_filters(samples, labels, count, 1e-3, _BATCH_SIZES, rng)
    weights = np.rint(127 * filters / (np.abs(filters).max(axis=1, keepdims=True) + 1e-30))
    responses = _some(samples, rng) @ weights.T
    return {
        "weights": weights.astype(np.int8),
        "biases": -np.rint(np.median(responses, axis=0)).astype(np.int32),
        "gains": (1 / (1.2 * responses.std(axis=0) + 1)).astype(np.float32),
    }


def _learn_filters(
    samples: _Samples,
    labels: _Labels,
    count: int,
    penalty: float,
    batch_sizes: tuple[int, ...],
    rng: np.random.Generator,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return (count, taps) filters, and how much the perceptron leans on each."""
    some = _some(samples, rng)
    mean, spread = some.mean(axis=0), some.std(axis=0) + 1
    variances, axes = np.linalg.eigh(np.cov((some - mean) / spread, rowvar=False))
    whitening = (axes / np.sqrt(variances + _WHITENING_FLOOR)) @ axes.T / spread[:, None]
    whitening = whitening.astype(np.float32)
    perceptron = MLPClassifier(
        (count, 48),
        alpha=penalty,
        learning_rate_init=2e-3,
        shuffle=False,
        random_state=int(rng.integers(2**31)),
    )
    for batch_size in batch_sizes:
        for chunk in np.array_split(rng.permutation(len(samples)), -(-len(samples) // _CHUNK)):
            perceptron.set_params(batch_size=min(batch_size, len(chunk)))
            inputs = (samples[chunk] - mean) @ whitening
            perceptron.partial_fit(inputs, labels[chunk], classes=[False, True])
    return (whitening @ perceptron.coefs_[0]).T, np.linalg.norm(perceptron.coefs_[1], axis=1)


def _some(samples: _Samples, rng: np.random.Generator) -> NDArray[np.float32]:
    return samples[rng.permutation(len(samples))[:_CHUNK]].astype(np.float32)
