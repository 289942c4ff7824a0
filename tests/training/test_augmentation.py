import cv2
import numpy as np
import pytest

from funduswatch.retina.field import find_field
from funduswatch.retina.vessels.cascade.method import CascadeParameters
from funduswatch.training.cascade.real_lesions import cut_lesions, paste_lesions
from funduswatch.training.cascade.samples import UNKNOWN, make_sample, make_source, narrow_field
from funduswatch.training.labelled import Labelled, trimmed
from tests.support.labelled import drawn_fundus

PLAIN = CascadeParameters(augmented_share=0, jpeg_share=0, zoomed_share=1)


@pytest.fixture(scope="module")
def source():
    rgb, vessels = drawn_fundus(1, 1300)
    field = find_field(rgb)
    return make_source(Labelled(rgb, field, vessels, field.mask), PLAIN, trim=False)


@pytest.mark.parametrize("seed", range(6))
def test_a_narrow_samples_labels_lie_on_its_vessels(source, seed):
    sample = make_sample(source, PLAIN, [], np.random.default_rng(seed))
    green = sample.view.rgb[..., 1]
    assert sample.view.diameter_px <= 0.81 * source.view.diameter_px
    assert np.median(green[sample.labels == 1]) < 0.9 * np.median(green[sample.labels == 0])
    assert (sample.labels[~sample.view.inside] == UNKNOWN).mean() > 0.99


def test_the_middle_of_a_narrow_field_is_seldom_a_vessel(source):
    rng = np.random.default_rng(0)
    cuts = [narrow_field(source, 400, rng).vessels for _ in range(60)]
    assert np.mean([cut[len(cut) // 2, cut.shape[1] // 2] > 127 for cut in cuts]) < 0.2


def test_trimming_narrows_a_wide_vessel_and_keeps_a_thin_one():
    vessels = np.zeros((40, 60), bool)
    vessels[10:17] = vessels[30] = True
    assert np.flatnonzero(trimmed(vessels)[:, 30]).tolist() == [11, 12, 13, 14, 15, 30]


def test_a_patch_holds_the_exudates_and_not_the_vessel_between_them():
    rgb = np.zeros((900, 900, 3), np.uint8)
    cv2.circle(rgb, (450, 450), 432, (190, 95, 45), cv2.FILLED)
    cv2.line(rgb, (100, 450), (800, 450), (170, 62, 36), 6)

    def patches():
        noise = np.random.default_rng(0).normal(0, 1, rgb.shape)
        picture = (cv2.GaussianBlur(rgb, (0, 0), 1) + noise).clip(0, 255).astype(np.uint8)
        return cut_lesions(picture, find_field(picture))

    assert patches() == []
    for x in range(390, 520, 22):
        for y in (410, 436, 464, 490):
            cv2.circle(rgb, (x, y), 5, (230, 150, 50), cv2.FILLED)
    light = np.ones((864, 864, 3), np.float32)
    paste_lesions(light, patches(), np.random.default_rng(0))
    assert light[..., 1].max() > 1.3
    assert light[..., 1].min() > 0.88
