"""Read a labelled photograph, and check a whole list of them before any long work starts."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from funduswatch.core.errors import RefusedError
from funduswatch.imaging.decode import decode_image, read_raster
from funduswatch.imaging.limits import MAX_FILE_BYTES
from funduswatch.imaging.masks import decode_mask
from funduswatch.retina.field import Field, find_field
from funduswatch.training.examples import Example, ExampleError
from funduswatch.training.progress import Progress

_Decoded = TypeVar("_Decoded")
_Example = TypeVar("_Example")


@dataclass(frozen=True, eq=False)
class Labelled:
    """A photograph and its masks, all of one height and width."""

    rgb: NDArray[np.uint8]
    field: Field
    vessels: NDArray[np.bool_]
    region: NDArray[np.bool_]
    """Where the labels count: the given field mask, or else the field that was found."""
    second_observer: NDArray[np.bool_] | None = None


def pixel_sha256(rgb: NDArray[np.uint8]) -> str:
    """Return the hash of (H, W, 3) pixels, which survives renaming and lossless conversion."""
    return hashlib.sha256(np.ascontiguousarray(rgb).data).hexdigest()


def load_photograph(path: Path) -> tuple[NDArray[np.uint8], Field]:
    """Return a file's (H, W, 3) pixels and its field of view, or raise `ExampleError`."""
    rgb = _read(path, decode_image).rgb
    field = find_field(rgb)
    if field is None:
        raise ExampleError(f"{path} shows no field of view.")
    return rgb, field


def load_mask(path: Path, image: Path, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return the (H, W) mask of the photograph `image` of `shape`, or raise `ExampleError`."""
    marked = _same_size(_read(path, decode_mask), path, image, shape)
    if not marked.any():
        raise ExampleError(f"{path} is blank.")
    return marked


def load_colours(path: Path, image: Path, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """As `load_mask`, for an (H, W, 3) label whose colours matter."""
    return _same_size(_read(path, lambda data: read_raster(data)[1].to_rgb()), path, image, shape)


def _same_size(
    label: NDArray[Any], path: Path, image: Path, shape: tuple[int, ...]
) -> NDArray[Any]:
    if label.shape[:2] != shape[:2]:
        raise ExampleError(
            f"{path} is {label.shape[1]} x {label.shape[0]} pixels, but its photograph "
            f"{image.name} is {shape[1]} x {shape[0]}."
        )
    return label


def load(example: Example) -> Labelled:
    """Read an example's files, or raise `ExampleError` naming the one at fault."""
    rgb, field = load_photograph(example.image)

    def mask(path: Path) -> NDArray[np.bool_]:
        return load_mask(path, example.image, rgb.shape)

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


def trimmed(vessels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return an (H, W) mask less one pixel on each side of its vessels. Centre lines are kept."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return np.asarray((cv2.erode(vessels.view(np.uint8), cross) > 0) | skeletonize(vessels))


def check(examples: Sequence[Example], progress: Progress) -> list[str]:
    """Return each photograph's pixel hash, or raise one error that names every faulty file."""
    return check_each(lambda example: pixel_sha256(load(example).rgb), examples, progress)


def check_each(
    read: Callable[[_Example], _Decoded], examples: Sequence[_Example], progress: Progress
) -> list[_Decoded]:
    """Return what `read` makes of each example, or raise one error that names every faulty file."""
    values, problems = [], []
    for example in progress(examples, "Checking files"):
        try:
            values.append(read(example))
        except ExampleError as error:
            problems.append(str(error))
    if problems:
        raise ExampleError(*problems)
    return values


def _read(path: Path, decode: Callable[[bytes], _Decoded]) -> _Decoded:
    if not path.is_file():
        raise ExampleError(f"{path} is missing.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ExampleError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB.")
    try:
        return decode(path.read_bytes())
    except (RefusedError, OSError) as error:
        raise ExampleError(f"{path} cannot be read. {error}") from error
