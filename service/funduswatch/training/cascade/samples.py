"""Turn labelled photographs into augmented samples: other sizes, cameras and lesions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from funduswatch.retina.vessels.cascade.method import CascadeParameters
from funduswatch.retina.vessels.view import View, make_view, resize
from funduswatch.training.cascade.augment import another_camera, as_jpeg
from funduswatch.training.cascade.real_lesions import Patch
from funduswatch.training.examples import Example
from funduswatch.training.labelled import Labelled, load, trimmed
from funduswatch.training.progress import Progress

UNKNOWN = 2

_SHRUNK_SHARE = 0.5
"""The share of samples that imitate a camera of fewer pixels."""
_NARROW_SHARES = (0.33, 0.8)
"""The range of a narrow field's diameter, as a share of the photograph's."""
_ZOOMS = (0.85, 1.25)
"""A photograph with too few pixels to cut a narrow field from is magnified by one of these."""
_MAIN_WIDTHS_PX = (10, 20)
"""A sample is shrunk until its main vessels are no wider than a value drawn from this range."""
_FAR_WEIGHT, _LINE_WEIGHT = 1.4, 1.15
"""The weights of background that is clear of vessels, and of centre lines."""
_CORE_PX = 2.5
"""Deeper inside a vessel than this, each pixel of depth adds 1/4 to the weight, up to 2."""
_DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
_COARSE_PX, _FINE_PX = 540, 900
_COARSE_SPREAD = 108
"""People who label a coarse picture draw any pixel that a vessel touches, and never thinner than
one pixel. A label that is shrunk to `_COARSE_PX` imitates that: it needs this much less coverage,
of 255, to count as vessel. At `_FINE_PX` it needs the usual half."""


@dataclass(frozen=True, eq=False)
class AugmentedSample:
    """An altered view of a labelled photograph, with (H, W) labels."""

    view: View
    labels: NDArray[np.uint8]
    """1 for vessel, 0 for background, and `UNKNOWN` outside the labelled region."""
    weights: NDArray[np.float32]
    """(H, W): how likely each pixel is to be drawn, against the others."""


@dataclass(frozen=True, eq=False)
class Source:
    """A labelled photograph, reduced to the most that its samples can use."""

    view: View
    vessels: NDArray[np.uint8]
    """How much of each pixel is vessel, 0..255."""
    fine_vessels: NDArray[np.uint8]
    """The same for a camera that is not coarse: thinner if the data set's masks are trimmed."""
    centre_lines: NDArray[Any]
    """(N, 2): the row and column of each centre-line pixel's middle."""
    radii_px: NDArray[Any]
    """(N,): half the vessel's width there."""
    region: NDArray[np.uint8]


def draw_samples(
    examples: Sequence[Example],
    parameters: CascadeParameters,
    patches: Sequence[Patch],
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
        source = make_source(load(example), parameters, example.dataset == parameters.trimmed)
        for _ in range(count):
            yield make_sample(source, parameters, patches, rng), share / count


def make_source(labelled: Labelled, parameters: CascadeParameters, trim: bool) -> Source:
    """Shrink a labelled photograph, and find its vessels' centre lines and widths."""
    diameter_px = min(labelled.field.diameter_px, 1.7 * parameters.max_diameter_px)
    view = make_view(labelled.rgb, labelled.field, diameter_px)
    vessels = view.reduce(labelled.vessels)
    marked = vessels > min(100, vessels.max() // 2)
    lines = skeletonize(marked)
    radii_px = cv2.distanceTransform(marked.view(np.uint8), cv2.DIST_L2, 5)[lines]
    fine = view.reduce(trimmed(labelled.vessels)) if trim else vessels
    region = view.reduce(labelled.region)
    return Source(view, vessels, fine, np.argwhere(lines) + 0.5, radii_px, region)


def narrow_field(source: Source, smallest_px: float, rng: np.random.Generator) -> Source:
    """Cut out the circle that a camera of a narrower angle would see, `smallest_px` or more across.

    It lies around a vessel, which half of the time is a wide one and so near the disc.
    """
    view = source.view
    share = _log_uniform(*_NARROW_SHARES, rng)
    share = min(max(share, smallest_px / view.field.diameter_px), 1)
    radius = share * view.diameter_px / 2
    odds = source.radii_px.astype(float) ** rng.choice((0, 6))
    centre = source.centre_lines[rng.choice(len(odds), p=odds / odds.sum())]
    # Away from the vessel, or the fit would learn that the middle of a field is always one.
    centre = centre + radius * rng.uniform(-0.4, 0.4, 2)
    centre = centre.clip(0, np.subtract(view.inside.shape, 1))
    top, left = np.maximum(centre - radius, 0).astype(int)
    box = np.s_[top : int(centre[0] + radius) + 1, left : int(centre[1] + radius) + 1]
    circle = np.zeros(view.inside[box].shape, np.uint8)
    cv2.circle(circle, (int(centre[1] - left), int(centre[0] - top)), int(radius), 1, cv2.FILLED)
    field = replace(view.field, diameter_px=share * view.field.diameter_px)
    near = np.hypot(*(source.centre_lines - centre).T) < radius - 1
    return Source(
        View(view.rgb[box], view.inside[box] & (circle > 0), field, 2 * radius),
        source.vessels[box],
        source.fine_vessels[box],
        source.centre_lines[near] - (top, left),
        source.radii_px[near],
        source.region[box] * circle,
    )


def make_sample(
    source: Source,
    parameters: CascadeParameters,
    patches: Sequence[Patch],
    rng: np.random.Generator,
) -> AugmentedSample:
    """Return one random variation of `source`, at a size that serving might choose for it."""
    smallest = min(parameters.min_diameter_px, parameters.max_diameter_px)
    zoom, shrunk_share = 1.0, _SHRUNK_SHARE
    if rng.random() < parameters.zoomed_share:
        if source.view.field.diameter_px * _NARROW_SHARES[1] > _FINE_PX:
            source, shrunk_share = narrow_field(source, _FINE_PX, rng), _SHRUNK_SHARE / 3
        else:
            zoom = _log_uniform(*_ZOOMS, rng)
    view, radii_px = source.view, source.radii_px
    main_px = 2 * np.quantile(radii_px, 0.95, weights=radii_px, method="inverted_cdf")
    fitting_px = view.diameter_px * _log_uniform(*_MAIN_WIDTHS_PX, rng) / main_px
    diameter_px = min(max(min(view.diameter_px, fitting_px), smallest), parameters.max_diameter_px)
    camera_px = view.field.diameter_px
    if rng.random() < shrunk_share:
        camera_px = diameter_px = _log_uniform(smallest, diameter_px, rng)
    scale = zoom * diameter_px / view.diameter_px
    shape = round(source.vessels.shape[0] * scale), round(source.vessels.shape[1] * scale)
    rgb, inside = resize(view.rgb, shape), _resize_mask(view.inside * np.uint8(255), shape)
    centre_lines = np.zeros(shape, np.float32)
    rows, columns = (source.centre_lines * shape / source.vessels.shape).astype(int).T
    centre_lines[rows, columns] = radii_px * scale
    if rng.random() < parameters.augmented_share:
        rgb = another_camera(rgb, inside, centre_lines, patches, rng)
    # A large picture is shrunk before it is worked on, which averages JPEG's faults away.
    if rng.random() < parameters.jpeg_share * (1 if camera_px < _FINE_PX else 0.2):
        rgb = as_jpeg(rgb, int(rng.integers(68, 94)))
    if rng.random() < parameters.grey_share:
        rgb = np.asarray(cv2.merge([rgb[..., 1]] * 3))
    coarseness = float(np.interp(camera_px, (_COARSE_PX, _FINE_PX), (1, 0))) if scale < 0.8 else 0
    blend = cv2.addWeighted(source.vessels, coarseness, source.fine_vessels, 1 - coarseness, 0)
    coverage = resize(blend, shape)
    vessels = coverage > 127 - _COARSE_SPREAD * coarseness
    if rng.random() < coarseness:
        vessels[rows, columns] |= coverage[rows, columns] > 50
    labels = np.where(_resize_mask(source.region, shape), vessels, np.uint8(UNKNOWN))
    field = replace(view.field, diameter_px=camera_px)
    weights = _pixel_weights(vessels, centre_lines)
    return AugmentedSample(View(rgb, inside, field, diameter_px), labels, weights)


def _pixel_weights(vessels: NDArray[np.bool_], centre_lines: NDArray[Any]) -> NDArray[np.float32]:
    """Favour the pixels where an error is a lost vessel or a false one, and not a shifted edge."""
    mask = vessels.view(np.uint8)
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3)
    weights: NDArray[np.float32] = 1 + np.clip((depth - _CORE_PX) / 4, 0, 1)
    weights[cv2.dilate(mask, _DISC) == 0] = _FAR_WEIGHT
    weights[vessels & (centre_lines > 0)] *= _LINE_WEIGHT
    return weights


def _resize_mask(levels: NDArray[np.uint8], shape: tuple[int, int]) -> NDArray[np.bool_]:
    return np.asarray(cv2.resize(levels, shape[::-1]) > 127)


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(low * (high / low) ** rng.random())
