"""The model file: a ZIP archive of `manifest.json` and plain `.npy` arrays, never a pickle."""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from funduswatch.core.errors import ModelError

FORMAT_VERSION = 1
SUFFIX = ".fwm"
MAX_BYTES = 2**30
"""The most that a model may hold, packed or unpacked."""

_MANIFEST = "manifest.json"

LABEL_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
"""Names and versions end up in file names and DICOM, so they are plain and short."""

Arrays = Mapping[str, NDArray[Any]]


class Record(BaseModel):
    """A frozen set of values that is valid once built and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TrainingSet(Record):
    """One data set that a model was fitted on."""

    name: str
    credit: str
    licence: str
    image_sha256: tuple[str, ...]
    """The hash of each image's decoded pixels, by which evaluation knows a training image."""


class Manifest(Record):
    """What a model is and where it came from."""

    name: Annotated[str, Field(pattern=LABEL_PATTERN)]
    version: Annotated[str, Field(pattern=LABEL_PATTERN)]
    format_version: int = FORMAT_VERSION
    method: str
    parameters: dict[str, JsonValue]
    threshold: Annotated[float, Field(gt=0, lt=1)]
    training_data: tuple[TrainingSet, ...] = ()
    seed: int = 0
    scores: dict[str, float] = {}
    fitted_with: dict[str, str] = {}
    sha256: str = ""
    """The hash of every other field and of the arrays. `write_model` fills it in."""

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


@dataclass(frozen=True, eq=False)
class Model:
    """A model file whose hash holds. Its method checks the arrays before any kernel sees them."""

    manifest: Manifest
    arrays: Arrays = field(repr=False)
    data: bytes = field(repr=False)
    sha256: str
    """The hash of the whole file, as `sha256sum` prints it."""

    @property
    def training_images(self) -> set[str]:
        """The SHA-256 of each photograph that it was fitted on."""
        return {sha256 for data in self.manifest.training_data for sha256 in data.image_sha256}

    @property
    def label(self) -> str:
        return f"{self.manifest.name}@{self.manifest.version}"


@dataclass(frozen=True, eq=False)
class ModelSet:
    """The models that make one result together. Workers know the set by its hash alone."""

    models: tuple[Model, ...]

    def __iter__(self) -> Iterator[Model]:
        return iter(self.models)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(" ".join(sorted(m.sha256 for m in self)).encode()).hexdigest()

    @property
    def label(self) -> str:
        return ", ".join(model.label for model in self)

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels to a worker as its files' bytes."""
        return _read_set, ([model.data for model in self],)


def _read_set(files: list[bytes]) -> ModelSet:
    return ModelSet(tuple(map(read_model, files)))


def first_fault(error: ValidationError) -> str:
    """Name the first wrong key of a record, and what is wrong with it."""
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")


def write_model(manifest: Manifest, arrays: Arrays) -> bytes:
    """Return a model file's bytes. The same manifest and arrays always give the same bytes."""
    members = {}
    for name in sorted(arrays):
        stream = io.BytesIO()
        np.save(stream, np.ascontiguousarray(arrays[name]), allow_pickle=False)
        members[f"{name}.npy"] = stream.getvalue()
    fields = manifest.to_dict()
    fields["sha256"] = _content_sha256(fields, members)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in {_MANIFEST: json.dumps(fields, indent=1).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def read_model(data: bytes) -> Model:
    """Open a model file's bytes, or raise `ModelError` saying why not."""
    try:
        members = _unpack(data)
        fields = json.loads(members.pop(_MANIFEST))
        if fields["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"The model has format version {fields['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade funduswatch to use it."
            )
        if fields["sha256"] != _content_sha256(fields, members):
            raise ModelError("The model is damaged: its content does not match its SHA-256.")
        manifest = Manifest.model_validate(fields)
        arrays = {name.removesuffix(".npy"): _array(content) for name, content in members.items()}
    except ValidationError as error:
        raise ModelError(f"The model's manifest is not valid. {first_fault(error)}") from error
    except (ModelError, MemoryError):
        raise
    except Exception as error:  # ZIP, JSON and NumPy's header each have many errors for bad bytes.
        raise ModelError("The file is not a funduswatch model, or it is damaged.") from error
    return Model(manifest, arrays, data, hashlib.sha256(data).hexdigest())


def checked_array(
    arrays: Arrays, name: str, dtype: type[np.generic], shape: tuple[int | None, ...]
) -> NDArray[Any]:
    """Return a model's array if it is finite and as described. `None` allows any length."""
    array = arrays.get(name)
    if (
        array is None
        or array.dtype != dtype
        or array.ndim != len(shape)
        or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True))
        or not np.isfinite(array).all()
    ):
        raise ModelError(f"The model is damaged: its array {name!r} is missing or malformed.")
    return array


def optional_number(arrays: Arrays, name: str) -> float:
    """Return a setting that a model holds as one float32, or 0 if it does without."""
    return float(checked_array(arrays, name, np.float32, (1,))[0]) if name in arrays else 0.0


def _unpack(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ModelError(f"The model unpacks to more than {MAX_BYTES // 2**20} MiB.")
        return {member.filename: _member(archive, member) for member in archive.infolist()}


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """No more than the member declares. `zipfile` keeps to that only for these methods."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ModelError("The model is packed with a method other than Deflate.")
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _array(content: bytes) -> NDArray[Any]:
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    # Unlike `np.load`, this cannot be made to allocate more than the file holds.
    return np.frombuffer(content, dtype, math.prod(shape), stream.tell()).reshape(shape).copy()


def _content_sha256(fields: Mapping[str, Any], members: Mapping[str, bytes]) -> str:
    described = {key: value for key, value in fields.items() if key != "sha256"}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    return hashlib.sha256(json.dumps([described, hashes], sort_keys=True).encode()).hexdigest()
