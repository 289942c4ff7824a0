"""Fit the projections, the forests of links, and the forests of sites, one after another.

Each forest is two, fitted on the two halves of the photographs and averaged. A later forest
learns from the answers of the half that did not see the photograph, as it will in service.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from funduswatch.forest.convert import from_boosted_forest
from funduswatch.forest.model import Arrays
from funduswatch.forest.sweep import plan_sweep
from funduswatch.forest.trees import Trees
from funduswatch.retina.artery_vein.appearance import as_bytes
from funduswatch.retina.artery_vein.features import PROJECTION_COUNT, Bytes, Vessels
from funduswatch.retina.artery_vein.model import (
    CONTEXT_FORESTS,
    LINK_FORESTS,
    ArteryVeinParameters,
    log_odds,
    settle,
)
from funduswatch.retina.artery_vein.propagation import span
from funduswatch.retina.artery_vein.sites import Values
from funduswatch.training.artery_vein.samples import Sample
from funduswatch.training.cascade.augment import Rng
from funduswatch.training.cascade.perceptron import learn_filters
from funduswatch.training.progress import Progress


def fit(
    parameters: ArteryVeinParameters, samples: Sequence[Sample], seed: int, progress: Progress
) -> tuple[Arrays, list[Values]]:
    """Return a model's arrays, and each sample's log-odds by the forests that did not see it."""
    fitter = _Fitter(parameters, samples, np.random.default_rng(seed), progress)
    every = [sample.vessels for sample in samples]
    truth, weights = [s.truth for s in samples], [s.weights for s in samples]
    link_truth = [sample.link_truth for sample in samples]
    link_weights = [v.sites.width[v.links.sites[1]] for v in every]
    with threadpool_limits(1):
        projections = fitter.project(truth, weights)
        features = [vessels.local_features(projections) for vessels in every]
        local = fitter.boost("local", features, truth, weights)
        links: list[Any] = [None] * len(every)
        for name in LINK_FORESTS:
            features = [v.link_features(before) for v, before in zip(every, links, strict=True)]
            links = fitter.boost(name, features, link_truth, link_weights)
        trees = [span(v.sites, v.links, scores) for v, scores in zip(every, links, strict=True)]
        last: list[Any] = [None] * len(every)
        rounds = []
        for name in CONTEXT_FORESTS:
            features = list(map(Vessels.context_features, every, trees, local, last))
            last = fitter.boost(name, features, truth, weights)
            rounds.append(last)
        settled = list(map(settle, every, *rounds))
        features = list(map(Vessels.half_features, every, settled))
        differs = list(map(Sample.half_truth, samples, settled))
        fitter.boost("halves", features, differs, [np.tile(v.sites.width, 2) ** 2 for v in every])
    return fitter.arrays | {"projections": projections}, settled


@dataclass(frozen=True)
class _Fitter:
    parameters: ArteryVeinParameters
    samples: Sequence[Sample]
    rng: Rng
    progress: Progress
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def project(self, truth: Sequence[NDArray[np.int8]], weights: Sequence[Values]) -> Values:
        """Linear filters of the taps: the first layer of a perceptron, whose rest is dropped."""
        taps = [as_bytes(sample.vessels.appearance.taps).T for sample in self.samples]
        rows, labels = self._draw(taps, truth, weights, 3 * self.parameters.samples)
        filters, _ = learn_filters(rows, labels, PROJECTION_COUNT, 1e-4, 6, self.rng)
        responses = (rows[: 2**16].astype(np.float32) - 128) / 32 @ filters.T
        scaled = np.column_stack([filters, -responses.mean(axis=0)])
        return np.asarray(scaled / (responses.std(axis=0)[:, None] + 1e-9), np.float32)

    def boost(
        self,
        name: str,
        features: Sequence[Bytes],
        truth: Sequence[NDArray[np.int8]],
        weights: Sequence[Values],
    ) -> list[Values]:
        """Fit and keep the forest `name`, and return each sample's answers by its other half."""
        folds, fitted = [sample.fold for sample in self.samples], []
        for fold in self.progress((0, 1), f"Fitting the forest {name}", 0.2):
            own = [weight * (each == fold) for weight, each in zip(weights, folds, strict=True)]
            forest = HistGradientBoostingClassifier(
                max_iter=self.parameters.trees,
                max_leaf_nodes=self.parameters.leaves,
                learning_rate=min(9 / self.parameters.trees, 0.5),
                min_samples_leaf=100,
                l2_regularization=20,
                max_features=0.3,
                max_bins=127,
                early_stopping=False,
                random_state=int(self.rng.integers(2**31)),
            )
            rows = self._draw(features, truth, own, self.parameters.samples)
            fitted.append(from_boosted_forest(forest.fit(*rows)))
        self.arrays.update(_mean_of(fitted).to_arrays(name))
        sweeps = [plan_sweep(trees) for trees in fitted]
        return [
            log_odds(sweeps[1 - fold], part) for fold, part in zip(folds, features, strict=True)
        ]

    def _draw(
        self,
        features: Sequence[Bytes],
        truth: Sequence[NDArray[np.int8]],
        weights: Sequence[Values],
        count: int,
    ) -> tuple[Bytes, NDArray[np.bool_]]:
        """About `count` shuffled rows and their labels, each as likely as its weight says."""
        shares = [weight * (known != 0) for weight, known in zip(weights, truth, strict=True)]
        rate = count / sum(float(share.sum()) for share in shares)
        kept = [self.rng.random(len(share)) < rate * share for share in shares]
        rows = np.vstack([part.T[keep] for part, keep in zip(features, kept, strict=True)])
        labels = np.concatenate([known[keep] > 0 for known, keep in zip(truth, kept, strict=True)])
        order = self.rng.permutation(len(rows))
        return rows[order], labels[order]


def _mean_of(forests: Sequence[Trees]) -> Trees:
    sizes, feature, threshold, value = map(
        np.concatenate, zip(*(vars(f).values() for f in forests), strict=True)
    )
    return Trees(sizes, feature, threshold, value / np.float32(len(forests)))
