"""Fit the forests for the disc, its outline and the fovea, and the weights that tell the side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from funduswatch.forest.convert import from_boosted_forest
from funduswatch.forest.model import Arrays
from funduswatch.forest.sweep import Sweep, plan_sweep
from funduswatch.forest.trees import Trees
from funduswatch.retina.landmarks.model import LandmarkParameters
from funduswatch.retina.landmarks.outline import trace_outline
from funduswatch.retina.landmarks.thumbnail import Plane
from funduswatch.training.landmarks.augment import Rng, Sample
from funduswatch.training.landmarks.samples import (
    Rows,
    disc_rows,
    fovea_rows,
    join,
    outline_rows,
    side_rows,
)
from funduswatch.training.progress import Progress

DISC_THRESHOLD = 0.45
"""The probability that a disc needs."""


def fit(
    parameters: LandmarkParameters,
    outlined: Sequence[Sample],
    located: Sequence[Sample],
    seed: int,
    progress: Progress,
) -> Arrays:
    """Return a model's arrays.

    The discs of `outlined` have a labelled outline or diameter. Those of `located` have a
    labelled centre alone, and a first forest traces their outlines: these are model-labelled.
    """
    fitter = _Fitter(parameters, np.random.default_rng(seed), progress)
    count = parameters.samples
    with threadpool_limits(1):
        rows = fitter.outlines(outlined, count * 2 // 3, "Learning labelled outlines")
        first = plan_sweep(fitter.boost(rows, parameters.trees // 2))
        traced = [
            replace(sample, outline_px=trace_outline(sample.thumbnail, sample.disc, first))
            for sample in progress(located, "Tracing the other outlines", 0.01)
        ]
        if traced:
            rows = join([rows, fitter.outlines(traced, count // 2, "Learning traced outlines")])
        outline = fitter.boost(rows, parameters.trees)
        samples = [*outlined, *outlined, *traced]
        disc = fitter.detector(disc_rows, samples, "disc")
        with_fovea = [sample for sample in samples if sample.fovea_px is not None]
        fovea = fitter.detector(fovea_rows, with_fovea, "fovea")
        return {
            **disc.to_arrays("disc"),
            **outline.to_arrays("outline"),
            **fovea.to_arrays("fovea"),
            **fitter.side(samples, plan_sweep(fovea)),
        }


@dataclass(frozen=True)
class _Fitter:
    parameters: LandmarkParameters
    rng: Rng
    progress: Progress

    def outlines(self, samples: Sequence[Sample], count: int, step: str) -> Rows:
        chosen = self.progress(self._choose(samples, count), step, 0.12)
        return join([outline_rows(sample, self.rng) for sample in chosen])

    def detector(
        self,
        draw: Callable[[Sample, Rng, Sweep | None], Rows],
        samples: Sequence[Sample],
        name: str,
    ) -> Trees:
        """Fit a small forest, then the real one on the places that the small one gets wrong."""
        count = self.parameters.samples
        chosen = self.progress(
            self._choose(samples, count // 6), f"Finding the {name} roughly", 0.03
        )
        easy = join([draw(sample, self.rng, None) for sample in chosen])
        rough = plan_sweep(self.boost(easy, self.parameters.trees // 4))
        chosen = self.progress(self._choose(samples, count), f"Finding the {name}", 0.3)
        hard = [draw(sample, self.rng, rough) for sample in chosen]
        return self.boost(join([easy, *hard]), self.parameters.trees)

    def side(self, samples: Sequence[Sample], fovea: Sweep) -> Arrays:
        chosen = self.progress(
            self._choose(samples, self.parameters.samples), "Telling the side", 0.09
        )
        rows = [row for sample in chosen if (row := side_rows(sample, self.rng, fovea))]
        groups = zip(*(upright for _, upright in rows), strict=True)
        return {
            "temporal": _weights([temporal for temporal, _ in rows]),
            "upright": np.concatenate([_weights(group) for group in groups]),
        }

    def boost(self, rows: Rows, trees: int) -> Trees:
        forest = HistGradientBoostingClassifier(
            max_iter=trees,
            max_leaf_nodes=self.parameters.leaves,
            learning_rate=0.12,
            min_samples_leaf=60,
            l2_regularization=10,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
            random_state=int(self.rng.integers(2**31)),
        )
        return from_boosted_forest(forest.fit(*rows))

    def _choose(self, samples: Sequence[Sample], count: int) -> list[Sample]:
        """`count` of the samples, each about equally often."""
        order = np.resize(self.rng.permutation(len(samples)), count)
        return [samples[index] for index in order.tolist()]


def _weights(features: Sequence[Plane]) -> Plane:
    """Logistic weights whose product with each row is positive, and with its negative is not."""
    signs = np.resize([1, -1], len(features))
    regression = LogisticRegression(C=16 / len(features), fit_intercept=False, max_iter=300)
    return np.asarray(regression.fit(np.array(features) * signs[:, None], signs).coef_[0], "f4")
