"""`funduswatch.segment` and `funduswatch.analyse`: the pipeline on one photograph."""

import errno
import os
import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.clock import utc_now
from funduswatch.delivery.destination import Destination
from funduswatch.forest.model import Model, ModelSet
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.dicom.metadata import Eye
from funduswatch.imaging.encode import encode_preview
from funduswatch.library.corrections import Corrections
from funduswatch.library.sources import ImageSource, Loaded, load_picture, load_to_keep
from funduswatch.measures.catalogue import Measurements, Unmeasured
from funduswatch.measures.flags import Quality, check_side
from funduswatch.measures.graph import VesselGraph
from funduswatch.measures.vessels import check_scale
from funduswatch.pipeline.document import Arrival, complete_folder, reconciled, result_document
from funduswatch.pipeline.identity import Identity, IdentitySource
from funduswatch.pipeline.metadata import ModelMetadata, Options, Result
from funduswatch.pipeline.naming import PathRules
from funduswatch.pipeline.steps import Pipeline
from funduswatch.pipeline.worker import result_of
from funduswatch.retina.landmarks.values import Landmarks
from funduswatch.retina.tasks import ARTERY_VEIN, VESSELS, ModelSpec, load_models, load_vessel_model
from funduswatch.retina.vessels.segmentation import Segmentation
from funduswatch.retina.vessels.task import GivenVessels


@dataclass(frozen=True, eq=False)
class Analysis:
    """A segmentation with its landmarks, quality and measurements."""

    quality: Quality
    measurements: Measurements
    anatomy: Landmarks
    identity: Identity = field(repr=False)
    _pipeline: Pipeline = field(repr=False)
    _loaded: Loaded = field(repr=False)
    _given: dict[str, ModelMetadata] = field(repr=False)
    _started_at: str = field(repr=False)

    @property
    def eye(self) -> Eye | None:
        return self.identity.eye

    @property
    def eye_source(self) -> IdentitySource | None:
        return self.identity.eye_source

    @property
    def patient_id(self) -> str | None:
        return self.identity.patient_id

    @property
    def taken_at(self) -> str | None:
        """ISO 8601 on the camera's clock, from DICOM or EXIF."""
        return self.identity.taken_at

    @property
    def segmentation(self) -> Segmentation | GivenVessels:
        found: Segmentation | GivenVessels = self._pipeline.predictions[VESSELS]
        return found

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
    def model(self) -> Model | None:
        """The vessel model, or None if the vessels were given."""
        return self._pipeline.models.get(VESSELS)

    @property
    def artery_vein(self) -> NDArray[np.uint8] | None:
        """(H, W): 0 background, 1 artery, 2 vein, 3 crossing. None for a grey photograph."""
        found = self._pipeline.predictions[ARTERY_VEIN]
        return found.classes if found else None

    @property
    def unmeasured(self) -> dict[str, Unmeasured]:
        """Why each null measurement is null, by its name without a unit."""
        return self._pipeline.findings.unmeasured

    @property
    def graph(self) -> VesselGraph:
        return self._pipeline.findings.graph

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a result folder as `funduswatch segment` does. It must not exist yet."""
        path, loaded = Path(folder).absolute(), self._loaded
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "A result is never overwritten", str(folder))
        source = loaded.path, loaded.size_bytes, loaded.sha256
        arrival = Arrival(*source, self.identity, self._started_at, utc_now())
        metadata = self._result.metadata.model_dump(mode="json")
        document = reconciled(result_document(metadata, arrival))
        path.parent.mkdir(parents=True, exist_ok=True)
        parent = Destination(path.parent, f".partial-{uuid.uuid4().hex}", staging=".")
        parent.put(path.name, complete_folder(self._result.files, document)[0])

    @cached_property
    def _result(self) -> Result:
        return result_of(self._pipeline, self._loaded.sha256, self._given)

    def _repr_jpeg_(self) -> bytes:
        """The overlay, which a notebook shows for this value."""
        return encode_preview(decode_image(self._result.files["overlay.jpg"]).rgb)


def segment(source: ImageSource, model: ModelSpec = None) -> Segmentation:
    """Segment the vessels of one fundus photograph.

    `source` is a path, a file's bytes, a Pillow image, or an RGB or grey array. `model` is
    `cascade`, `icf` or `gabor`, with an optional `@version`, or a model file. The result's `mask`,
    `probability` and `fov` have the height and width of the picture as it is displayed.

    Raises `ImageRefusedError`, with a `reason`, for what is no whole fundus photograph.
    """
    models = ModelSet((load_vessel_model(model),))
    found: Segmentation = Pipeline(load_picture(source), models, Options()).predictions[VESSELS]
    return found


def analyse(
    source: ImageSource,
    model: ModelSpec = None,
    *,
    micrometres_per_pixel: float | None = None,
    vessel_mask: ImageSource | None = None,
    artery_vein_mask: ImageSource | None = None,
    disc_mask: ImageSource | None = None,
) -> Analysis:
    """As `segment`, and also find the disc, fovea and side, judge the quality and measure.

    `micrometres_per_pixel` serves where no DICOM header gives a plausible scale. Each mask that is
    given is measured in place of the model's. Raises `ValueError` for an implausible scale, or a
    mask that does not fit the picture.
    """
    loaded = load_to_keep(source)
    corrections = Corrections.load(vessel_mask, artery_vein_mask, disc_mask)
    name = Path(loaded.path).name
    return analyse_loaded(loaded, name, load_models(model), micrometres_per_pixel, corrections)


def analyse_loaded(
    loaded: Loaded, name: str, models: ModelSet, um_per_px: float | None, corrections: Corrections
) -> Analysis:
    """`name` is the part of the file's path that may state the eye."""
    picture, started_at = loaded.picture, utc_now()
    height, width = picture.rgb.shape[:2]
    scales = {} if um_per_px is None else {f"{width}x{height}": float(um_per_px)}
    pipeline = Pipeline(picture, models, Options(micrometres_per_pixel=scales))
    if um_per_px is not None:
        check_scale(pipeline.field.diameter_px, um_per_px)
    pipeline = corrections.apply(pipeline)
    found, anatomy = pipeline.findings, pipeline.landmarks
    identity = (
        PathRules().identify(name, picture.dicom, picture.exif_time).with_picture(anatomy.eye)
    )
    flags = check_side(found.quality.flags, identity.eye, anatomy.eye)
    results = replace(found.quality, flags=flags), found.measurements, anatomy, identity
    return Analysis(*results, pipeline, loaded, corrections.describe(), started_at)
