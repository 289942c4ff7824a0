import csv

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.masks import decode_mask
from funduswatch.retina.field import find_field


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def disc(shape=(600, 800), centre=(400, 300), radius=280):
    y, x = np.indices(shape)
    return np.hypot(x - centre[0], y - centre[1]) <= radius


@pytest.fixture(scope="module")
def paint(retina):
    def paint(inside, surround=0):
        texture = cv2.resize(retina[300:1100, 300:1100], inside.shape[::-1])
        return np.where(inside[..., None], texture, surround).astype(np.uint8)

    return paint


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(200, 420), st.integers(-40, 40), st.integers(-30, 30), st.floats(0.08, 1))
def test_a_round_field_is_found_wherever_it_lies_and_however_dark(paint, radius, dx, dy, exposure):
    inside = disc(centre=(400 + dx, 300 + dy), radius=radius)
    field = find_field((paint(inside) * exposure).astype(np.uint8))
    assert iou(field.mask, inside) > 0.985
    assert field.diameter_px == pytest.approx(2 * radius, rel=0.01)
    assert field.centre_px == pytest.approx((400 + dx, 300 + dy), abs=3)


@pytest.mark.parametrize("degrees", [0, 30, 90])
def test_straight_cuts_are_kept_and_the_diameter_is_the_whole_circles(paint, degrees):
    y, x = np.indices((600, 800))
    height = (y - 300) * np.cos(np.radians(degrees)) + (x - 400) * np.sin(np.radians(degrees))
    inside = disc() & (np.abs(height) < 230)
    field = find_field(paint(inside))
    assert iou(field.mask, inside) > 0.99
    assert field.diameter_px == pytest.approx(560, abs=4)


def test_a_notch_text_and_a_white_bar_are_outside_the_field(paint):
    picture = paint(disc() | disc(centre=(600, 100), radius=22))
    cv2.putText(picture, "2027-01-02 09:41", (5, 585), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 2)
    picture[100:500, 740:752] = 255
    mask = find_field(picture).mask
    assert iou(mask, disc()) > 0.99
    assert not mask[88, 612]


@pytest.mark.parametrize("kind", ["white", "noisy white", "speckled", "grey", "blue", "dim"])
def test_the_surround_does_not_matter(paint, kind):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 3, (600, 800, 3))
    surround = {
        "white": 255,
        "noisy white": (250 + noise).clip(0, 255),
        "speckled": np.where(rng.random((600, 800, 1)) < 0.4, 255, 18),
        "grey": 125 + noise,
        "blue": np.array([20, 40, 160]),
        "dim": 30 + noise,
    }[kind]
    assert iou(find_field(paint(disc(), surround)).mask, disc()) > 0.985


def test_black_bands_do_not_hide_a_faint_border_on_a_scanned_slide(paint):
    inside = disc((605, 700), (345, 300), 325)
    inside[:15] = inside[565:] = False
    grey = paint(inside, np.linspace(45, 65, 700)[:, None])[..., [1, 1, 1]]
    grey[:10] = grey[578:] = 0
    assert iou(find_field(np.ascontiguousarray(grey)).mask, inside) > 0.95


def test_a_stretched_picture_gives_an_ellipse(paint):
    inside = cv2.resize(disc().view(np.uint8), (500, 600)) > 0
    assert iou(find_field(paint(inside)).mask, inside) > 0.985


def test_a_shadow_at_the_border_stays_in_the_field(paint):
    picture = paint(disc()) * np.clip((np.arange(800) - 150) / 250, 0.03, 1)[:, None]
    assert iou(find_field(picture.astype(np.uint8)).mask, disc()) > 0.98


@pytest.mark.parametrize("edge", [440, 480, 540])
def test_a_deep_shadow_does_not_bend_a_cropped_field_into_an_ellipse(paint, edge):
    inside = disc((534, 800), (400, 267), 372)
    picture = paint(inside) * np.clip((edge - np.arange(800)) / 80, 0.02, 1)[:, None]
    assert find_field(picture.astype(np.uint8)).diameter_px == pytest.approx(744, rel=0.02)


@pytest.mark.parametrize("grey", [False, True])
def test_a_retina_that_fills_the_frame_is_all_field(paint, grey):
    picture = paint(np.ones((600, 800), bool))
    field = find_field(np.ascontiguousarray(picture[..., [1, 1, 1]]) if grey else picture)
    assert field.mask.all()
    assert not field.is_round


@pytest.mark.parametrize("shape", [(300, 400), (4, 4), (5, 3000)])
def test_a_black_picture_has_no_field(shape):
    assert find_field(np.zeros((*shape, 3), np.uint8)) is None


@pytest.mark.parametrize("dataset", ["drive", "hrf"])
def test_the_field_matches_the_published_masks(real_data, dataset):
    with (real_data / "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == dataset][::5]
    scores = [
        iou(
            find_field(decode_image((real_data / row["image"]).read_bytes()).rgb).mask,
            decode_mask((real_data / row["fov"]).read_bytes()),
        )
        for row in rows
    ]
    assert np.mean(scores) >= 0.98
