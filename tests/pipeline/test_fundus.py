import cv2
import numpy as np
import pydicom
import pytest
import skimage.data

from funduswatch import ImageRefusedError, Reason
from funduswatch.imaging.decode import decode_image, picture_from_array
from funduswatch.pipeline.fundus import find_fundus
from tests.support.pictures import photograph

RGB = photograph()
FIELD = RGB[..., :1] > 20


def noise(sigma, shape=RGB.shape):
    return np.random.default_rng(0).normal(0, sigma, shape)


def find(pixels):
    return find_fundus(picture_from_array(np.clip(pixels, 0, 255).astype(np.uint8)).rgb)


def reason_for(pixels):
    with pytest.raises(ImageRefusedError) as caught:
        find(pixels)
    return caught.value.reason


def through_aperture(pixels):
    square = cv2.resize(pixels, (500, 500))
    return square * cv2.circle(np.zeros_like(square), (250, 250), 240, (1, 1, 1), cv2.FILLED)


def oct_scan():
    y, x = np.mgrid[:496, :768]
    depth = y - 180 - 25 * np.exp(-(((x - 384) / 50) ** 2)) - 1e-4 * (x - 384) ** 2
    layers = np.interp(
        depth, [-3, 0, 10, 30, 45, 70, 80, 90, 150], [9, 200, 90, 130, 50, 60, 230, 110, 9]
    )
    return layers * np.random.default_rng(0).gamma(8, 1 / 8, y.shape)


def screenshot():
    screen = np.full((720, 1280, 3), 236, np.uint8)
    screen[:40] = (30, 60, 120)
    screen[90:338, 60:320] = RGB[::2, ::2]
    for line in range(14):
        cv2.putText(screen, "Visit of 2 January, both eyes", (420, 100 + 40 * line), 0, 0.8, 0)
    return screen


POOR = {
    "almost black": RGB * 0.06 + noise(1),
    "over-exposed": RGB * 3.0,
    "out of focus": cv2.GaussianBlur(RGB, (0, 0), 12),
    "hazy": np.where(FIELD, RGB * 0.2 + 150, 0),
    "in fog, and out of focus": np.where(FIELD, cv2.blur(RGB, (15, 15)) * 0.06 + 170, 0),
    "noisy": RGB + noise(25),
    "half in shadow": RGB * (np.arange(520) < 280)[:, None],
    "mostly in shadow": RGB * np.interp(np.arange(520), (180, 240), (1, 0.03))[:, None] + noise(1),
    "red-free": RGB[..., 1],
    "green only": RGB * (0, 1, 0),
    "on white": np.where(FIELD, RGB, 255),
    "filling the frame": RGB[100:-100, 110:-110],
    "filling the frame, blurred": cv2.GaussianBlur(RGB[100:-100, 110:-110], (0, 0), 3),
    "filling the frame, red-free": RGB[100:-100, 110:-110, 1],
}
OTHERS = {
    **{
        name: getattr(skimage.data, name)
        for name in (
            "astronaut",
            "camera",
            "chelsea",
            "coffee",
            "rocket",
            "brick",
            "grass",
            "moon",
            "cell",
            "clock",
            "coins",
            "immunohistochemistry",
            "hubble_deep_field",
        )
    },
    "an OCT scan": oct_scan,
    "a screenshot": screenshot,
    "noise": lambda: 128 + noise(70),
    "a portrait through an aperture": lambda: through_aperture(skimage.data.astronaut()),
    "a flat orange disc": lambda: through_aperture(np.full_like(RGB, (200, 90, 40))),
    "an orange slope": lambda: np.linspace(0.5, 1, 520)[:, None] * np.full_like(RGB, (220, 99, 40)),
    "skin": lambda: np.full_like(RGB, (224, 172, 140)) + noise(6, (*RGB.shape[:2], 1)),
    "a vessel mask": lambda: (
        255 * (cv2.morphologyEx(RGB[..., 1], cv2.MORPH_BLACKHAT, np.ones((9, 9))) > 8)
    ),
}


@pytest.mark.parametrize("name", POOR)
def test_a_poor_fundus_is_never_turned_away(name):
    assert find(POOR[name]).diameter_px > 350


@pytest.mark.parametrize("name", OTHERS)
def test_other_pictures_are_no_fundus(name):
    assert reason_for(OTHERS[name]()) is Reason.NOT_FUNDUS


@pytest.mark.parametrize("level", [0, 128, 255])
def test_one_colour_is_blank(level):
    assert reason_for(np.full_like(RGB, level)) is Reason.BLANK


def test_a_thumbnail_is_too_small():
    assert reason_for(RGB[::4, ::4]) is Reason.TOO_SMALL


def test_every_difficult_real_photograph_passes(real_data):
    paths = [*real_data.glob("unlabelled/*"), *real_data.glob("stare/images/*")]
    assert all(find_fundus(decode_image(path.read_bytes()).rgb) for path in paths)
    assert len(paths) == 38


@pytest.mark.filterwarnings("ignore:The value length")
def test_the_outer_eye_is_no_fundus_even_without_its_header(real_data):
    eye = pydicom.pixels.pixel_array(real_data / "formats/zeiss_iolmaster700_sclera_OP.dcm")
    for pixels in (eye, eye[..., None] * (1.4, 0.8, 0.5), through_aperture(eye)):
        assert reason_for(pixels) is Reason.NOT_FUNDUS


def test_of_the_public_format_files_only_the_fundus_passes(real_data):
    outcomes = {}
    for path in (real_data / "formats").iterdir():
        try:
            find_fundus(decode_image(path.read_bytes()).rgb)
        except ImageRefusedError as error:
            outcomes[path.name] = error.reason.status
        else:
            outcomes[path.name] = "done"
    assert [name for name in outcomes if outcomes[name] == "done"] == ["zeiss_visucam500_color.dcm"]
    assert {outcomes[name] for name in ("DICOMDIR", "test-SR.dcm", "CT_small.dcm")} == {"skipped"}
