import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.unfinished import has_unwritten_part
from tests.support.pictures import photograph, saved

ROUND = photograph() * (photograph()[..., :1] > 20)
CROPPED = ROUND[70:-70]


def with_time_stamp():
    stamped = np.pad(ROUND, ((0, 30), (0, 0), (0, 0)))
    cv2.putText(stamped, "13/02/2015 15:49", (4, 515), 0, 0.5, (255, 255, 255))
    return stamped


def tilted(degrees):
    padded = np.pad(CROPPED, ((60, 60), (0, 0), (0, 0)))
    turn = cv2.getRotationMatrix2D((260, 238), degrees, 1)
    return cv2.warpAffine(padded, turn, padded.shape[1::-1])


WHOLE = {
    "round on pure black": ROUND,
    "low in its frame": np.pad(ROUND, ((90, 0), (0, 0), (0, 0))),
    "high in its frame": np.pad(ROUND, ((0, 90), (0, 0), (0, 0))),
    "cropped by the frame": CROPPED,
    "cropped, then padded": np.pad(CROPPED, ((60, 60), (0, 0), (0, 0))),
    "cropped, over a black strip": np.pad(CROPPED, ((0, 50), (0, 0), (0, 0))),
    "filling the frame": ROUND[110:-110, 110:-110],
    "on a noisy surround": np.maximum(ROUND, 6),
    "after JPEG": decode_image(saved(ROUND, "JPEG", quality=80)).rgb,
    "with a time stamp": with_time_stamp(),
    **{f"tilted by {degrees}": tilted(degrees) for degrees in (-3, -0.5, 1, 10)},
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_finished_photograph_that_ends_in_black_is_whole(name):
    assert not has_unwritten_part(WHOLE[name])
    assert not has_unwritten_part(WHOLE[name][::-1])


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(list(WHOLE)[:10]), st.floats(0.1, 0.97))
def test_a_copy_that_stopped_within_the_field_is_found(name, share):
    picture = WHOLE[name].copy()
    lit = np.flatnonzero(picture[..., 0].ravel() > 30)
    picture.reshape(-1, 3)[lit[int(share * len(lit))] :] = 0
    assert has_unwritten_part(picture)


@pytest.mark.parametrize("name", list(WHOLE)[:10])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_a_copy_that_stopped_between_rows_is_found(name, share):
    picture = WHOLE[name].copy()
    rows = np.nonzero(picture[..., 0] > 30)[0]
    picture[rows[int(share * len(rows))] :] = 0
    assert has_unwritten_part(picture)


def test_no_real_photograph_looks_unfinished(real_data):
    paths = [*(real_data / "unlabelled").iterdir(), *real_data.glob("*/images/*1*")]
    for path in paths:
        rgb = decode_image(path.read_bytes()).rgb
        assert not has_unwritten_part(rgb), path.name
        assert not has_unwritten_part(rgb[::-1]), path.name
