"""The cascade as a whole: its parameters, and its stages in order."""

from typing import Annotated

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from funduswatch.core.errors import ModelError
from funduswatch.forest.model import Arrays, Record, optional_number
from funduswatch.forest.sweep import MAX_LEAVES
from funduswatch.retina.field import Field as FieldOfView
from funduswatch.retina.vessels.cascade.channels import Stack, make_stack
from funduswatch.retina.vessels.cascade.scale import THUMBNAIL_PX, main_vessel_width_px, thumbnail
from funduswatch.retina.vessels.cascade.score_map import to_probability
from funduswatch.retina.vessels.cascade.stages import Gate, SteeredStage
from funduswatch.retina.vessels.view import View

GATE = "gate"
SHARPENING = "sharpening"
VESSEL_WIDTH = "vessel_width_px"

_WORTH_MEASURING = 1.3
"""A field under this many times the smallest diameter has no vessel too wide for the stages."""

_Diameter = Annotated[int, Field(ge=128, le=2048)]
_Trees = Annotated[int, Field(ge=1, le=2000)]
_Leaves = Annotated[int, Field(ge=2, le=MAX_LEAVES)]


class CascadeParameters(Record):
    """The cascade's shape, and how much it is fitted on."""

    min_diameter_px: _Diameter = 512
    max_diameter_px: _Diameter = 1216
    vessel_width_px: Annotated[float, Field(ge=4, le=64)] = 7.3
    sharpening: Annotated[float, Field(ge=0, le=1)] = 0.5
    gate_trees: _Trees = 26
    gate_leaves: _Leaves = 24
    stages: Annotated[int, Field(ge=0, le=8)] = 6
    chessboard: bool = True
    taps: Annotated[int, Field(ge=32, le=192, multiple_of=4)] = 96
    projections: Annotated[int, Field(ge=4, le=128, multiple_of=4)] = 40
    trees: _Trees = 160
    leaves: _Leaves = 16
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.2
    samples: Annotated[int, Field(ge=1000, le=2_500_000)] = 2_500_000
    lessons: Annotated[int, Field(ge=1)] = 800
    augmented_share: Annotated[float, Field(ge=0, le=1)] = 0.55
    zoomed_share: Annotated[float, Field(ge=0, le=1)] = 0.25
    jpeg_share: Annotated[float, Field(ge=0, le=1)] = 0.65
    grey_share: Annotated[float, Field(ge=0, le=1)] = 0.15
    emphasis: str = ""
    trimmed: str = ""

    def weight_of(self, dataset: str) -> int:
        """Return how much a data set counts, in the fit and for the threshold."""
        return 2 if dataset == self.emphasis else 1


def stage_name(index: int) -> str:
    """Return the prefix of a steered stage's arrays. `index` counts from 0."""
    return f"stage{index + 1}"


class Cascade:
    """A gate over the whole field, then steered stages over fewer and fewer pixels."""

    parameter_type = CascadeParameters

    def __init__(self, parameters: CascadeParameters, arrays: Arrays) -> None:
        self._parameters = parameters
        self._sharpening = optional_number(arrays, SHARPENING)
        if not 0 <= self._sharpening <= 1:
            raise ModelError("The model is damaged: its sharpening is not between 0 and 1.")
        self._vessel_width_px = optional_number(arrays, VESSEL_WIDTH)
        if self._vessel_width_px < 0:
            raise ModelError("The model is damaged: its vessel width is negative.")
        self._gate = Gate.from_arrays(arrays, GATE)
        self._stages = [
            SteeredStage.from_arrays(arrays, stage_name(index))
            for index in range(parameters.stages)
        ]

    def working_diameter_px(self, rgb: NDArray[np.uint8], field: FieldOfView) -> float:
        """Return the diameter to resize the field of an (H, W, 3) photograph to.

        That is its own diameter within the model's range, or less if its vessels are too wide.
        """
        smallest = self._parameters.min_diameter_px
        diameter_px = min(max(field.diameter_px, smallest), self._parameters.max_diameter_px)
        if not self._vessel_width_px or diameter_px <= _WORTH_MEASURING * smallest:
            return diameter_px
        stack = make_stack(thumbnail(rgb, field), self._sharpening)
        self._gate.apply(stack)
        width_px = main_vessel_width_px(to_probability(stack.canvas.crop(stack.score_map)))
        if width_px is None:
            return diameter_px
        return min(max(THUMBNAIL_PX * self._vessel_width_px / width_px, smallest), diameter_px)

    def apply(self, stack: Stack) -> None:
        """Run every stage, and leave the result in the stack's score map."""
        self._gate.apply(stack)
        for index, stage in enumerate(self._stages):
            # Each starts where the last one ended, because those rows are still in the cache.
            stage.apply(stack, upwards=index % 2 == 0)

    def probability(self, view: View) -> NDArray[np.uint8]:
        stack = make_stack(view, self._sharpening, native_diameter=self._vessel_width_px > 0)
        self.apply(stack)
        probability = to_probability(stack.canvas.crop(stack.score_map))
        # Enlarging smooths the probability. A map that will not be enlarged is blurred instead.
        if view.field.diameter_px < 1.2 * view.diameter_px:
            cv2.GaussianBlur(probability, (3, 3), 0.5, dst=probability)
        return probability
