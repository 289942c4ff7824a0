"""Learn the linear filters whose responses a steered stage's trees split on.

A tree tests one feature at a time, so it is poor at weighing a hundred noisy samples together.
The filters do that for it. They are the first layer of a small perceptron, whose other layers are
thrown away: the model holds only the filters and the trees.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from funduswatch.forest.model import Arrays

_BATCH_SIZES = (512, 512, 512, 512, 1024, 1024, 2048, 2048, 4096, 4096, 8192, 16384)
"""One for each pass. Larger batches calm the steps as a falling learning rate would."""
_CHUNK = 2**17
_WHITENING_FLOOR = 3.0


def learn_projections(
    samples: NDArray[np.uint8], labels: NDArray[np.bool_], count: int, rng: np.random.Generator
) -> Arrays:
    """Return `weights`, `biases` and `gains` for `count` projections of (N, taps) samples."""
    # One thread gives the same sums on every run, and is as quick for matrices this small.
    with threadpool_limits(1):
        some = samples[rng.permutation(len(samples))[:_CHUNK]].astype(np.float32)
        mean, spread = some.mean(axis=0), some.std(axis=0) + 1
        variances, axes = np.linalg.eigh(np.cov((some - mean) / spread, rowvar=False))
        whitening = (axes / np.sqrt(variances + _WHITENING_FLOOR)) @ axes.T / spread[:, None]
        whitening = whitening.astype(np.float32)
        perceptron = MLPClassifier(
            (count, 48),
            alpha=1e-3,
            learning_rate_init=2e-3,
            shuffle=False,
            random_state=int(rng.integers(2**31)),
        )
        for batch_size in _BATCH_SIZES:
            for chunk in np.array_split(rng.permutation(len(samples)), -(-len(samples) // _CHUNK)):
                perceptron.set_params(batch_size=min(batch_size, len(chunk)))
                inputs = (samples[chunk] - mean) @ whitening
                perceptron.partial_fit(inputs, labels[chunk], classes=[False, True])
        filters = (whitening @ perceptron.coefs_[0]).T
        weights = np.rint(127 * filters / (np.abs(filters).max(axis=1, keepdims=True) + 1e-30))
        responses = some @ weights.T
    return {
        "weights": weights.astype(np.int8),
        "biases": -np.rint(np.median(responses, axis=0)).astype(np.int32),
        "gains": (1 / (1.2 * responses.std(axis=0) + 1)).astype(np.float32),
    }
