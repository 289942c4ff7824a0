"""The task `landmarks`, as `retina.tasks.TaskCode` describes it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import Model
from funduswatch.retina.field import Field
from funduswatch.retina.landmarks.model import find_landmarks, prepare, warm_up
from funduswatch.retina.landmarks.outline import outline_of
from funduswatch.retina.landmarks.values import Disc, Landmarks
from funduswatch.retina.tasks import VESSELS

__all__ = ["describe", "from_mask", "planes", "predict", "prepare", "warm_up"]


def predict(
    rgb: NDArray[np.uint8], field: Field, model: Model, earlier: Mapping[str, Any]
) -> Landmarks:
    return find_landmarks(rgb, field, earlier[VESSELS], model)


def from_mask(mask: NDArray[Any], field: Field) -> Landmarks:
    """The mask is the disc's, and says nothing of the fovea or the side."""
    return Landmarks(field, Disc.within(outline_of(mask != 0)) if mask.any() else None)


def planes(landmarks: Landmarks) -> dict[str, NDArray[Any]]:
    return {} if landmarks.disc_mask is None else {"disc": landmarks.disc_mask}


def describe(landmarks: Landmarks) -> dict[str, Any]:
    disc, fovea = landmarks.disc, landmarks.fovea
    return {
        "anatomy": {
            "disc": disc
            and {"x_px": disc.x_px, "y_px": disc.y_px, "diameter_px": disc.diameter_px},
            "fovea": fovea and asdict(fovea),
            "eye": landmarks.eye,
            "centred_on": landmarks.centred_on,
        }
    }
