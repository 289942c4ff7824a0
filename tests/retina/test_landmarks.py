"""The shipped landmarks model, on a photograph that it was not fitted on."""

import cv2
import numpy as np
import pytest

import funduswatch
from funduswatch.core.errors import ModelError
from funduswatch.forest.model import read_model, write_model
from funduswatch.imaging.decode import decode_image, picture_from_array
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.steps import Pipeline
from funduswatch.retina.landmarks import task
from funduswatch.retina.landmarks.values import Disc, Landmarks
from funduswatch.retina.tasks import load_model, load_models
from tests.support.pictures import dice, photograph

RGB = photograph(700)
# Model-labelled. It is a left eye.
DISC, DISC_PX, FOVEA = np.array([131, 326]), 104, np.array([368, 355])


def anatomy(pixels, model=None):
    return funduswatch.analyse(np.ascontiguousarray(pixels), model).anatomy


def discs_from(found, point):
    return np.hypot(found.x_px - point[0], found.y_px - point[1]) / DISC_PX


def round_field(centre, radius):
    stop = cv2.circle(np.zeros(RGB.shape[:2], np.uint8), centre, radius, 1, cv2.FILLED)
    return RGB * stop[..., None]


@pytest.mark.parametrize("model", ["cascade", "cascade@1", "icf"])
@pytest.mark.parametrize("pixels", [RGB, RGB[..., 1]], ids=["colour", "red-free"])
def test_the_landmarks_are_found_with_any_vessel_model(pixels, model):
    found = anatomy(pixels, model)
    assert discs_from(found.disc, DISC) < 0.12 and discs_from(found.fovea, FOVEA) < 0.15
    assert found.disc.diameter_px == pytest.approx(DISC_PX, rel=0.15)
    assert found.centred_on == "macula" and found.eye != "R"


@pytest.mark.parametrize("seed", range(6))
def test_the_landmarks_follow_the_picture_when_it_is_resized_and_mirrored(seed):
    zoom, sign = np.random.default_rng(seed).uniform(0.5, 2), (1, -1)[seed % 2]
    pixels = cv2.resize(RGB, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    found, usual = anatomy(pixels[:, ::sign]), anatomy(RGB)
    back = cv2.resize(found.disc_mask[:, ::sign].astype(np.uint8), RGB.shape[1::-1]) > 0
    assert dice(back, usual.disc_mask) > 0.9
    assert found.eye == {1: "L", -1: "R"}[sign]


def test_a_picture_that_is_upside_down_does_not_get_the_other_side():
    found = anatomy(RGB[::-1, ::-1])
    assert found.disc.x_px > found.fovea.x_px and found.eye != "R"


@pytest.mark.parametrize("degrees", [-18, -9, 9, 18])
def test_a_tilted_head_does_not_get_the_other_side(degrees):
    height, width = RGB.shape[:2]
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    found = anatomy(cv2.warpAffine(RGB, turn, (width, height)))
    assert found.disc.x_px < found.fovea.x_px and found.eye != "R"


@pytest.mark.parametrize("pixels", [RGB[:, 210:], round_field((440, 355), 225)])
def test_a_disc_that_is_out_of_view_is_null(pixels):
    found = anatomy(pixels)
    assert (found.disc, found.disc_mask, found.eye) == (None, None, None)


def test_a_fovea_that_is_out_of_view_is_null():
    found = anatomy(round_field((165, 330), 138))
    assert discs_from(found.disc, DISC) < 0.15
    assert (found.fovea, found.centred_on) == (None, "disc")


@pytest.mark.parametrize("seed", range(5))
def test_the_mask_has_the_area_and_centre_of_the_outline(seed):
    rng, field = np.random.default_rng(seed), anatomy(RGB).field
    centre, radius, angles = rng.uniform(250, 450, 2), rng.uniform(20, 90), np.arange(64) / 32
    circle = np.column_stack([np.cos(np.pi * angles), np.sin(np.pi * angles)])
    mask = Landmarks(field, Disc.within(centre + radius * circle)).disc_mask
    assert mask.sum() == pytest.approx(np.pi * radius**2, rel=0.02)
    np.testing.assert_allclose(np.argwhere(mask).mean(axis=0)[::-1], centre, atol=0.3)


def test_given_masks_stand_in_for_either_model():
    picture, usual = picture_from_array(RGB), funduswatch.analyse(RGB)
    on_vessels = Pipeline(picture, load_models(), Options(), {"vessels": usual.mask}).landmarks
    assert discs_from(on_vessels.disc, DISC) < 0.12
    moved = np.roll(usual.anatomy.disc_mask, 50, axis=1)
    given = Pipeline(picture, load_models(), Options(), {"landmarks": moved}).landmarks
    assert dice(given.disc_mask, moved) > 0.98 and given.fovea is None


def test_the_shipped_model_is_small_and_fitted_on_open_data():
    model = load_model("landmarks@1")
    assert model.label == "landmarks@1" and len(model.data) < 1e6
    sets = {data.name: data.licence for data in model.manifest.training_data}
    assert sets == {"idrid": "CC BY 4.0", "hrf": "CC BY 4.0"}


def test_segment_does_no_work_for_the_landmarks(monkeypatch):
    for name in ("prepare", "predict"):
        monkeypatch.delattr(task, name)
    assert funduswatch.segment(RGB).mask.any()
    with pytest.raises(AttributeError):
        funduswatch.analyse(RGB)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("disc.feature", lambda array: np.where(array > 0, np.int16(5000), array)),
        ("outline.sizes", lambda array: array[1:]),
        ("fovea.value", lambda array: array * np.float32("nan")),
        ("upright", lambda array: array[:-1]),
    ],
)
def test_a_model_that_a_kernel_could_not_follow_is_refused(name, change):
    model = load_model("landmarks")
    arrays = {**model.arrays, name: change(model.arrays[name])}
    with pytest.raises(ModelError, match="damaged"):
        load_model(read_model(write_model(model.manifest, arrays)))


@pytest.mark.parametrize("name", ["16_left.jpeg", "2310_left.png", "116_right.jpeg"])
def test_photographs_from_cameras_that_turn_the_picture_get_no_wrong_side(real_data, name):
    found = funduswatch.analyse(real_data / "unlabelled" / name)
    assert (found.anatomy.disc.x_px > found.anatomy.fovea.x_px) == (found.eye == "L")
    assert found.anatomy.eye in (found.eye, None)


def test_a_camera_centred_on_the_disc_gets_its_sides(real_data):
    for name in ("02L", "02R", "03L", "03R"):
        rgb = decode_image((real_data / f"chase/images/Image_{name}.jpg").read_bytes()).rgb
        found = anatomy(rgb)
        assert (found.eye, found.centred_on) == (name[-1], "disc")
