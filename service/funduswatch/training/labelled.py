"""Read a labelled photograph, and check a whole list of them before any long work starts."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from funduswatch.errors import RefusedError
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.limits import MAX_FILE_BYTES
from funduswatch.imaging.masks import decode_mask
from funduswatch.training.examples import Example, ExampleError
from funduswatch.training.progress import Progress
from funduswatch.vessels.field import Field, find_field

_Decoded = TypeVar("_Decoded")


@dataclass(frozen=True, eq=False)
class Labelled:
    """A photograph and its masks, all of one height and width."""

    rgb: NDArray[np.uint8]
    field: Field
    vessels: NDArray[np.bool_]
    region: NDArray[np.bool_]
    """Where the labels count: the given field mask, or else the field that was found."""
    second_observer: NDArray[np.bool_] | None = None

    def image_sha256(self) -> str:
        """The hash of the pixels, which survives renaming and saving in another lossless format."""
        return hashlib.sha256(np.ascontiguousarray(self.rgb).data).hexdigest()


def load(example: Example) -> Labelled:
    """Read an example's files, or raise `ExampleError` naming the one at fault."""
    rgb = _read(example.image, decode_image).rgb
    field = find_field(rgb)
    if field is None:
        raise ExampleError(f"{example.image} shows no field of view.")

    def mask(path: Path) -> NDArray[np.bool_]:
        marked = _read(path, decode_mask)
        if marked.shape != rgb.shape[:2]:
            raise ExampleError(
                f"{path} is {marked.shape[1]} x {marked.shape[0]} pixels, but its photograph "
                f"{example.image.name} is {rgb.shape[1]} x {rgb.shape[0]}."
            )
        if not marked.any():
            raise ExampleError(f"{path} is blank.")
        return marked

    region = mask(example.fov) if example.fov else field.mask
    if np.count_nonzero(region & field.mask) < 0.2 * np.count_nonzero(region):
        raise ExampleError(f"{example.fov} lies outside the field. The field must be white.")

    def vessel_mask(path: Path) -> NDArray[np.bool_]:
        marked = mask(path)
        if not 0 < np.count_nonzero(marked & region) < 0.5 * np.count_nonzero(region):
            raise ExampleError(
                f"{path} marks most or none of the field. Vessels must be white on black."
            )
        return marked

    second = vessel_mask(example.second_observer) if example.second_observer else None
    return Labelled(rgb, field, vessel_mask(example.vessels), region, second)


def check(examples: Sequence[Example], progress: Progress) -> list[str]:
    """Return each photograph's pixel hash, or raise one error that names every faulty file."""
    hashes, problems = [], []
    for example in progress(examples, "Checking files"):
        try:
            hashes.append(load(example).image_sha256())
        except ExampleError as error:
            problems.append(str(error))
    if problems:
        raise ExampleError(*problems)
    return hashes


def _read(path: Path, decode: Callable[[bytes], _Decoded]) -> _Decoded:
    if not path.is_file():
        raise ExampleError(f"{path} is missing.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ExampleError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB.")
    try:
        return decode(path.read_bytes())
    except (RefusedError, OSError) as error:
        raise ExampleError(f"{path} cannot be read. {error}") from error
