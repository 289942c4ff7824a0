import cv2
import numpy as np
import pytest

from funduswatch import ImageRefusedError, Reason
from funduswatch.imaging.decode import decode_image
from funduswatch.pipeline.fundus import find_fundus
from tests.support.pictures import dicom, photograph, saved

LEFT = photograph()
RIGHT = np.ascontiguousarray(LEFT[::-1, ::-1] * (0.8, 0.9, 0.9)).astype(np.uint8)
PAIR = np.hstack([LEFT, RIGHT])
HEIGHT, WIDTH = LEFT.shape[:2]
FIELD = LEFT[..., :1] > 20


def page(paper, *photographs, is_round=False):
    sheet = np.full((3 * HEIGHT, 2 * WIDTH + 120, 3), paper, np.uint8)
    for place, one in enumerate(photographs):
        top, left = 120 + place // 2 * (HEIGHT + 30), 40 + place % 2 * (WIDTH + 40)
        frame = sheet[top : top + HEIGHT, left : left + WIDTH]
        np.copyto(frame, one, where=one[..., :1] > 20 if is_round else True)
    cv2.putText(sheet, "Visit of 2 January, both eyes", (40, 70), 0, 1.2, (0, 0, 0), 2)
    return sheet


def montage(*shifts, ground=0):
    reach = np.max(shifts, axis=0)
    canvas = np.full((HEIGHT + reach[1], WIDTH + reach[0], 3), ground, np.uint8)
    for x, y in shifts:
        np.copyto(canvas[y : y + HEIGHT, x : x + WIDTH], LEFT, where=FIELD)
    return canvas


def beside(share):
    small = cv2.resize(RIGHT, None, fx=share, fy=share, interpolation=cv2.INTER_AREA)
    return np.hstack([LEFT, np.pad(small, ((0, HEIGHT - len(small)), (0, 0), (0, 0)))])


def crossed():
    rgb = LEFT.copy()
    rgb[:, WIDTH // 2 - 1 : WIDTH // 2 + 1] = 255
    return rgb


SEVERAL = {
    "side by side": lambda: PAIR,
    "one above the other": lambda: np.vstack([LEFT, RIGHT]),
    "four": lambda: np.vstack([PAIR, PAIR[:, ::-1]]),
    "grey": lambda: PAIR[..., 1],
    "one dim": lambda: np.hstack([LEFT, RIGHT // 3]),
    "one smaller": lambda: beside(0.6),
    "touching": lambda: np.hstack([LEFT[:, 25:-25], RIGHT[:, 25:-25]]),
    "printout": lambda: page(255, LEFT, RIGHT),
    "printout of four": lambda: page(255, LEFT, RIGHT, RIGHT, LEFT),
    "printout without frames": lambda: page(255, LEFT, RIGHT, is_round=True),
    "scanned printout": lambda: page((225, 220, 205), LEFT, RIGHT),
    "window": lambda: page((40, 70, 130), LEFT, RIGHT),
    "stereo pair": lambda: np.hstack([LEFT[:, 60:-160], LEFT[:, 66:-154]]),
    "stereo pair without borders": lambda: np.hstack([LEFT[100:-100, 90:-150]] * 2),
    "two crops": lambda: np.hstack([LEFT[100:-100, 100:-100], RIGHT[100:-100, 100:-100]]),
    "montage of two": lambda: montage((0, 0), (220, 20)),
    "montage of three on white": lambda: montage((0, 0), (280, 0), (140, 240), ground=255),
    "montage of five": lambda: montage((250, 0), (0, 250), (500, 250), (250, 500), (250, 250)),
}
ONE = {
    "a thumbnail beside it": lambda: beside(0.3),
    "a grey panel beside it": lambda: np.hstack([LEFT, np.full_like(LEFT[:, :300], 120)]),
    "a line across it": crossed,
    "stretched": lambda: cv2.resize(LEFT, None, fx=1.4, fy=1),
    "filling the frame": lambda: LEFT[100:-100, 100:-100],
    "filling the frame, with a line": lambda: crossed()[100:-100, 100:-100],
    "cut off": lambda: LEFT[:, :330],
}


@pytest.mark.parametrize("name", SEVERAL)
def test_several_photographs_in_one_picture_are_refused_with_the_remedy(name):
    pixels = np.ascontiguousarray(SEVERAL[name]())
    for data in (saved(pixels, "JPEG", quality=90), dicom(pixels)):
        with pytest.raises(ImageRefusedError, match="Export each photograph alone") as caught:
            find_fundus(decode_image(data).rgb)
        assert caught.value.reason is Reason.SEVERAL_PHOTOGRAPHS


@pytest.mark.parametrize("name", ONE)
def test_one_photograph_is_not_taken_for_several(name):
    field = find_fundus(np.ascontiguousarray(ONE[name]()))
    assert field.diameter_px == pytest.approx(480, rel=0.2)
