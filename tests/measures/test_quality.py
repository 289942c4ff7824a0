import cv2
import numpy as np
import pytest

import funduswatch
from funduswatch.imaging.decode import decode_image
from funduswatch.measures.flags import Flag
from tests.support.pictures import dicom, photograph, saved

RGB = photograph(560)
FIELD = RGB[..., :1] > 20
COLUMNS = np.arange(RGB.shape[1])[:, None]


def flags(pixels):
    return funduswatch.analyse(np.clip(pixels, 0, 255).astype(np.uint8)).quality.flags


def without_vessels():
    fine_grain = np.random.default_rng(0).normal(0, 2, RGB.shape)
    return np.where(FIELD, cv2.medianBlur(RGB, 31) + fine_grain, 0)


GOOD = {
    "as taken": RGB,
    "at half the exposure": RGB // 2,
    "cropped evenly at top and bottom": RGB[90:-90],
    "cropped evenly, then turned": np.rot90(RGB[85:-85]),
}
SPOILT = {
    "dark": (RGB * 0.08, Flag.TOO_DARK),
    "over-exposed": (RGB * 4.0, Flag.OVER_EXPOSED),
    "out of focus": (cv2.GaussianBlur(RGB, (0, 0), 3), Flag.BLURRED_OR_HAZY),
    "shaken": (cv2.blur(RGB, (15, 1)), Flag.BLURRED_OR_HAZY),
    "compressed to blocks": (decode_image(saved(RGB, "JPEG", quality=8)).rgb, Flag.BLURRED_OR_HAZY),
    "hazy": (np.where(FIELD, RGB * 0.25 + 130, 0), Flag.BLURRED_OR_HAZY),
    "cut on one side": (RGB[:, :400], Flag.FIELD_CUT_OFF),
    "cut at the bottom only": (RGB[:400], Flag.FIELD_CUT_OFF),
    "without vessels": (without_vessels(), Flag.FEW_VESSELS),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_photograph_has_no_flag(name):
    assert flags(GOOD[name]) == ()


@pytest.mark.parametrize("name", SPOILT)
def test_a_spoilt_photograph_gets_a_result_and_the_flag_for_its_fault(name):
    pixels, flag = SPOILT[name]
    assert flag in flags(pixels)


@pytest.mark.parametrize("edge", [260, 300, 340, 380])
def test_a_shadow_is_flagged_whether_or_not_it_is_taken_for_the_fields_edge(edge):
    shaded = RGB * np.interp(COLUMNS, (edge - 35, edge + 35), (1, 0.03))
    assert {Flag.TOO_DARK, Flag.FIELD_CUT_OFF} & set(flags(shaded))


def test_grey_is_flagged_unless_the_header_says_red_free():
    grey = RGB[..., 1].copy()
    assert flags(grey) == flags(np.dstack([grey] * 3)) == (Flag.GREY_UNKNOWN_KIND,)
    red_free = dicom(grey, ImageType=["ORIGINAL", "PRIMARY", "", "REDFREE"])
    assert funduswatch.analyse(red_free).quality.flags == ()


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("6834_left.jpeg", Flag.TOO_DARK),
        ("116_right.jpeg", Flag.BLURRED_OR_HAZY),
        ("2A.jpg", Flag.BLURRED_OR_HAZY),
        ("example2.jpg", Flag.BLURRED_OR_HAZY),
    ],
)
def test_really_dark_and_hazy_photographs_are_flagged(real_data, name, flag):
    assert flag in funduswatch.analyse(real_data / "unlabelled" / name).quality.flags


def patch(x, y, radius):
    """(H, W, 1): 1 within `radius` of a point, fading to 0 beyond it."""
    rows, columns = np.indices(RGB.shape[:2])
    return np.clip((radius - np.hypot(columns - x, rows - y)) / 20 + 1, 0, 1)[..., None]


DISC, MACULA = patch(109, 262, 50), patch(298, 286, 125)
SMEARED = cv2.blur(RGB, (31, 31))
LOCAL = {
    "dark macula": (RGB * (1 - 0.85 * patch(298, 286, 75)), Flag.MACULA_TOO_DARK),
    "dark disc": (RGB * (1 - 0.85 * patch(109, 262, 60)), Flag.DISC_TOO_DARK),
    "smeared macula": (RGB + 0.9 * MACULA * (SMEARED - 1.0 * RGB), Flag.MACULA_HAZY),
    "smeared disc": (RGB + 0.9 * DISC * (SMEARED - 1.0 * RGB), Flag.DISC_HAZY),
    "cut disc": (RGB[:, 92:], Flag.DISC_CUT_OFF),
    "cut macula": (RGB[:325], Flag.MACULA_CUT_OFF),
    "crescent": (RGB * 0.6 + 200 * FIELD * (1 - patch(260, 320, 290)), Flag.GLARE),
}


@pytest.mark.parametrize("name", LOCAL)
def test_a_fault_in_one_place_is_named(name):
    pixels, flag = LOCAL[name]
    assert flag in flags(pixels)


def test_a_photograph_centred_on_the_disc_is_not_at_fault_for_its_macula(real_data):
    for name in ("01L", "02R", "05R"):
        found = funduswatch.analyse(real_data / f"chase/images/Image_{name}.jpg")
        assert found.quality.flags == () and "macula_brightness_level" not in found.quality.scores


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("unlabelled/21784_right.png", Flag.TOO_DARK),
        ("unlabelled/10_right.jpeg", Flag.MACULA_TOO_DARK),
        ("unlabelled/605_left.jpeg", Flag.OVER_EXPOSED),
        ("unlabelled/2310_left.png", Flag.OVER_EXPOSED),
        ("unlabelled/13171_left.png", Flag.OVER_EXPOSED),
        ("repeats/eye01_shot2.jpg", Flag.GLARE),
    ],
)
def test_a_real_fault_gets_the_flag_whose_remedy_would_help(real_data, name, flag):
    raised = funduswatch.analyse(real_data / name).quality.flags
    assert flag in raised and not {Flag.BLURRED_OR_HAZY, Flag.EYE_MISMATCH} & set(raised)


def measured(source):
    values = vars(funduswatch.analyse(source).measurements)
    return {key for key, value in values.items() if value is not None} - {"measurements_version"}


def test_a_picture_without_vessels_has_null_measurements():
    assert measured(np.clip(without_vessels(), 0, 255).astype(np.uint8)) == {"field_diameter_px"}


def test_an_almost_black_photograph_has_null_measurements_and_a_dim_one_has_values(real_data):
    assert measured(real_data / "unlabelled/6834_left.jpeg") == {"field_diameter_px"}
    assert "calibre_median_px" in measured(real_data / "unlabelled/sample_dark.png")
