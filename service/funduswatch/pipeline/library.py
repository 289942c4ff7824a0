"""`funduswatch.segment` and `funduswatch.analyse`: the pipeline, yielding arrays."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ImageRefusedError
from funduswatch.forest.model import Model, ModelSet
from funduswatch.imaging.decode import Picture, decode_image, picture_from_array
from funduswatch.imaging.dicom.metadata import Eye
from funduswatch.imaging.limits import read_file
from funduswatch.measures.catalogue import Measurements
from funduswatch.measures.flags import Quality, check_side
from funduswatch.pipeline.metadata import Options, Refusal
from funduswatch.pipeline.naming import IdentitySource, PathRules
from funduswatch.pipeline.steps import Pipeline
from funduswatch.retina.landmarks.values import Landmarks
from funduswatch.retina.tasks import LANDMARKS, VESSELS, ModelSpec, load_models, load_vessel_model
from funduswatch.retina.vessels.segmentation import Segmentation

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | NDArray[Any]


@dataclass(frozen=True, eq=False)
class Analysis:
    """A segmentation with its landmarks, quality and measurements."""

    segmentation: Segmentation = field(repr=False)
    quality: Quality
    measurements: Measurements
    eye: Eye | None
    patient_id: str | None = field(repr=False)
    anatomy: Landmarks
    eye_source: IdentitySource | None

    @property
    def mask(self) -> NDArray[np.bool_]:
        return self.segmentation.mask

    @property
    def probability(self) -> NDArray[np.float32]:
        return self.segmentation.probability

    @property
    def fov(self) -> NDArray[np.bool_]:
        return self.segmentation.fov

    @property
    def model(self) -> Model:
        return self.segmentation.model


def segment(source: ImageSource, model: ModelSpec = None) -> Segmentation:
    """Segment the vessels of one fundus photograph.

    `source` is a path, a file's bytes, or an RGB or grey array. `model` is `cascade`, `icf` or
    `gabor`, with an optional `@version`, or a model file. The result's `mask`, `probability` and
    `fov` have the height and width of the picture as it is displayed.

    Raises `ImageRefusedError`, with a `reason`, for what is no whole fundus photograph.
    """
    models = ModelSet((load_vessel_model(model),))
    found: Segmentation = Pipeline(_load(source), models, Options()).predictions[VESSELS]
    return found


def analyse(
    source: ImageSource, model: ModelSpec = None, *, micrometres_per_pixel: float | None = None
) -> Analysis:
    """As `segment`, and also find the disc, fovea and side, judge the quality and measure.

    `micrometres_per_pixel` serves where no DICOM header gives a plausible scale.
    """
    picture = _load(source)
    height, width = picture.rgb.shape[:2]
    scales = {f"{width}x{height}": micrometres_per_pixel} if micrometres_per_pixel else {}
    pipeline = Pipeline(picture, load_models(model), Options(micrometres_per_pixel=scales))
    name = Path(source).name if isinstance(source, str | os.PathLike) else ""
    found, anatomy = pipeline.findings, pipeline.predictions[LANDMARKS]
    identity = PathRules().identify(name, picture.dicom).with_picture(anatomy.eye)
    flags = check_side(found.quality.flags, identity.eye, anatomy.eye)
    return Analysis(
        pipeline.predictions[VESSELS],
        replace(found.quality, flags=flags),
        found.measurements,
        identity.eye,
        identity.patient_id,
        anatomy,
        identity.eye_source,
    )


def _load(source: ImageSource) -> Picture:
    if isinstance(source, np.ndarray):
        return picture_from_array(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return decode_image(bytes(source))
    path = Path(source)
    try:
        return decode_image(read_file(path))
    except ImageRefusedError as error:
        reason = PathRules().explain(path.name, Refusal.from_error(error)).reason
        if reason is error.reason:
            raise
        raise ImageRefusedError(reason) from None
