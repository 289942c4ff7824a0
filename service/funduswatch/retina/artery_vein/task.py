"""The task `artery_vein`, as `retina.tasks.TaskCode` describes it.

Its prediction is an `ArteriesAndVeins`, or None for a grey photograph.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import Model
from funduswatch.retina.artery_vein.crossings import find_crossings
from funduswatch.retina.artery_vein.features import Vessels, describe_vessels
from funduswatch.retina.artery_vein.model import judge, prepare
from funduswatch.retina.artery_vein.painting import ARTERY, CROSSING, VEIN, paint
from funduswatch.retina.colour import looks_grey
from funduswatch.retina.field import Field, find_field
from funduswatch.retina.tasks import ARTERY_VEIN, LANDMARKS, VESSELS
from funduswatch.retina.vessels import task as vessel_task

__all__ = ["describe", "from_mask", "planes", "predict", "prepare", "warm_up"]

_CHANCES = np.array([0.5, 1, 0, 0.5])
"""Of an artery, for each class."""


@dataclass(frozen=True, eq=False)
class ArteriesAndVeins:
    """The class of every vessel of one photograph."""

    classes: NDArray[np.uint8]
    """(H, W): 0 outside the vessel mask, and inside it 1 artery, 2 vein or 3 crossing."""
    artery_probability: NDArray[np.float64]
    """(N,): the chance of an artery, 0..1, at each of the vessel graph's `points_px`."""


def predict(
    rgb: NDArray[np.uint8], field: Field, model: Model, earlier: Mapping[str, Any]
) -> ArteriesAndVeins | None:
    if looks_grey(rgb):
        return None
    mask = earlier[VESSELS].mask
    if (vessels := vessels_of(rgb, field, earlier)) is None:
        return ArteriesAndVeins(mask * np.uint8(VEIN), np.zeros(0))
    sites, judged = vessels.sites, judge(vessels, prepare(model))
    chances = 1 / (1 + np.exp(-judged.sites.astype(np.float64)))
    is_artery = (chances[:, None] > model.manifest.threshold) ^ (judged.halves > 0)
    crossings = find_crossings(sites, vessels.links, judged.links, judged.sites)
    return ArteriesAndVeins(paint(mask, sites, is_artery, crossings), sites.at_points(chances))


def vessels_of(rgb: NDArray[np.uint8], field: Field, earlier: Mapping[str, Any]) -> Vessels | None:
    """What the forests are told of an (H, W, 3) photograph, or None if it has no centre line."""
    graph, landmarks = vessel_task.graph_of(earlier[VESSELS]), earlier.get(LANDMARKS)
    disc = landmarks and landmarks.disc
    disc_px = np.array([disc.x_px, disc.y_px], np.float32) if disc else None
    return describe_vessels(rgb, field, graph, disc_px) if len(graph.points_px) else None


def from_mask(mask: NDArray[Any], field: Field) -> ArteriesAndVeins:
    """`mask` is (H, W) classes, or an (H, W, 3) picture in the palette's colours.

    Whatever it marks is taken as the vessel mask, whose graph the probabilities belong to.
    """
    classes = classes_of(mask) * field.mask
    graph = vessel_task.graph_of(vessel_task.from_mask(classes, field))
    columns, rows = (
        np.rint(graph.points_px).astype(int).clip(0, np.array(classes.shape[::-1]) - 1).T
    )
    return ArteriesAndVeins(classes, _CHANCES[classes[rows, columns]])


def classes_of(mask: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the (H, W) classes of such an array, or of an (H, W, 3) picture of bytes.

    Any colour but black, red and blue counts as a crossing: a vessel of no one class.
    """
    if mask.ndim == 3 and mask.shape[2] == 3:
        red, green, blue = np.moveaxis(mask > 127, 2, 0).view(np.uint8)
        table = np.array([0, VEIN, CROSSING, CROSSING, ARTERY, *[CROSSING] * 3], np.uint8)
        return np.asarray(table[4 * red + 2 * green + blue])
    if mask.ndim != 2 or mask.dtype.kind not in "iu" or mask.min() < 0 or mask.max() > CROSSING:
        raise ValueError(
            "a mask of arteries and veins must be (H, W) with 0 background, 1 artery, 2 vein and "
            "3 crossing, or an (H, W, 3) picture with those in black, red, blue and green"
        )
    return mask.astype(np.uint8)


def planes(found: ArteriesAndVeins | None) -> dict[str, NDArray[Any]]:
    return {} if found is None else {ARTERY_VEIN: found.classes}


def describe(_: ArteriesAndVeins | None) -> dict[str, Any]:
    return {}


def warm_up(model: Model) -> None:
    """Compile or load every kernel that the model needs, so that no photograph waits for it."""
    rgb, mask = np.zeros((96, 96, 3), np.uint8), np.zeros((96, 96), np.uint8)
    cv2.circle(rgb, (48, 48), 44, (180, 90, 40), cv2.FILLED)
    cv2.drawMarker(mask, (48, 48), 1, cv2.MARKER_TILTED_CROSS, 40)
    field = find_field(rgb)
    assert field is not None
    predict(rgb, field, model, {VESSELS: vessel_task.from_mask(mask, field)})
