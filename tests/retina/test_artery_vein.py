"""Arteries and veins: drawn vessels with known classes, real photographs, and damaged models."""

import itertools

import cv2
import numpy as np
import pytest

from funduswatch.core.errors import ModelError
from funduswatch.forest.model import read_model, write_model
from funduswatch.retina.artery_vein import task
from funduswatch.retina.artery_vein.painting import ARTERY, CROSSING, PALETTE, VEIN
from funduswatch.retina.artery_vein.propagation import Tree
from funduswatch.retina.field import find_field
from funduswatch.retina.tasks import VESSELS, load_model
from funduswatch.retina.vessels import task as vessel_task
from funduswatch.training.artery_vein.evaluation import evaluate_artery_vein
from funduswatch.training.artery_vein.examples import read_artery_vein
from tests.support.labelled import drawn_arteries_and_veins
from tests.support.pictures import photograph


def classify(rgb, mask=None):
    field = find_field(rgb)
    if mask is None:
        vessels = vessel_task.predict(rgb, field, load_model(), {})
    else:
        vessels = vessel_task.from_mask(mask, field)
    return task.predict(rgb, field, load_model("artery_vein"), {VESSELS: vessels}), vessels


@pytest.mark.parametrize("side", [600, 1500])
def test_light_vessels_are_arteries_and_dark_ones_veins(side):
    rgb, truth = drawn_arteries_and_veins(0, side)
    found, vessels = classify(rgb, truth > 0)
    assert np.array_equal(found.classes > 0, vessels.mask)
    for kind in (ARTERY, VEIN):
        assert (found.classes[truth == kind] == kind).mean() > 0.95
    columns, rows = np.rint(vessel_task.graph_of(vessels).points_px).astype(int).T
    assert found.artery_probability[truth[rows, columns] == ARTERY].mean() > 0.8
    assert found.artery_probability[truth[rows, columns] == VEIN].mean() < 0.2


def test_crossings_are_marked_where_an_artery_meets_a_vein():
    rgb, truth = drawn_arteries_and_veins(0, 1000)
    marked = classify(rgb, truth > 0)[0].classes == CROSSING
    count, crossings = cv2.connectedComponents((truth == CROSSING).view(np.uint8))
    assert len(set(crossings[marked].tolist()) - {0}) >= 0.7 * (count - 1) > 5
    assert (truth[marked] == CROSSING).mean() > 0.8


def test_a_mirrored_darker_copy_gets_the_same_classes():
    rgb = photograph(800)
    found, vessels = classify(rgb)
    again, _ = classify(np.uint8(rgb[:, ::-1] * (0.6, 0.75, 0.8)), vessels.mask[:, ::-1])
    assert (again.classes[:, ::-1] == found.classes)[vessels.mask].mean() > 0.88
    assert 0.3 < (found.classes[vessels.mask] == ARTERY).mean() < 0.6


def test_a_grey_photograph_has_no_classes():
    found, _ = classify(np.repeat(photograph()[..., 1:2], 3, axis=2))
    assert found is None
    assert task.planes(found) == {}


@pytest.mark.parametrize("kind", ["empty", "pixel", "line", "ring", "full", "noise"])
def test_any_mask_is_covered_exactly(kind):
    rgb = photograph(203)
    mask = np.zeros(rgb.shape[:2], np.uint8)
    if kind == "pixel":
        mask[100, 100] = 1
    elif kind == "line":
        mask[100] = 1
    elif kind == "ring":
        cv2.circle(mask, (120, 110), 40, 1, 3)
    elif kind != "empty":
        mask[:] = np.random.default_rng(0).random(mask.shape) < (0.5 if kind == "noise" else 1)
    found, vessels = classify(rgb, mask)
    assert np.array_equal(found.classes > 0, vessels.mask)
    assert found.artery_probability.shape == (len(vessel_task.graph_of(vessels).points_px),)
    assert ((found.artery_probability >= 0) & (found.artery_probability <= 1)).all()


def test_a_given_mask_is_classes_or_their_colours():
    rgb, truth = drawn_arteries_and_veins(1, 400)
    field = find_field(rgb)
    points = vessel_task.graph_of(vessel_task.from_mask(truth, field)).points_px
    columns, rows = np.rint(points).astype(int).T
    for given in (truth, PALETTE[truth]):
        found = task.from_mask(given, field)
        assert np.array_equal(found.classes, truth * field.mask)
        assert np.array_equal(found.artery_probability == 1, found.classes[rows, columns] == ARTERY)
    for wrong in (truth * 80, truth > 0, truth / 3, PALETTE[truth][..., :2]):
        with pytest.raises(ValueError, match="1 artery, 2 vein"):
            task.from_mask(wrong, field)


def test_propagation_gives_the_exact_odds():
    rng = np.random.default_rng(0)
    parent = np.array([-1, 0, 0, 2, 2, -1, 5])
    couplings, evidence = rng.normal(0, 2, (2, 7)).astype(np.float32)
    states = np.array(list(itertools.product((0, 1), repeat=7)))
    agree = (states == states[:, parent]) & (parent >= 0)
    weights = np.exp(states @ evidence + agree @ couplings)
    beliefs = Tree(np.arange(7), parent, np.exp(couplings)).propagate(evidence[:, None])
    exact = np.log((weights @ states) / (weights @ (1 - states)))
    assert beliefs[:, 0] == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("projections", lambda array: array[:, 1:]),
        ("projections", lambda array: array * np.float32("nan")),
        ("links0.feature", lambda array: np.where(array < 0, array, np.int16(45))),
        ("halves.sizes", lambda array: array[1:]),
    ],
)
def test_a_damaged_model_is_refused(name, damage):
    model = load_model("artery_vein")
    data = write_model(model.manifest, {**model.arrays, name: damage(model.arrays[name])})
    with pytest.raises(ModelError, match="damaged"):
        load_model(read_model(data))


@pytest.mark.parametrize(("dataset", "least"), [("drive", 0.9), ("lesav", 0.89)])
def test_accuracy_on_cameras_that_the_fit_never_saw(real_data, dataset, least):
    examples = read_artery_vein(real_data / "anatomy.csv", "train", [dataset])[-7:]
    scores = evaluate_artery_vein(load_model("artery_vein"), examples)
    assert np.mean([score.figures["accuracy"] for score in scores]) > least
    assert not any(score.images_in_training for score in scores)
