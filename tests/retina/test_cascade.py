import platform
import re

import cv2
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import funduswatch
from funduswatch.forest.sweep import empty_tile
from funduswatch.retina.field import find_field
from funduswatch.retina.tasks import load_model
from funduswatch.retina.vessels.cascade import channels, score_map, steering, uncertain
from funduswatch.retina.vessels.cascade.blur import blur
from funduswatch.retina.vessels.cascade.channels import Channel, make_stack
from funduswatch.retina.vessels.cascade.contrast import MARGIN_PX, contrast
from funduswatch.retina.vessels.cascade.score_map import blur_score_map, score_of, to_probability
from funduswatch.retina.vessels.cascade.stages import SteeredStage, read_projections
from funduswatch.retina.vessels.cascade.steering import BATCH, lay_grid, sample_matrix
from funduswatch.retina.vessels.cascade.uncertain import Parity, revise, uncertain_pixels
from funduswatch.retina.vessels.view import make_view
from tests.support.pictures import photograph


def stack_of(rgb):
    field = find_field(rgb)
    return make_stack(make_view(rgb, field, field.diameter_px), 0)


def shaded(darkness):
    """A round field in a square of 801 px, darkened by `darkness(x, y)` from its middle."""
    y, x = np.indices((801, 801)) - 400
    light = (1 - darkness(x, y)) * (np.hypot(x, y) < 395)
    return (light[..., None] * (190, 95, 45)).astype(np.uint8)


def middle(stack):
    return tuple(MARGIN_PX + 400 - side.start for side in stack.canvas.view.field.box)


def noisy_stack(seed):
    stack = stack_of(photograph(150))
    stack.score_map[:] = np.random.default_rng(seed).integers(255, size=stack.score_map.shape)
    return stack


@pytest.mark.parametrize("follows_scores", [False, True])
@pytest.mark.parametrize("degrees", range(0, 180, 17))
def test_the_grid_lies_along_the_vessel(degrees, follows_scores):
    def line(x, y):
        return np.exp(
            -((x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))) ** 2) / 4
        )

    stack = stack_of(shaded(lambda x, y: 0.3 * line(x, y)))
    row, column = middle(stack)
    if follows_scores:
        y, x = np.indices(stack.canvas.shape)
        stack.score_map[:] = 254 * line(x - column, y - row)
        stack.orientation[:] = 0
    taps = np.float32([(Channel.GREEN, *place) for place in ((9, 0), (-9, 0), (0, 5), (0, -5))])
    pixel = np.int32([row * stack.canvas.shape[1] + column])
    samples = sample_matrix(lay_grid(stack, taps, follows_scores), pixel)
    ahead, behind, left, right = samples[0].astype(int)
    assert max(ahead, behind) + 80 < min(left, right)


@pytest.mark.parametrize("tap_count", [18, 96])
def test_projections_are_the_squeezed_weighted_sums(tap_count):
    rng = np.random.default_rng(tap_count)
    samples = rng.integers(256, size=(150, tap_count), dtype=np.uint8)
    weights = rng.integers(-128, 128, (8, tap_count), np.int8)
    biases, gains = rng.integers(-9999, 9999, 8, np.int32), np.full(8, 2e-5, np.float32)
    arrays = {"s.weights": weights, "s.biases": biases, "s.gains": gains}
    found = steering.project_matrix(read_projections(arrays, "s", tap_count), samples)
    sums = (samples.astype(int) @ weights.T + biases) * gains
    np.testing.assert_array_equal(found[:, :16], samples[:, :16])
    np.testing.assert_allclose(found[:, 16:], 127 + 127 * sums / (abs(sums) + 1), atol=0.501)


@pytest.mark.parametrize(("shape", "reach"), [((5, 28), 2), ((40, 131), 4), ((3, 256), 8)])
def test_the_blur_is_opencvs(shape, reach):
    plane = np.random.default_rng(reach).random(shape, np.float32)
    expected = cv2.GaussianBlur(plane, (2 * reach + 1,) * 2, 1.7, borderType=cv2.BORDER_CONSTANT)
    blur(plane, 1.7, reach)
    np.testing.assert_allclose(plane, expected, rtol=1e-6)


def test_sharpening_favours_a_thin_line_over_a_broad_shadow():
    rgb = shaded(lambda x, _: 0.2 * np.exp(-(x**2) / 2) + 0.2 * np.exp(-((x - 80) ** 2) / 60))
    stack, ratios = stack_of(rgb), []
    row, column = middle(stack)
    for sharpening in (0, 0.7):
        line, shadow = contrast(stack.canvas, 1, sharpening).plane[row, [column, column + 80]]
        ratios.append(shadow / line)
    assert 0 < ratios[1] < 0.8 * ratios[0]


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_context_is_the_root_of_the_blurred_probability(levels):
    stack = noisy_stack(levels)
    blur_score_map(stack, levels)
    blurred = to_probability(stack.score_map) / 255
    for level in range(levels):
        weights = np.zeros(2 * 2**level + 1)
        weights[:: 2**level] = 0.25, 0.5, 0.25
        blurred = ndimage.convolve(blurred, np.outer(weights, weights))
        found = (stack.planes[Channel.CONTEXT + level] / 254) ** 2
        np.testing.assert_allclose(found[8:-8, 8:-8], blurred[8:-8, 8:-8], atol=0.02)


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_context_depends_on_nothing_left_in_memory(levels):
    stack, answers = stack_of(photograph(150)), []
    stack.canvas.crop(stack.score_map)[:] = 254
    for litter in (0, 200):
        stack.planes[Channel.CONTEXT :] = litter
        blur_score_map(stack, levels)
        answers.append(stack.planes[Channel.CONTEXT :][:levels].copy())
    np.testing.assert_array_equal(*answers)
    assert not answers[0][:, [0, -1]].any()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 255), st.integers(0, 255), st.sampled_from(Parity))
def test_uncertain_pixels_are_those_in_range_of_the_parity(low, high, parity):
    stack = noisy_stack(low)
    y, x = np.indices(stack.canvas.shape)
    first, after = stack.canvas.spans.T[..., None]
    wanted = (first <= x) & (x < after) & (low <= stack.score_map) & (stack.score_map <= high)
    wanted &= {Parity.ALL: True, Parity.EVEN: (x + y) % 2 == 0, Parity.ODD: (x + y) % 2 == 1}[
        parity
    ]
    found = uncertain_pixels(stack, (low, high), parity)
    np.testing.assert_array_equal(found, np.flatnonzero(wanted))


@pytest.mark.parametrize("parity", Parity)
def test_a_revision_reaches_both_colours_and_spares_sure_pixels(parity):
    stack, unsure = stack_of(photograph(150)), (score_of(0.1), score_of(0.9))
    stack.score_map[60:120, 60:120] = 100
    stack.score_map[90, 110:112] = 254
    pixels = uncertain_pixels(stack, unsure, parity)
    revise(stack, unsure, parity, pixels, np.full(len(pixels), 160, np.uint8))
    assert (stack.score_map[62:118, 62:108] == 160).all()
    assert (stack.score_map[90, 110:112] == 254).all()
    assert np.count_nonzero(stack.score_map) == 60 * 60


@pytest.mark.parametrize(
    ("model", "side", "marked", "total"),
    [
        ("cascade@1", 700, 47_718, 12_325_540),
        ("cascade@2", 700, 47_056, 12_267_035),
        ("cascade@2", 1400, 169_462, 44_220_402),
    ],
)
def test_earlier_cascades_keep_their_masks(model, side, marked, total):
    result = funduswatch.segment(photograph(side), model)
    assert result.mask.sum() == pytest.approx(marked, abs=10)
    assert result.probability_u8.sum() == pytest.approx(total, rel=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 instructions")
def test_the_hot_loops_compile_to_vector_instructions():
    stack = stack_of(photograph(150))
    plane, planes = np.zeros(stack.canvas.shape, np.float32), stack.planes
    projections = SteeredStage.from_arrays(load_model().arrays, "stage2").projections
    samples = np.zeros(projections.weights.shape[1] * BATCH, np.int32)
    for kernel, arguments, instruction in [
        (channels._half_pixel_planes, (plane, planes[:4]), "divps|rcp\\w*ps"),
        (channels._shape_planes, (plane, 1.0, 1.0, stack.orientation, *planes[:4]), "sqrtps"),
        (score_map._blur_levels, (planes[0], planes[1:4]), "sqrtps"),
        (score_map._gradient_tensor, (planes[0],), "mulps"),
        (uncertain._select, (stack.score_map, stack.canvas.spans, 9, 99, 1), "kmovq|pmovmskb"),
        (steering.project_batch, (projections, samples, empty_tile(200)), "pmaddwd|dpbusd"),
    ]:
        fresh = numba.njit(error_model="numpy")(kernel.py_func)
        fresh(*arguments)
        assert re.search(instruction, fresh.inspect_asm(fresh.signatures[0])), kernel.__name__


@pytest.mark.parametrize("lit_px", [0, 1, 256, 257, 3000])
def test_a_stage_gives_the_same_scores_from_either_end(lit_px):
    stage, maps = SteeredStage.from_arrays(load_model().arrays, "stage3"), []
    for upwards in (False, True):
        stack = stack_of(photograph(150))
        pixels = uncertain_pixels(stack, (0, 255), stage.parity)[:lit_px]
        stack.score_map.flat[pixels] = 127
        stage.apply(stack, upwards)
        assert (stack.score_map.flat[pixels] != 127).sum() >= 0.9 * lit_px
        maps.append(stack.score_map)
    np.testing.assert_array_equal(*maps)
