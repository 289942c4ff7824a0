"""The segmentation methods by name, and the step from a model file to a method that can run."""

from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from funduswatch.core.errors import ModelError
from funduswatch.forest.model import Model, first_fault
from funduswatch.retina.field import Field
from funduswatch.retina.vessels.cascade.method import Cascade
from funduswatch.retina.vessels.gabor import Gabor
from funduswatch.retina.vessels.icf import Icf
from funduswatch.retina.vessels.view import View


class Segmenter(Protocol):
    """A method with its fitted arrays."""

    def working_diameter_px(self, rgb: NDArray[np.uint8], field: Field) -> float:
        """Return the diameter to resize the field of an (H, W, 3) photograph to."""

    def probability(self, view: View) -> NDArray[np.uint8]:
        """Return the (H, W) probability of vessel, 0..255, for a view."""


METHODS: dict[str, Any] = {"cascade": Cascade, "icf": Icf, "gabor": Gabor}
"""Each has a `parameter_type`, and builds a `Segmenter` from such parameters and the arrays."""

_prepared: WeakKeyDictionary[Model, Segmenter] = WeakKeyDictionary()


def prepare(model: Model) -> Segmenter:
    """Check a model against its method and pack it for the kernels, once."""
    if model not in _prepared:
        method = METHODS[model.manifest.method]
        try:
            parameters = method.parameter_type.model_validate(model.manifest.parameters)
        except ValidationError as error:
            raise ModelError(f"The model's parameters are wrong. {first_fault(error)}") from error
        _prepared[model] = method(parameters, model.arrays)
    return _prepared[model]
