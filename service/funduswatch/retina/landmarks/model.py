"""Check a landmarks model, and run it on a photograph."""

from dataclasses import dataclass
from typing import Annotated
from weakref import WeakKeyDictionary

import numpy as np
import pydantic
from numpy.typing import NDArray

from funduswatch.forest.model import Model, Record, checked_array
from funduswatch.forest.sweep import Sweep, plan_sweep
from funduswatch.forest.trees import Trees
from funduswatch.retina.field import Field
from funduswatch.retina.landmarks import disc, fovea, outline, side
from funduswatch.retina.landmarks.thumbnail import (
    Plane,
    Point,
    Thumbnail,
    make_thumbnail,
    to_photograph,
)
from funduswatch.retina.landmarks.values import Disc, Landmarks, Place
from funduswatch.retina.vessels.segmentation import Segmentation
from funduswatch.retina.vessels.task import GivenVessels

FEATURE_COUNTS = {"disc": len(disc.TAPS), "outline": len(outline.TAPS), "fovea": len(fovea.TAPS)}
"""The model's three forests."""

_FOVEA_DISCS = np.array([2.5, 0.3])
"""How far the fovea usually lies temporal of the disc and below it, in disc diameters."""
_FOVEA_SCORE = -1.5
_LONE_FOVEA_SCORE = 1.5
"""The log-odds that a fovea needs with no disc to vouch for it, or at the field's rim."""
_RIM_DISCS = 0.4


class LandmarkParameters(Record):
    """How a landmarks model is fitted."""

    vessel_model: str = "cascade@2"
    samples: Annotated[int, pydantic.Field(ge=50, le=20_000)] = 5000
    trees: Annotated[int, pydantic.Field(ge=4, le=1000)] = 220
    leaves: Annotated[int, pydantic.Field(ge=2, le=256)] = 28


@dataclass(frozen=True, eq=False)
class Prepared:
    """A model's arrays, checked and packed for the kernels."""

    disc: Sweep
    outline: Sweep
    fovea: Sweep
    temporal: Plane
    upright: Plane


_prepared: WeakKeyDictionary[Model, Prepared] = WeakKeyDictionary()


def prepare(model: Model) -> Prepared:
    """Check a model's arrays and pack them, once, or raise `ModelError`."""
    if model not in _prepared:
        forests = {
            name: plan_sweep(Trees.from_arrays(model.arrays, name, count))
            for name, count in FEATURE_COUNTS.items()
        }
        _prepared[model] = Prepared(
            **forests,
            temporal=checked_array(model.arrays, "temporal", np.float32, (side.TEMPORAL_COUNT,)),
            upright=checked_array(model.arrays, "upright", np.float32, (side.UPRIGHT_COUNT,)),
        )
    return _prepared[model]


def find_landmarks(
    rgb: NDArray[np.uint8], field: Field, vessels: Segmentation | GivenVessels, model: Model
) -> Landmarks:
    """Find the landmarks of an (H, W, 3) photograph, given its vessels by any vessel model."""
    prepared, thumbnail = prepare(model), make_thumbnail(rgb, field, vessels)
    border = _find_disc(thumbnail, prepared, model.manifest.threshold)
    circle = None if border is None else outline.enclosed_circle(border)
    maps = fovea.fovea_maps(thumbnail, circle)
    point, score = fovea.search_fovea(maps, circle, prepared.fovea)
    is_fovea, temporal, eye = score > _LONE_FOVEA_SCORE, 0, None
    if circle:
        evidence = side.Evidence(thumbnail, maps, circle, point, score)
        temporal, eye = side.tell_side(
            evidence, prepared.temporal, prepared.upright, field.orientation
        )
        is_fovea |= score > _FOVEA_SCORE and thumbnail.holds(point, _RIM_DISCS * circle.diameter_px)
        is_fovea &= bool(temporal * (point[0] - circle.centre_px[0]) >= 0)
    found = macula = _place(point, field) if is_fovea else None
    if circle and temporal and not found:
        steps = _FOVEA_DISCS * (temporal, field.orientation.signs[1])
        macula = _place(circle.centre_px + circle.diameter_px * steps, field)
    whole = None if border is None else Disc.within(to_photograph(border, field))
    return Landmarks(field, whole, found, macula, eye)


def warm_up(model: Model) -> None:
    """Compile or load the one kernel that the model needs, so that no photograph waits for it."""
    rgb = np.zeros((64, 64, 3), np.uint8)
    blank = Thumbnail(rgb, rgb[..., 0].copy(), np.ones(rgb.shape[:2], np.bool_))
    disc.search_disc(blank, prepare(model).disc)


def _find_disc(thumbnail: Thumbnail, prepared: Prepared, threshold: float) -> Point | None:
    """The outline of the disc, which is in view if its centre is."""
    guess, score = disc.search_disc(thumbnail, prepared.disc)
    if score < np.log(threshold / (1 - threshold)):
        return None
    # From further in, the rays meet the disc's own edge before that of any atrophy.
    guess = guess._replace(diameter_px=0.85 * guess.diameter_px)
    border = outline.trace_outline(thumbnail, guess, prepared.outline)
    return border if thumbnail.holds(outline.enclosed_circle(border).centre_px) else None


def _place(point: Point, field: Field) -> Place:
    return Place(*to_photograph(point, field).round(1).tolist())
