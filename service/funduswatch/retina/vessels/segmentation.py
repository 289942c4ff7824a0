"""Run a model on a photograph, and bring its answer back to the photograph's size."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.core.allocator import keep_freed_memory
from funduswatch.forest.model import Model
from funduswatch.retina.field import Field, find_field
from funduswatch.retina.vessels.methods import prepare
from funduswatch.retina.vessels.view import make_view


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The vessels of one photograph. Each array has its height and width, and is made on demand."""

    field: Field
    model: Model
    working_probability: NDArray[np.uint8]
    """The method's own answer, 0..255, for `field.box` at the working size."""

    @property
    def fov(self) -> NDArray[np.bool_]:
        """True inside the field of view."""
        return self.field.mask

    @cached_property
    def probability_u8(self) -> NDArray[np.uint8]:
        """The chance that each pixel is vessel, 0..255, and 0 outside the field."""
        return enlarge(self.working_probability, self.field)

    @cached_property
    def probability(self) -> NDArray[np.float32]:
        """The chance that each pixel is vessel, 0..1."""
        return np.asarray(self.probability_u8 / np.float32(255), np.float32)

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """True where the probability is above the model's threshold."""
        return self.probability_u8 > int(self.model.manifest.threshold * 255)


def segment_pixels(rgb: NDArray[np.uint8], field: Field, model: Model) -> Segmentation:
    """Segment an (H, W, 3) photograph. A grey one has the same value in all three channels."""
    keep_freed_memory()
    segmenter = prepare(model)
    view = make_view(rgb, field, segmenter.working_diameter_px(rgb, field))
    return Segmentation(field, model, segmenter.probability(view))


def enlarge(working: NDArray[np.uint8], field: Field) -> NDArray[np.uint8]:
    """Put a plane of working size where the field is in the image, with 0 outside the field."""
    plane = np.empty(field.image_shape, np.uint8)  # The field's mask clears what lies outside.
    part = plane[field.box]
    cv2.resize(working, part.shape[::-1], dst=part, interpolation=cv2.INTER_LINEAR)
    plane *= field.mask.view(np.uint8)
    return plane


def warm_up(model: Model) -> None:
    """Compile or load every kernel that the model needs, so that no photograph waits for it."""
    rgb = np.zeros((96, 96, 3), np.uint8)
    cv2.circle(rgb, (48, 48), 44, (180, 90, 40), cv2.FILLED)
    cv2.line(rgb, (20, 30), (76, 60), (160, 60, 30), 2)
    field = find_field(rgb)
    assert field is not None
    prepare(model).probability(make_view(rgb, field, 0.9 * field.diameter_px))
