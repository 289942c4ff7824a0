"""`funduswatch.compare`: two photographs of one eye."""

import json
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.core.build import BUILD
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.library.analysis import Analysis, analyse
from funduswatch.library.sources import ImageSource
from funduswatch.pipeline.comparison import Comparison, VesselMap, align, compare_maps, map_vessels

FILES = ("a.jpg", "b.jpg", "overlay.jpg", "comparison.json")

_maps: WeakKeyDictionary[Analysis, VesselMap] = WeakKeyDictionary()


def compare(a: ImageSource | Analysis, b: ImageSource | Analysis) -> Comparison:
    """Say whether two photographs are of one eye, align them, and measure b's vessels against a's.

    Each is what `analyse` takes or returns. `same_eye` is True, False, or None with a `reason`
    where that cannot be told. If it is True, `map_points(xy)` takes (N, 2) pixels of a to those of
    b, and `changes` holds each change with its margin.

    Raises `ImageRefusedError`, with a `reason`, for what is no whole fundus photograph.
    """
    return compare_maps(_map_of(a), _map_of(b))


def _map_of(source: ImageSource | Analysis) -> VesselMap:
    analysis = source if isinstance(source, Analysis) else analyse(source)
    if analysis not in _maps:
        _maps[analysis] = map_vessels(analysis._pipeline)
    return _maps[analysis]


def comparison_files(a: Analysis, b: Analysis, found: Comparison) -> dict[str, bytes]:
    """The command's output by file name, in the order of `FILES`. Pictures need a warp."""
    sources = {
        name: {"source_path": each._loaded.path, "source_sha256": each._loaded.sha256}
        for name, each in (("a", a), ("b", b))
    }
    document = json.dumps(sources | found.to_dict() | {"build": BUILD}, indent=2) + "\n"
    if not found.same_eye:
        return {FILES[-1]: document.encode()}
    first = a._pipeline.picture.rgb
    second = align(b._pipeline.picture.rgb, found, first.shape)
    ours, theirs = _relief(a), align(_relief(b), found, first.shape)
    pictures = first, second, np.dstack([theirs, ours, theirs])
    return dict(zip(FILES, [*map(encode_jpeg, pictures), document.encode()], strict=True))


def _relief(analysis: Analysis) -> NDArray[np.uint8]:
    """(H, W): the vessels, bright on grey, with the lighting and the haze taken out."""
    green, fov = analysis._pipeline.picture.rgb[..., 1], analysis.fov
    window = (round(analysis._pipeline.field.diameter_px / 25),) * 2
    inside = fov.astype(np.float32)
    level = cv2.blur(green * inside, window) / (cv2.blur(inside, window) + 1e-6)
    darkness = 1 - green / (level + 1e-6)
    darkness /= max(np.percentile(darkness[fov], 99.5), 1e-3)
    return np.asarray((60 + 195 * darkness).clip(0, 255) * inside, np.uint8)
