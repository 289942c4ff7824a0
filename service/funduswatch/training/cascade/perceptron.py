"""A small perceptron on byte samples, fitted only to obtain its first layer.

scikit-learn's `MLPClassifier` would need every sample whitened as floats, and cannot lower Adam's
learning rate. This one whitens the weights instead of the samples, and takes a quarter of the time.
"""

import numpy as np
from numpy.typing import NDArray

_HIDDEN = 48
_BATCH = 512
_LEARNING_RATE = 1e-2
_WHITENING_FLOOR = 3.0
_WHITENING_SAMPLES = 2**16

_Floats = NDArray[np.float32]


def learn_filters(
    samples: NDArray[np.uint8],
    labels: NDArray[np.bool_],
    count: int,
    penalty: float,
    passes: int,
    rng: np.random.Generator,
) -> tuple[_Floats, _Floats]:
    """Fit two hidden layers to shuffled (N, taps) samples and (N,) labels, by Adam on the log loss.

    Return the first layer as (count, taps) filters, and the (count,) norms of their outgoing
    weights. `penalty` multiplies half the sum of the squared weights.
    """
    mean, whitening = _whitening(samples[:_WHITENING_SAMPLES].astype(np.float32))
    shapes = [(len(mean), count), (count, _HIDDEN), (_HIDDEN, 1)]
    # One vector holds every layer's weights, each with its biases as a last row.
    ends = np.cumsum([(rows + 1) * columns for rows, columns in shapes])
    values, gradient, momentum, power = np.zeros((4, ends[-1]), np.float32)
    layers, slopes = (
        [part.reshape(-1, shape[1]) for part, shape in zip(parts, shapes, strict=True)]
        for parts in (np.split(values, ends[:-1]), np.split(gradient, ends[:-1]))
    )
    for layer, shape in zip(layers, shapes, strict=True):
        layer[:-1] = rng.normal(0, (2 / sum(shape)) ** 0.5, shape)
    starts = np.concatenate(
        [rng.permutation(np.arange(0, len(samples), _BATCH)) for _ in range(passes)]
    )
    for step, start in enumerate(starts.tolist(), 1):
        inputs = samples[start : start + _BATCH].astype(np.float32)
        inputs -= mean
        _backpropagate(inputs, labels[start : start + _BATCH], whitening, layers, slopes)
        gradient += penalty * values
        momentum += 0.1 * (gradient - momentum)
        power += 0.001 * (gradient * gradient - power)
        rate = _LEARNING_RATE * (1 - step / len(starts)) * (1 - 0.999**step) ** 0.5
        values -= rate * momentum / (np.sqrt(power) + 1e-8)
        if step % 16 == 0:  # Unused weights decay to subnormal floats, which are very slow.
            values[np.abs(values) < 1e-6] = 1e-6
    return (whitening @ layers[0][:-1]).T, np.linalg.norm(layers[1][:-1], axis=1)


def _whitening(samples: _Floats) -> tuple[_Floats, _Floats]:
    """The (taps,) mean, and a (taps, taps) matrix that partly decorrelates what is left."""
    mean, spread = samples.mean(axis=0), samples.std(axis=0) + 1
    standard = (samples - mean) / spread
    variances, axes = np.linalg.eigh(standard.T @ standard / len(samples))
    matrix = (axes / np.sqrt(variances + _WHITENING_FLOOR)) @ axes.T / spread[:, None]
    return mean, matrix.astype(np.float32)


def _backpropagate(
    inputs: _Floats,
    labels: NDArray[np.bool_],
    whitening: _Floats,
    layers: list[_Floats],
    slopes: list[_Floats],
) -> None:
    """Write the gradient of a batch's mean log loss into `slopes`, which is shaped as `layers`."""
    weights = [whitening @ layers[0][:-1], layers[1][:-1], layers[2][:-1]]
    outputs = [inputs]
    for index, layer in enumerate(layers):
        output = outputs[-1] @ weights[index]
        output += layer[-1]
        outputs.append(output if index == 2 else np.maximum(output, 0, out=output))
    error = (0.5 + 0.5 * np.tanh(outputs[3] / 2) - labels[:, None]) / len(labels)
    ones = np.ones(len(labels), np.float32)
    for index in (2, 1, 0):
        slopes[index][:-1], slopes[index][-1] = outputs[index].T @ error, ones @ error
        if index:
            error = np.dot(error, weights[index].T)
            error *= outputs[index] > 0
    slopes[0][:-1] = whitening.T @ slopes[0][:-1]
