"""What goes into the worker function and what comes out. Light to import, and safe to pickle."""

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from funduswatch.errors import ImageRefusedError
from funduswatch.imaging.dicom.facts import DicomFacts, DicomRefusedError
from funduswatch.measures.values import Flag, Measurements, Quality
from funduswatch.reasons import Reason

if TYPE_CHECKING:
    from funduswatch.settings import Settings


@dataclass(frozen=True)
class Options:
    """The settings that affect a result. Equal bytes, model and options give an equal result."""

    dicom_output: bool = True
    micrometres_per_pixel: dict[str, float] = field(default_factory=dict)
    """By image size, as in "3504x2336", which tells a site's cameras apart."""

    @classmethod
    def from_settings(cls, settings: "Settings") -> Self:
        return cls(settings.dicom_output, dict(sorted(settings.micrometres_per_pixel.items())))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class ImageFacts:
    format: str
    decoder: str
    width_px: int
    height_px: int
    bits: int
    is_grey: bool


@dataclass(frozen=True)
class ModelFacts:
    name: str
    version: str
    sha256: str
    method: str
    threshold: float

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"


@dataclass(frozen=True)
class Facts:
    """All that is known of a result from the bytes alone. Only `dicom` can identify a patient."""

    image: ImageFacts
    camera: str | None
    dicom: DicomFacts | None
    model: ModelFacts
    software: dict[str, str]
    settings: dict[str, Any]
    field_px: int
    vessel_px: int
    quality: Quality
    measurements: Measurements
    outputs: dict[str, str]
    """Each output file's SHA-256."""
    timings_ms: dict[str, float]
    notes: tuple[str, ...] = ()
    """Why an output that one would expect is absent."""

    def to_dict(self) -> dict[str, Any]:
        """In JSON's own types."""
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self), allow_nan=False))
        return plain

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        quality = plain["quality"]
        parts: dict[str, Any] = {
            "image": ImageFacts(**plain["image"]),
            "dicom": DicomFacts(**plain["dicom"]) if plain.get("dicom") else None,
            "model": ModelFacts(**plain["model"]),
            "quality": Quality(tuple(map(Flag, quality["flags"])), quality["scores"]),
            "measurements": Measurements(**plain["measurements"]),
            "notes": tuple(plain["notes"]),
        }
        return cls(**(plain | parts))


@dataclass(frozen=True)
class Result:
    files: dict[str, bytes] = field(repr=False)
    """The result folder's files by name, all but `result.json`."""
    facts: Facts


@dataclass(frozen=True)
class Refusal:
    """Why a file has no result. Only `dicom` can identify a patient."""

    reason: Reason
    detail: str = ""
    dicom: DicomFacts | None = None

    @classmethod
    def from_error(cls, error: ImageRefusedError) -> Self:
        dicom = error.dicom if isinstance(error, DicomRefusedError) else None
        return cls(error.reason, error.detail, dicom)

    @property
    def message(self) -> str:
        return self.reason.describe(self.detail)
