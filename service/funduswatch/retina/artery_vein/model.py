"""Check a model of arteries and veins, and run its forests on a photograph's vessels."""

from dataclasses import dataclass
from typing import Annotated
from weakref import WeakKeyDictionary

import numpy as np
import pydantic
from numpy.typing import NDArray

from funduswatch.forest import stack
from funduswatch.forest.model import Model, Record, checked_array
from funduswatch.forest.sweep import Sweep, plan_sweep
from funduswatch.forest.trees import Trees
from funduswatch.forest.walk import Lookup
from funduswatch.retina.artery_vein.appearance import TAP_COUNT
from funduswatch.retina.artery_vein.features import (
    CONTEXT_COUNT,
    HALF_COUNT,
    LINK_COUNTS,
    LOCAL_COUNT,
    PROJECTION_COUNT,
    Vessels,
)
from funduswatch.retina.artery_vein.propagation import span
from funduswatch.retina.artery_vein.sites import Values

LINK_FORESTS = ("links0", "links1")
CONTEXT_FORESTS = ("context0", "context1")
FEATURE_COUNTS = {
    "local": LOCAL_COUNT,
    **dict(zip(LINK_FORESTS, LINK_COUNTS, strict=True)),
    **dict.fromkeys(CONTEXT_FORESTS, CONTEXT_COUNT),
    "halves": HALF_COUNT,
}
"""The model's forests, in the order in which they run."""

_MAX_LOG_ODDS = 12


class ArteryVeinParameters(Record):
    """How a model of arteries and veins is fitted."""

    vessel_model: str = "cascade@3"
    copies: Annotated[int, pydantic.Field(ge=0, le=100)] = 16
    """How many altered copies of each photograph are added."""
    samples: Annotated[int, pydantic.Field(ge=1000, le=5_000_000)] = 200_000
    """The most sites or links that one forest is fitted on."""
    trees: Annotated[int, pydantic.Field(ge=2, le=1000)] = 100
    leaves: Annotated[int, pydantic.Field(ge=2, le=256)] = 31


@dataclass(frozen=True, eq=False)
class Prepared:
    """A model's arrays, checked and packed for the kernels."""

    projections: Values
    forests: dict[str, Sweep]


@dataclass(frozen=True, eq=False)
class Judgement:
    """The forests' answers, as log-odds."""

    sites: Values
    """(S,): that each site is an artery."""
    links: Values
    """(L,): that each link's sides are of one class."""
    halves: Values
    """(S, 2): that each half of a site is not of the site's class."""


_prepared: WeakKeyDictionary[Model, Prepared] = WeakKeyDictionary()


def prepare(model: Model) -> Prepared:
    """Check a model's arrays and pack them, once, or raise `ModelError`."""
    if model not in _prepared:
        shape = PROJECTION_COUNT, TAP_COUNT + 1
        _prepared[model] = Prepared(
            checked_array(model.arrays, "projections", np.float32, shape),
            {
                name: plan_sweep(Trees.from_arrays(model.arrays, name, count))
                for name, count in FEATURE_COUNTS.items()
            },
        )
    return _prepared[model]


def log_odds(forest: Sweep, features: NDArray[np.uint8]) -> Values:
    """Return a forest's (N,) answers for (features, N) bytes."""
    rows, count = features.shape
    if count == 0:
        return np.zeros(0, np.float32)
    starts, offsets = np.arange(count, dtype=np.uint32), np.arange(rows, dtype=np.uint32) * count
    scores = stack.score(forest, Lookup(features.ravel(), starts, offsets))
    return np.asarray(scores.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))


def judge(vessels: Vessels, prepared: Prepared) -> Judgement:
    """Run a model's forests on one photograph's vessels."""
    forests, links, last, answers = prepared.forests, None, None, []
    local = log_odds(forests["local"], vessels.local_features(prepared.projections))
    for name in LINK_FORESTS:
        links = log_odds(forests[name], vessels.link_features(links))
    assert links is not None
    tree = span(vessels.sites, vessels.links, links)
    for name in CONTEXT_FORESTS:
        last = log_odds(forests[name], vessels.context_features(tree, local, last))
        answers.append(last)
    scores = settle(vessels, *answers)
    halves = log_odds(forests["halves"], vessels.half_features(scores)).reshape(2, -1)
    return Judgement(scores, links, vessels.sites.along(halves.T, 0.5))


def settle(vessels: Vessels, *answers: Values) -> Values:
    """Average several forests' (S,) log-odds, and steady them along each segment."""
    return vessels.sites.along(np.mean(answers, axis=0)[:, None], 0.7)[:, 0]
