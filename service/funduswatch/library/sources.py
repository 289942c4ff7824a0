"""Photographs and masks in the forms that a Python program has them."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np
from numpy.typing import NDArray

from funduswatch.core.errors import ImageRefusedError
from funduswatch.imaging.decode import Picture, decode_image, picture_from_array, read_raster
from funduswatch.imaging.formats.pillow import pixels_of
from funduswatch.imaging.limits import read_file
from funduswatch.imaging.masks import decode_mask, mask_from_array
from funduswatch.pipeline.metadata import Refusal
from funduswatch.pipeline.naming import PathRules
from funduswatch.retina.artery_vein.task import classes_of

if TYPE_CHECKING:
    from PIL.Image import Image

ImageSource = Union[str, os.PathLike[str], bytes, bytearray, memoryview, NDArray[Any], "Image"]


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Loaded:
    """A photograph, and what it was made from: a file's bytes, or else its own pixels."""

    picture: Picture
    path: str
    """Empty if the source was no file."""
    size_bytes: int
    sha256: str


def load_picture(source: ImageSource) -> Picture:
    """Raises `ImageRefusedError` for what is no whole picture."""
    return _picture(source, _content(source))


def load_to_keep(source: ImageSource) -> Loaded:
    """As `load_picture`, with read-only pixels that no later change to the source reaches."""
    content = _content(source)
    picture = _picture(source, content)
    if not isinstance(content, bytes):
        picture = replace(picture, rgb=picture.rgb.copy())
    picture.rgb.flags.writeable = False
    data = memoryview(content) if isinstance(content, bytes) else picture.rgb.data
    return Loaded(picture, _path(source), data.nbytes, hashlib.sha256(data).hexdigest())


def load_mask(source: ImageSource) -> NDArray[np.bool_]:
    """(H, W), True where the mask is bright or coloured."""
    content = _content(source)
    return decode_mask(content) if isinstance(content, bytes) else mask_from_array(content)


def load_classes(source: ImageSource) -> NDArray[np.uint8]:
    """(H, W) classes of arteries and veins, from such numbers or from the palette's colours."""
    content = _content(source)
    if isinstance(content, bytes):
        raster = read_raster(content)[1]
        return classes_of(raster.to_rgb()[..., 0] if raster.is_grey else raster.to_rgb())
    return classes_of(picture_from_array(content).rgb if content.ndim == 3 else content)


def _content(source: ImageSource) -> bytes | NDArray[Any]:
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    return read_file(Path(source)) if isinstance(source, str | os.PathLike) else pixels_of(source)


def _path(source: ImageSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ""


def _picture(source: ImageSource, content: bytes | NDArray[Any]) -> Picture:
    if not isinstance(content, bytes):
        return picture_from_array(content)
    try:
        return decode_image(content)
    except ImageRefusedError as error:
        reason = PathRules().explain(_path(source), Refusal.from_error(error)).reason
        if reason is error.reason:
            raise
        raise ImageRefusedError(reason) from None
