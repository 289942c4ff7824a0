"""Turn a labelled photograph, and altered copies of it, into labelled sites and links."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import ModelSet
from funduswatch.retina.artery_vein.features import Vessels
from funduswatch.retina.artery_vein.painting import ARTERY, VEIN
from funduswatch.retina.artery_vein.sites import Values
from funduswatch.retina.artery_vein.task import vessels_of
from funduswatch.retina.field import Field, find_field
from funduswatch.retina.tasks import LANDMARKS, VESSELS, load_model, load_vessel_model, task_of
from funduswatch.retina.vessels.view import resize
from funduswatch.training.artery_vein.examples import LabelledClasses
from funduswatch.training.cascade.augment import Rng, another_camera, as_jpeg

_DIAMETERS_PX = 500, 1300


@dataclass(frozen=True, eq=False)
class Sample:
    """One picture's vessels, and what each of its S sites is."""

    vessels: Vessels
    truth: NDArray[np.int8]
    """(S,): 1 for an artery, -1 for a vein, and 0 if the label does not say."""
    halves: NDArray[np.int8]
    """(2, S): the same for the half on the side of each site's normal, and for the other."""
    fold: int
    """Which half of the photographs it belongs to, 0 or 1."""

    @property
    def weights(self) -> Values:
        """(S,): about the share of the labelled vessels' area that each site stands for."""
        sites = self.vessels.sites
        area = sites.width * np.diff(sites.bounds) * (self.truth != 0)
        return np.asarray(area / max(area.sum(), 1), np.float32)

    @property
    def link_truth(self) -> NDArray[np.int8]:
        """(L,): 1 if a link's sides are of one class, -1 if not, and 0 if it is unknown."""
        sites, ends = self.vessels.sites, self.vessels.links.sites
        # The last site of a segment lies in the junction, and may be labelled as the other vessel.
        truth = np.sign(sites.along(self.truth[:, None], 0.75)[:, 0]).astype(np.int8)
        return np.asarray(truth[ends[0]] * truth[ends[1]])

    def half_truth(self, scores: Values) -> NDArray[np.int8]:
        """(2 S,): 1 for a half that is not of its site's class by the (S,) `scores`, else -1.

        It is 0 where the label does not say, or the scores are wrong for the whole site.
        """
        differs = self.halves * np.where(scores > 0, -1, 1)
        return np.asarray(differs * (differs.min(axis=0) < 0), np.int8).ravel()


def earlier_models(vessel_model: str | None = None) -> ModelSet:
    """Return the models whose predictions this task reads: the default ones, or those vessels."""
    return ModelSet((load_vessel_model(vessel_model), load_model(LANDMARKS)))


def predict_earlier(rgb: NDArray[np.uint8], field: Field, models: ModelSet) -> dict[str, Any]:
    """Return the predictions of `models` for an (H, W, 3) photograph, by the name of the task."""
    found: dict[str, Any] = {}
    for model in models:
        task = task_of(model)
        found[task.name] = task.code.predict(rgb, field, model, found)
    return found


def draw_samples(
    labelled: LabelledClasses,
    photograph: int,
    copies: int,
    models: ModelSet,
    rng: Rng,
) -> Iterator[Sample]:
    """Yield the sample of a photograph, whose number is `photograph`, and those of its copies.

    `models` are those of the earlier tasks, which see each copy afresh.
    """
    rgb, classes, field = labelled.rgb, labelled.classes, labelled.field
    for copy in range(copies + 1):
        picture, labels = _altered(rgb, classes, field, rng) if copy else (rgb, classes)
        if (own_field := find_field(picture) if copy else field) is None:
            continue
        earlier = predict_earlier(picture, own_field, models)
        if copy and rng.random() < 0.12:  # The forests must also do without the disc.
            earlier = {VESSELS: earlier[VESSELS]}
        if vessels := vessels_of(picture, own_field, earlier):
            yield label_sites(vessels, labels, photograph)


def label_sites(vessels: Vessels, classes: NDArray[np.uint8], photograph: int) -> Sample:
    """Give each site, and each half of it, the class of most of its pixels in (H, W) `classes`."""
    sites = vessels.sites
    offsets = np.array([0.8, 0.5, 0.2, -0.2, -0.5, -0.8])[:, None] * (sites.width + 1) / 2
    places = np.rint((sites.xy + offsets[..., None] * sites.normal) / sites.zoom).astype(int)
    columns, rows = np.moveaxis(places.clip(0, np.array(classes.shape[::-1]) - 1), 2, 0)
    votes = (classes[rows, columns] == ARTERY).astype(np.int8) - (classes[rows, columns] == VEIN)
    halves = votes.reshape(2, 3, -1).sum(axis=1, dtype=np.int8)
    return Sample(vessels, np.sign(halves[0] + halves[1]), np.sign(halves), photograph % 2)


def _altered(
    rgb: NDArray[np.uint8], classes: NDArray[np.uint8], field: Field, rng: Rng
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """A part of the field, as another camera with another resolution might have taken it."""
    share = rng.uniform(0.55, 0.85) if rng.random() < 0.35 else 1.0
    radius, bearing = share * field.diameter_px / 2, rng.uniform(0, 2 * np.pi)
    heading = np.array([np.cos(bearing), 0.4 * np.sin(bearing)])
    centre = field.centre_px + (field.diameter_px / 2 - radius) * heading
    low, high = (centre - radius - 8).clip(0).astype(int), (centre + radius + 8).astype(int)
    box = np.s_[low[1] : high[1], low[0] : high[0]]
    zoom = min(np.exp(rng.uniform(*np.log(_DIAMETERS_PX))) / (2 * radius), 1)
    height, width = (max(round(side * zoom), 1) for side in classes[box].shape)
    size = width, height
    labels, inside = (
        np.asarray(cv2.resize(plane[box], size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)
        for plane in (classes, field.mask.view(np.uint8))
    )
    middle = np.rint((centre - low) * zoom).astype(int).tolist()
    circle = np.zeros_like(inside)
    cv2.circle(circle, middle, round(radius * zoom), 1, cv2.FILLED)
    inside &= circle
    sharp = resize(rgb[box], (height, width))
    no_reflex = np.zeros((height, width), np.float32)
    picture = another_camera(sharp, inside.view(np.bool_), no_reflex, (), rng)
    picture *= inside[..., None]
    if rng.random() < 0.5:
        picture = as_jpeg(picture, int(rng.integers(70, 98)))
    return picture, np.asarray(labels * inside)
