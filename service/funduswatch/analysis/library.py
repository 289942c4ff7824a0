"""`funduswatch.segment` and `funduswatch.analyse`: the worker's steps, yielding arrays."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from funduswatch.analysis import steps
from funduswatch.analysis.facts import Options, Refusal
from funduswatch.analysis.fundus import find_fundus
from funduswatch.analysis.naming import PathRules
from funduswatch.errors import ImageRefusedError
from funduswatch.forest.model import Model
from funduswatch.imaging.decode import Picture, decode_image, picture_from_array
from funduswatch.imaging.dicom.facts import Eye
from funduswatch.imaging.limits import read_file
from funduswatch.measures.values import Measurements, Quality
from funduswatch.vessels.catalogue import load_model
from funduswatch.vessels.segmentation import Segmentation, segment_pixels

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | NDArray[Any]
ModelSpec = str | Path | Model | None


@dataclass(frozen=True, eq=False)
class Analysis:
    """A segmentation with its quality and measurements."""

    segmentation: Segmentation = field(repr=False)
    quality: Quality
    measurements: Measurements
    eye: Eye | None
    patient_id: str | None = field(repr=False)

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
    return _segment(_load(source), model)


def analyse(
    source: ImageSource, model: ModelSpec = None, *, micrometres_per_pixel: float | None = None
) -> Analysis:
    """As `segment`, and also judge the photograph's quality and measure its vessels.

    `micrometres_per_pixel` serves where no DICOM header gives a plausible scale.
    """
    picture = _load(source)
    found = _segment(picture, model)
    height, width = picture.rgb.shape[:2]
    scales = {f"{width}x{height}": micrometres_per_pixel} if micrometres_per_pixel else {}
    measurements = steps.measure(picture, found, Options(micrometres_per_pixel=scales))
    name = Path(source).name if isinstance(source, str | os.PathLike) else ""
    identity = PathRules().identify(name, picture.dicom)
    quality = steps.assess(picture, found, measurements)
    return Analysis(found, quality, measurements, identity.eye, identity.patient_id)


def _segment(picture: Picture, model: ModelSpec) -> Segmentation:
    return segment_pixels(picture.rgb, find_fundus(picture.rgb), load_model(model))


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
