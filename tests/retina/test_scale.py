import cv2
import numpy as np
import pytest

from funduswatch.retina.field import find_field
from funduswatch.retina.tasks import load_model
from funduswatch.retina.vessels.cascade.scale import main_vessel_width_px
from funduswatch.retina.vessels.methods import prepare
from funduswatch.retina.vessels.segmentation import segment_pixels
from tests.support.pictures import photograph


def field_of_vessels(width_px):
    """A field 1400 px across with five wavy vessels that have a central reflex, and their axes."""
    y, x = np.indices((1440, 1440), np.float32) - 720
    across = (y + 40 * np.sin(x / 150) + 120) % 240 - 120
    profile = np.sqrt(np.clip(1 - (2 * across / width_px) ** 2, 0, 1))
    profile -= 0.3 * np.exp(-((7 * across / width_px) ** 2))
    light = (190, 95, 45) * (
        1 - cv2.GaussianBlur(profile, (0, 0), 1.5)[..., None] * (0.1, 0.3, 0.2)
    )
    light += np.random.default_rng(0).normal(0, 1.5, light.shape)
    radius = np.hypot(x, y)
    return (light * (radius < 700)[..., None]).astype(np.uint8), (abs(across) < 1) & (radius < 650)


def working_diameter(rgb, model=None):
    return prepare(load_model(model)).working_diameter_px(rgb, find_field(rgb))


@pytest.mark.parametrize("width_px", [6, 8, 10])
def test_the_width_is_about_that_of_the_wider_lines(width_px):
    probability = np.zeros((200, 200), np.uint8)
    probability[40 : 40 + width_px] = probability[100:102] = probability[150:152] = 255
    assert main_vessel_width_px(probability) == pytest.approx(width_px, rel=0.2)


def test_a_few_specks_give_no_width():
    probability = np.zeros((200, 200), np.uint8)
    probability[50:60, 50:60] = 255
    assert main_vessel_width_px(probability) is None


def test_wider_vessels_get_a_smaller_working_diameter():
    thin, wide, widest = (working_diameter(field_of_vessels(px)[0]) for px in (8, 24, 36))
    assert thin == 1216
    assert 512 <= widest < 0.85 * wide < 0.85 * 1000


@pytest.mark.parametrize("width_px", [24, 36])
def test_the_wide_vessels_of_a_narrow_field_are_found(width_px):
    rgb, axes = field_of_vessels(width_px)
    mask = segment_pixels(rgb, find_field(rgb), load_model()).mask
    assert mask[axes].mean() > 0.98
    assert mask.sum() / axes.sum() < 0.75 * width_px


def test_a_field_without_vessels_keeps_the_largest_diameter():
    rgb = np.zeros((1440, 1440, 3), np.uint8)
    cv2.circle(rgb, (720, 720), 700, (190, 95, 45), cv2.FILLED)
    assert working_diameter(rgb) == 1216


def test_a_small_field_is_never_shrunk():
    assert working_diameter(photograph(700)) == find_field(photograph(700)).diameter_px


@pytest.mark.parametrize("model", ["cascade@1", "cascade@2"])
def test_earlier_models_take_their_scale_from_the_field_alone(model):
    assert working_diameter(field_of_vessels(36)[0], model) == 1216
