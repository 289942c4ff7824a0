"""What the two papers' methods share: one random forest over byte features at DRIVE's scale."""

from abc import ABC, abstractmethod
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from funduswatch.forest.model import Arrays, Record
from funduswatch.forest.trees import Trees
from funduswatch.forest.walk import Lookup, Walk
from funduswatch.retina.field import Field as FieldOfView
from funduswatch.retina.vessels.view import View

FOREST = "forest"
"""The name under which the trees are stored."""


class ForestParameters(Record):
    """The settings of a random forest, and of the pixels that it is fitted on."""

    diameter_px: Annotated[int, Field(ge=128, le=2048)] = 540
    trees: Annotated[int, Field(ge=1, le=1000)]
    features_per_node: Annotated[int, Field(ge=1)]
    criterion: Literal["gini", "entropy"] = "gini"
    vessel_weight: Annotated[float, Field(gt=0)] = 1
    min_leaf_samples: Annotated[int, Field(ge=1)] = 1
    samples: Annotated[int, Field(ge=100)]
    threshold_goal: Literal["dice", "accuracy"] = "dice"


class Pixels(NamedTuple):
    """Some pixels of a view, by flat index, and their features."""

    positions: NDArray[np.intp]
    features: Lookup


Parameters = TypeVar("Parameters", bound=ForestParameters)


class RandomForestMethod(ABC, Generic[Parameters]):
    """A fitted method. Subclasses say what the features are."""

    parameter_type: type[Parameters]

    def __init__(self, parameters: Parameters, arrays: Arrays) -> None:
        self._parameters = parameters
        self._walk = Walk(Trees.from_arrays(arrays, FOREST, self.feature_count(parameters)))

    @staticmethod
    @abstractmethod
    def feature_count(parameters: Parameters) -> int:
        """How many features a pixel has."""

    @staticmethod
    @abstractmethod
    def features(view: View, parameters: Parameters) -> Pixels:
        """The pixels that may be vessel, with their features."""

    @staticmethod
    def finish(probability: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Post-process an (H, W) probability, 0..255."""
        return probability

    def working_diameter_px(self, rgb: NDArray[np.uint8], field: FieldOfView) -> float:
        """Return the model's one diameter, whatever the photograph."""
        return self._parameters.diameter_px

    def probability(self, view: View) -> NDArray[np.uint8]:
        """Return the (H, W) probability of vessel, 0..255, for a view."""
        probability = np.zeros(view.inside.size, np.uint8)
        index, features = self.features(view, self._parameters)
        probability[index] = np.rint(255 * self._walk.score(features).clip(0, 1))
        return self.finish(probability.reshape(view.inside.shape))
