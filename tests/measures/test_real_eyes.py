"""With the shipped models, the equivalents describe the eye and not the picture."""

import cv2
import numpy as np
import pytest

import funduswatch
from funduswatch.imaging.decode import decode_image


def test_the_equivalents_hold_at_a_quarter_of_the_size_and_through_blur(real_data):
    rgb = decode_image((real_data / "hrf/images/01_h.jpg").read_bytes()).rgb
    quarter = cv2.resize(rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    whole, small, blurred = (
        np.array([found.crae_px, found.crve_px])
        for pixels in (rgb, quarter, cv2.GaussianBlur(rgb, (0, 0), 5))
        for found in [funduswatch.analyse(pixels).measurements]
    )
    assert 4 * small == pytest.approx(whole, rel=0.05)
    assert blurred == pytest.approx(whole, rel=0.05)


def test_five_shots_of_one_eye_give_nearly_the_same_temporal_equivalents(real_data):
    shots = [funduswatch.analyse(path).measurements for path in real_data.glob("repeats/eye10_*")]
    values = np.array([[s.crae_temporal_px, s.crve_temporal_px, s.avr_temporal] for s in shots])
    assert len(values) == 5
    assert (values.std(axis=0, ddof=1) / values.mean(axis=0) < (0.04, 0.035, 0.05)).all()
