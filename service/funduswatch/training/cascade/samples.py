"""Turn labelled photographs into augmented samples: other sizes, cameras and lesions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from funduswatch.training.cascade.augment import another_camera, as_jpeg
from funduswatch.training.examples import Example
from funduswatch.training.labelled import Labelled, load
from funduswatch.training.progress import Progress
from funduswatch.vessels.cascade.method import CascadeParameters
from funduswatch.vessels.view import View, make_view, resize

UNKNOWN = 2

_SHRUNK_SHARE = 0.45
"""The share of samples that imitate a camera of fewer pixels."""
_ZOOMS = (0.85, 1.25)
"""Cameras' fields span different angles, which makes the same vessel wider or narrower."""
_COARSE_PX, _FINE_PX = 540, 900
_COARSE_SPREAD = 100
"""People who label a coarse picture draw any pixel that a vessel touches, and never thinner than
one pixel. A label that is shrunk to `_COARSE_PX` imitates that: it needs this much less coverage,
of 255, to count as vessel. At `_FINE_PX` it needs the usual half."""


@dataclass(frozen=True, eq=False)
class AugmentedSample:
    """An altered view of a labelled photograph, with (H, W) labels."""

    view: View
    labels: NDArray[np.uint8]
    """1 for vessel, 0 for background, and `UNKNOWN` outside the labelled region."""


@dataclass(frozen=True, eq=False)
class Source:
    """A labelled photograph, reduced to the most that its samples can use."""

    view: View
    vessels: NDArray[np.uint8]
    """How much of each pixel is vessel, 0..255."""
    centre_lines: NDArray[np.float64]
    """(N, 2): the row and column of each centre-line pixel, as shares of the view's size."""
    region: NDArray[np.uint8]


def draw_samples(
    examples: Sequence[Example],
    parameters: CascadeParameters,
    rng: np.random.Generator,
    progress: Progress,
    step: str,
) -> Iterator[tuple[AugmentedSample, float]]:
    """Yield augmented samples of every example, each with its share, 0..1, of the pixels to draw.

    A data set's share grows with the square root of its size, so a small camera still counts.
    """
    sizes = Counter(example.dataset for example in examples)
    weights = {name: size**0.5 * parameters.weight_of(name) for name, size in sizes.items()}
    for example in progress(examples, step):
        share = weights[example.dataset] / sum(weights.values()) / sizes[example.dataset]
        count = max(round(share * parameters.lessons), 1)
        source = make_source(load(example), parameters)
        for _ in range(count):
            yield make_sample(source, parameters, rng), share / count


def make_source(labelled: Labelled, parameters: CascadeParameters) -> Source:
    diameter_px = min(labelled.field.diameter_px, 1.7 * parameters.max_diameter_px)
    view = make_view(labelled.rgb, labelled.field, diameter_px)
    vessels = view.reduce(labelled.vessels)
    centre_lines = (np.argwhere(skeletonize(vessels > 100)) + 0.5) / vessels.shape
    return Source(view, vessels, centre_lines, view.reduce(labelled.region))


def make_sample(
    source: Source, parameters: CascadeParameters, rng: np.random.Generator
) -> AugmentedSample:
    smallest = min(parameters.min_diameter_px, parameters.max_diameter_px)
    diameter_px = min(max(source.view.diameter_px, smallest), parameters.max_diameter_px)
    if rng.random() < _SHRUNK_SHARE:
        diameter_px = _log_uniform(smallest, diameter_px, rng)
    zoom = _log_uniform(*_ZOOMS, rng) if rng.random() < parameters.zoomed_share else 1
    scale = zoom * diameter_px / source.view.diameter_px
    shape = round(source.vessels.shape[0] * scale), round(source.vessels.shape[1] * scale)
    field = source.view.field
    rgb, inside = resize(source.view.rgb, shape), field.mask_at(shape, field.box)
    if rng.random() < parameters.augmented_share:
        rgb = another_camera(rgb, inside, rng)
    # A large picture is shrunk before it is worked on, which averages JPEG's faults away.
    if rng.random() < parameters.jpeg_share * (1 if diameter_px < _FINE_PX else 0.2):
        rgb = as_jpeg(rgb, int(rng.integers(68, 94)))
    if rng.random() < parameters.grey_share:
        rgb = np.asarray(cv2.merge([rgb[..., 1]] * 3))
    coverage = resize(source.vessels, shape)
    coarseness = np.interp(diameter_px, (_COARSE_PX, _FINE_PX), (1, 0)) if scale < 0.8 else 0
    vessels = coverage > 127 - _COARSE_SPREAD * coarseness
    if rng.random() < coarseness:
        rows, columns = (source.centre_lines * shape).astype(int).T
        vessels[rows, columns] |= coverage[rows, columns] > 50
    labels = np.where(resize(source.region, shape) > 127, vessels, np.uint8(UNKNOWN))
    return AugmentedSample(View(rgb, inside, field, diameter_px), labels)


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(low * (high / low) ** rng.random())
