"""Fit the cascade a stage at a time, each on the pixels that earlier ones leave uncertain."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from funduswatch.core.errors import RefusedError
from funduswatch.forest.convert import from_boosted_forest
from funduswatch.forest.model import Arrays
from funduswatch.retina.vessels.cascade.channels import GATE_CHANNELS, Stack, make_stack
from funduswatch.retina.vessels.cascade.method import (
    GATE,
    SHARPENING,
    VESSEL_WIDTH,
    Cascade,
    CascadeParameters,
    stage_name,
)
from funduswatch.retina.vessels.cascade.score_map import score_of
from funduswatch.retina.vessels.cascade.stages import read_projections
from funduswatch.retina.vessels.cascade.steering import (
    PLAIN_FEATURES,
    lay_grid,
    project_matrix,
    sample_matrix,
)
from funduswatch.retina.vessels.cascade.uncertain import Parity, uncertain_pixels
from funduswatch.training.cascade.grids import candidate_taps
from funduswatch.training.cascade.projections import choose_taps, learn_projections
from funduswatch.training.cascade.real_lesions import Patch
from funduswatch.training.cascade.samples import UNKNOWN, AugmentedSample, draw_samples
from funduswatch.training.examples import Example
from funduswatch.training.progress import Progress, part_of

_UNCERTAIN_RANGES = ((0.03, 0.98), (0.06, 0.95), (0.09, 0.93), (0.12, 0.9), (0.18, 0.84))
"""The probabilities between which each stage looks again. Later stages repeat the last."""
_GATE_LEARNING_RATE = 0.3
_SAMPLING_SHARE = 0.4
"""Of the time that a stage takes to fit."""
_MAX_MATRIX_CELLS = 200_000_000
"""Samples times features. Boosting holds ten bytes of each, and a fit stays under 4 GiB."""

_Read = Callable[[Stack, NDArray[np.int32]], NDArray[np.uint8]]


def fit(
    parameters: CascadeParameters,
    examples: Sequence[Example],
    patches: Sequence[Patch],
    seed: int,
    progress: Progress,
) -> Arrays:
    """Return a cascade's arrays, fitted on `examples` with lesion `patches` pasted in."""
    for key, name in (("emphasis", parameters.emphasis), ("trimmed", parameters.trimmed)):
        if name not in ("", *(example.dataset for example in examples)):
            raise RefusedError(f"{key} names {name!r}, which is no data set here.")
    most = _MAX_MATRIX_CELLS // (PLAIN_FEATURES + parameters.projections)
    if parameters.samples > most:
        raise RefusedError(
            f"{parameters.samples} samples of {parameters.projections} projections need more than "
            f"4 GiB. Set samples={most} or fewer."
        )
    rng = np.random.default_rng(seed)

    # The gate and the first stage take about as long together as any later stage.
    costs = [0.35, *(1 if index else 0.65 for index in range(parameters.stages))]
    gate_progress, *stage_progress = (part_of(progress, cost / sum(costs)) for cost in costs)

    def augmented(name: str, progress: Progress) -> Iterator[tuple[AugmentedSample, float]]:
        # Each stage gets new samples, so it sees the errors that earlier stages make on new data.
        return draw_samples(examples, parameters, patches, rng, progress, f"Sampling for {name}")

    samples, labels = _collect(
        augmented(GATE, gate_progress),
        parameters.samples // 3,
        lambda stack: uncertain_pixels(stack, (0, 255)),
        lambda stack, pixels: stack.planes[:GATE_CHANNELS].reshape(GATE_CHANNELS, -1)[:, pixels].T,
        parameters.sharpening,
        rng,
    )
    shape = parameters.gate_trees, parameters.gate_leaves, _GATE_LEARNING_RATE
    arrays = dict(_boost(samples, labels, GATE, *shape, seed))
    arrays[SHARPENING] = np.array([parameters.sharpening], np.float32)
    arrays[VESSEL_WIDTH] = np.array([parameters.vessel_width_px], np.float32)
    for index, part in enumerate(stage_progress):
        earlier = Cascade(parameters.model_copy(update={"stages": index}), arrays)
        fresh = augmented(stage_name(index), part_of(part, _SAMPLING_SHARE))
        rest = part_of(part, 1 - _SAMPLING_SHARE)
        arrays |= _fit_stage(index, earlier, fresh, parameters, rng, rest)
    return arrays


def _fit_stage(
    index: int,
    earlier: Cascade,
    augmented: Iterator[tuple[AugmentedSample, float]],
    parameters: CascadeParameters,
    rng: np.random.Generator,
    progress: Progress,
) -> Arrays:
    name, taps = stage_name(index), candidate_taps()
    low, high = map(score_of, _UNCERTAIN_RANGES[min(index, len(_UNCERTAIN_RANGES) - 1)])
    parity = (Parity.EVEN, Parity.ODD)[index % 2] if parameters.chessboard else Parity.ALL
    # Every other stage is turned to the score map, so that two stages' views differ.
    follows_scores = index % 2 == 1

    def candidates(stack: Stack) -> NDArray[np.int32]:
        earlier.apply(stack)
        return uncertain_pixels(stack, (low, high), parity)

    samples, labels = _collect(
        augmented,
        parameters.samples,
        candidates,
        lambda stack, pixels: sample_matrix(lay_grid(stack, taps, follows_scores), pixels),
        parameters.sharpening,
        rng,
    )
    # The first stage sees twice as many pixels as the next, so it has half the taps and trees.
    divisor = 1 if index else 2
    steps = iter(progress(("taps", "projections", "trees"), f"Fitting {name}"))
    next(steps)
    # One thread gives the same sums on every run, and is as quick for matrices this small.
    with threadpool_limits(1):
        kept = choose_taps(samples, labels, parameters.taps // divisor, rng)
        taps, samples = taps[kept], samples.take(kept, axis=1)
        next(steps)
        projections = learn_projections(samples, labels, parameters.projections, rng)
    stage: Arrays = {
        "doubt": np.array([low, high], np.uint8),
        "squares": np.array([parity], np.float32),
        "taps": taps,
        "follows_belief": np.array([follows_scores], np.float32),
        **projections,
    }
    arrays = {f"{name}.{key}": array for key, array in stage.items()}
    next(steps)
    samples = project_matrix(read_projections(arrays, name, len(taps)), samples)
    shape = (
        -(-parameters.trees // divisor),
        parameters.leaves,
        parameters.learning_rate * divisor**0.5,
    )
    arrays |= _boost(samples, labels, name, *shape, int(rng.integers(2**31)))
    next(steps, None)
    return arrays


def _collect(
    augmented: Iterator[tuple[AugmentedSample, float]],
    total: int,
    candidates: Callable[[Stack], NDArray[np.int32]],
    read: _Read,
    sharpening: float,
    rng: np.random.Generator,
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Draw about `total` labelled pixels, each sample giving its share, and shuffle them."""
    rows, labels = [], []
    for sample, share in augmented:
        stack = make_stack(sample.view, sharpening, native_diameter=True)
        truth = np.full(stack.canvas.shape, UNKNOWN, np.uint8)
        stack.canvas.crop(truth)[:] = sample.labels
        pixels = candidates(stack)
        pixels = pixels[truth.ravel()[pixels] != UNKNOWN]
        count = min(len(pixels), int(total * share) + 1)
        weights = np.ones(stack.canvas.shape, np.float32)
        stack.canvas.crop(weights)[:] = sample.weights
        if count:
            # Evenly spaced along the running sum of weights: in proportion, and spread out.
            sums = weights.ravel()[pixels].cumsum(dtype=float)
            marks = (np.arange(count) + rng.random(count)) * (sums[-1] / count)
            pixels = pixels[np.searchsorted(sums[:-1], marks)]
        rows.append(read(stack, pixels))
        labels.append(truth.ravel()[pixels] == 1)
    vessel = np.concatenate(labels)
    if vessel.all() or not vessel.any():
        raise RefusedError(
            "A stage has nothing left to learn from. Add images, or use fewer stages."
        )
    matrix = np.concatenate(rows)
    rows.clear()
    order = rng.permutation(len(vessel))
    return matrix[order], vessel[order]


def _boost(
    features: NDArray[np.uint8],
    labels: NDArray[np.bool_],
    name: str,
    trees: int,
    leaves: int,
    learning_rate: float,
    seed: int,
) -> Arrays:
    forest: Any = HistGradientBoostingClassifier(
        max_iter=trees,
        max_leaf_nodes=leaves,
        learning_rate=learning_rate,
        min_samples_leaf=100,
        l2_regularization=10,
        early_stopping=False,
        random_state=seed,
    )
    return from_boosted_forest(forest.fit(features, labels)).to_arrays(name)
