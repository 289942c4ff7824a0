from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.plain_gabor import direct_responses
from funduswatch.core.errors import ModelError
from funduswatch.forest.model import read_model, write_model
from funduswatch.retina.field import find_field
from funduswatch.retina.tasks import load_model, shipped_models
from funduswatch.retina.vessels import gabor
from funduswatch.retina.vessels.cascade.contrast import MARGIN_PX
from funduswatch.retina.vessels.icf import Icf, IcfParameters
from funduswatch.retina.vessels.segmentation import segment_pixels
from funduswatch.retina.vessels.view import make_view, resize
from funduswatch.training.evaluation import FIELD, MODEL, evaluate, means
from funduswatch.training.examples import read_manifest
from tests.support.labelled import drawn_fundus
from tests.support.pictures import dice, photograph

NAMES = ("cascade", "icf", "gabor")


def segmented(rgb, name=None):
    return segment_pixels(rgb, find_field(rgb), load_model(name))


def view_of(rgb):
    field = find_field(rgb)
    return make_view(rgb, field, field.diameter_px)


def test_shipped_models_are_small_credited_and_named_for_their_files():
    models = {path.stem: load_model(path) for path in shipped_models() if path.match("vessels/*/*")}
    assert {model.manifest.name for model in models.values()} == set(NAMES)
    for stem, model in models.items():
        assert model.label == stem
        assert len(model.data) <= (5e6 if model.manifest.method == "cascade" else 10e6)
        names = [data.name for data in model.manifest.training_data]
        assert names == ["chase", "hrf", "fives", *["idrid"] * (stem == "cascade@3")]
        assert all(data.licence.startswith("CC BY") for data in model.manifest.training_data)
    assert load_model().label == "cascade@3"


def test_an_unknown_model_lists_the_known_ones():
    with pytest.raises(ModelError, match=r"'icf@99'.*cascade@"):
        load_model("icf@99")


@pytest.mark.parametrize("name", NAMES)
def test_results_have_the_images_size_and_stay_in_the_field(name):
    result = segmented(photograph(700), name)
    assert result.mask.shape == result.probability.shape == result.fov.shape == (716, 740)
    assert 0.04 < result.mask[result.fov].mean() < 0.2
    assert not result.probability[~result.fov].any()
    np.testing.assert_array_equal(result.mask, result.probability > result.model.manifest.threshold)


@pytest.mark.parametrize(("one", "other"), list(combinations(NAMES, 2)))
def test_any_two_methods_mostly_agree(one, other):
    assert 0.7 < dice(*(segmented(photograph(700), name).mask for name in (one, other))) < 1


@pytest.mark.parametrize("turn", [np.rot90, np.fliplr])
def test_the_default_turns_with_the_photograph(turn):
    assert dice(turn(segmented(photograph(700)).mask), segmented(turn(photograph(700))).mask) > 0.93


def test_the_default_finds_nothing_in_a_field_without_vessels():
    rgb, _ = drawn_fundus(0, 600)
    noise = np.random.default_rng(0).normal(0, 2, rgb.shape)
    blank = np.where(rgb[..., :1] > 0, np.add((190, 95, 45), noise), 0).astype(np.uint8)
    assert segmented(blank).mask.mean() < 0.002


def test_the_number_of_threads_changes_nothing(retina):
    before, answers = cv2.getNumThreads(), []
    for threads in (1, 4):
        cv2.setNumThreads(threads)
        answers.append(segmented(retina).probability_u8)
    cv2.setNumThreads(before)
    np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(12, 12), (40, 1900), (1900, 40), (131, 257)])
def test_any_shape_of_field_is_safe_for_the_kernels(retina, name, shape):
    rgb = cv2.resize(retina[400:1000, 400:1000], shape[::-1])
    assert segmented(rgb, name).mask.shape == shape


@pytest.mark.parametrize(
    ("array", "change"),
    [
        ("stage1.taps", lambda taps: taps + np.float32([0, MARGIN_PX, 0])),
        ("stage1.taps", lambda taps: taps + np.float32([40, 0, 0])),
        ("stage1.taps", lambda taps: taps[:-2]),
        ("stage1.squares", lambda squares: squares + np.float32(0.5)),
        ("sharpening", lambda amount: amount * np.float32(1e30)),
        ("vessel_width_px", lambda width: -width),
        ("stage2.weights", lambda weights: weights[:-4]),
        ("stage2.gains", lambda gains: gains[:-1]),
        ("stage2.feature", lambda feature: np.where(feature > 0, 999, feature).astype(np.int16)),
        ("gate.feature", lambda feature: np.where(feature > 0, 24, feature).astype(np.int16)),
    ],
)
def test_a_cascade_with_a_sound_hash_and_a_wrong_index_is_refused(array, change):
    model = load_model("cascade")
    arrays = {**model.arrays, array: change(model.arrays[array])}
    with pytest.raises(ModelError, match="damaged"):
        load_model(read_model(write_model(model.manifest, arrays)))


@pytest.mark.parametrize(
    ("update", "message"),
    [({"method": "unet"}, "Upgrade"), ({"parameters": {"patch_px": 2}}, "does not exist")],
)
def test_a_model_that_does_not_fit_its_method_is_refused(update, message):
    model = load_model("icf")
    with pytest.raises(ModelError, match=message):
        load_model(read_model(write_model(model.manifest.model_copy(update=update), model.arrays)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 90), st.integers(1, 140))
def test_shrinking_is_opencvs_area_filter(retina, height, width):
    part = retina[600:691, 300:441]
    expected = cv2.resize(part, (width, height), interpolation=cv2.INTER_AREA)
    assert np.abs(resize(part, (height, width)).astype(int) - expected).max() <= 1


def test_the_separable_bank_is_the_192_gabor_kernels():
    green = photograph(120)[..., 1].astype(np.float32)
    ours, direct = np.array(list(gabor.gabor_responses(green))), list(direct_responses(green))
    assert len(ours) == 192
    np.testing.assert_allclose(ours, direct, atol=2e-3)


def test_icf_has_576_features_and_keeps_the_vessels_as_candidates():
    rgb, vessels = drawn_fundus(1, 540)
    view = view_of(rgb)
    index, features = Icf.features(view, IcfParameters())
    assert features.matrix(np.arange(3)).shape == (3, 576)
    truth = view.reduce(vessels).ravel() > 127
    assert truth[index].sum() > 0.97 * truth.sum()
    assert len(index) < 0.7 * view.inside.sum()


@pytest.mark.parametrize(
    ("dataset", "floor"), [("drive", 0.79), ("stare", 0.79), ("chase", 0.79), ("hrf", 0.79)]
)
def test_the_default_keeps_its_accuracy_on_real_photographs(real_data, dataset, floor):
    examples = read_manifest(real_data / "manifest.csv", "test", [dataset])[:3]
    mean = means(evaluate(load_model(), examples))[0]
    assert (mean.rater, mean.region, mean.images_in_training) == (MODEL, FIELD, 0)
    assert mean.figures["dice"] >= floor
