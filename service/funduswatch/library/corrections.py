"""A user's own masks, measured in place of the models'."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import ModelSet
from funduswatch.library.sources import ImageSource, load_classes, load_mask
from funduswatch.pipeline.metadata import ModelMetadata
from funduswatch.pipeline.steps import Pipeline
from funduswatch.retina.artery_vein.painting import ARTERY, VEIN
from funduswatch.retina.landmarks import task as landmark_task
from funduswatch.retina.tasks import ARTERY_VEIN, LANDMARKS, VESSELS

_DISC = "disc"


@dataclass(frozen=True, eq=False)
class Corrections:
    masks: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Each is (H, W), by the name of its task, or `disc`."""

    @classmethod
    def load(
        cls, vessels: ImageSource | None, artery_vein: ImageSource | None, disc: ImageSource | None
    ) -> Self:
        """Read the masks that are given. The arteries and veins are also the vessels."""
        given = {VESSELS: vessels, _DISC: disc}
        masks = {name: load_mask(mask) for name, mask in given.items() if mask is not None}
        if artery_vein is None:
            return cls(masks)
        if vessels is not None:
            raise ValueError("give vessel_mask or artery_vein_mask: the latter holds both")
        classes = load_classes(artery_vein)
        if not ((classes == ARTERY).any() and (classes == VEIN).any()):
            raise ValueError("artery_vein_mask must have both: 1 or red, and 2 or blue")
        return cls({ARTERY_VEIN: classes, VESSELS: classes != 0, **masks})

    def apply(self, plain: Pipeline) -> Pipeline:
        """The pipeline for the same photograph with these masks.

        The landmarks stay those that the models find alone, so that correcting a vessel moves no
        zone, and correcting the disc loses neither the fovea nor the side.
        """
        if not self.masks:
            return plain
        for name, mask in self.masks.items():
            self._check(name, mask, plain.field.mask)
        masks, landmarks = dict(self.masks), plain.landmarks
        if (disc := masks.pop(_DISC, None)) is not None:
            landmarks = replace(landmarks, disc=landmark_task.from_mask(disc, plain.field).disc)
        # A DICOM object would state that a model made the masks.
        options = replace(plain.options, dicom_output=False)
        models = ModelSet(tuple(plain.models.values()))
        return Pipeline(plain.picture, models, options, masks, {LANDMARKS: landmarks})

    def describe(self) -> dict[str, ModelMetadata]:
        """What `result.json` records of each mask, under `models`."""
        hashes = {name: hashlib.sha256(mask.tobytes()) for name, mask in self.masks.items()}
        return {
            name: ModelMetadata("given", "0", found.hexdigest(), "mask", threshold=0.5)
            for name, found in hashes.items()
        }

    @staticmethod
    def _check(name: str, mask: NDArray[Any], fov: NDArray[np.bool_]) -> None:
        if mask.shape != fov.shape:
            raise ValueError(f"the {name} mask has the shape {mask.shape}, the picture {fov.shape}")
        if 2 * np.count_nonzero(mask[fov]) > np.count_nonzero(fov):
            raise ValueError(
                f"the {name} mask covers most of the field of view: it must be bright on black"
            )
