"""What goes into the worker function and what comes out. Light to import, and safe to pickle."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from funduswatch.core.build import software_versions
from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.orientation import Orientation
from funduswatch.core.reasons import Reason
from funduswatch.forest.model import Model, ModelSet
from funduswatch.imaging.dicom.metadata import DicomMetadata, DicomRefusedError
from funduswatch.measures.catalogue import Measurements, Unmeasured
from funduswatch.measures.flags import Quality

if TYPE_CHECKING:
    from funduswatch.core.settings import CameraSettings, Settings


@dataclass(frozen=True)
class Options:
    """The settings that affect a result. Equal bytes, model and options give an equal result."""

    dicom_output: bool = True
    micrometres_per_pixel: dict[str, float] = field(default_factory=dict)
    """By image size, as in "3504x2336"."""
    orientation: str = Orientation.UPRIGHT.value

    @classmethod
    def from_settings(cls, settings: "Settings", camera: "CameraSettings | None" = None) -> Self:
        """The options that a site's settings give, with one camera's over them."""
        scales = settings.micrometres_per_pixel
        if camera and camera.micrometres_per_pixel is not None:
            scales = camera.micrometres_per_pixel
        orientation = camera.orientation if camera else Orientation.UPRIGHT
        return cls(settings.dicom_output, dict(sorted(scales.items())), orientation.value)

    def to_dict(self) -> dict[str, Any]:
        """As `result.json` holds them under `settings`."""
        return asdict(self)


@dataclass(frozen=True)
class ImageMetadata:
    format: str
    decoder: str
    width_px: int
    height_px: int
    bits: int
    is_grey: bool


@dataclass(frozen=True)
class ModelMetadata:
    name: str
    version: str
    sha256: str
    method: str
    threshold: float

    @classmethod
    def of(cls, model: Model) -> Self:
        """What a result records of a model."""
        about = model.manifest
        return cls(about.name, about.version, model.sha256, about.method, about.threshold)


class ResultMetadata(BaseModel, frozen=True, extra="allow"):
    """All that is known of a result from the bytes alone. Only `dicom` can identify a patient.

    A task adds keys of its own with its `describe`.
    """

    image: ImageMetadata
    camera: str | None
    """The same as `camera_model`, until an arrival's folder gives it a name."""
    dicom: DicomMetadata | None
    camera_model: str | None
    exif_time: str | None
    model: ModelMetadata
    """The vessel model."""
    models: dict[str, ModelMetadata]
    software: dict[str, str]
    settings: dict[str, Any]
    field_px: int
    vessel_px: int
    quality: Quality
    measurements: Measurements
    unmeasured: dict[str, Unmeasured] = {}
    """Why each null measurement is null, by its name without a unit."""
    outputs: dict[str, str]
    """Each output file's SHA-256."""
    timings_ms: dict[str, float]
    notes: list[str] = []
    """Why an output that one would expect is absent."""


def cache_key(models: ModelSet, options: Options) -> str:
    """Stands for everything but the file's bytes that can change a result."""
    parts = [software_versions(), models.sha256, options.to_dict()]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Result:
    files: dict[str, bytes] = field(repr=False)
    """The result folder's files by name, all but `result.json`."""
    metadata: ResultMetadata
    vessel_map: bytes = field(default=b"", repr=False)
    """What later comparisons need, encoded."""


@dataclass(frozen=True)
class Refusal:
    """Why a file has no result. Only `dicom` can identify a patient."""

    reason: Reason
    detail: str = ""
    dicom: DicomMetadata | None = None
    camera_model: str | None = field(default=None, compare=False)
    exif_time: str | None = field(default=None, compare=False)

    @classmethod
    def from_error(cls, error: ImageRefusedError) -> Self:
        """The refusal that an error stands for."""
        dicom = error.dicom if isinstance(error, DicomRefusedError) else None
        return cls(error.reason, error.detail, dicom)

    @property
    def message(self) -> str:
        return self.reason.describe(self.detail)
