import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.masks import decode_mask
from funduswatch.measures.catalogue import Scale, in_all_units
from funduswatch.measures.graph import trace_graph
from funduswatch.measures.profiles import fit_widths
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.vessels import choose_scale, measure_vessels
from tests.support.drawn_eye import photograph

SIDE = 700
Y, X = np.mgrid[:SIDE, :SIDE] - SIDE / 2 + 0.3
ANGLES = [0, 2, 10, 22.5, 30, 44, 60, 77, 90, 112.5, 160]
# The same shape as a low, a middling and a high resolution camera would have it.
DIAMETERS = [540, 1024, 3000]


def measure(mask, diameter_px=SIDE, scale=None, fov=None, rgb=None):
    fov = np.ones_like(mask) if fov is None else fov
    graph = trace_graph(mask, fov, diameter_px)
    fitted = fit_widths(photograph(mask) if rgb is None else rgb, mask, fov, graph)
    return in_all_units(measure_vessels(VesselTree(graph, fitted), fov), scale)


def bar(width, degrees, length=600, start=None):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    along = X * cos + Y * sin - (0 if start is None else start + length / 2)
    return (np.abs(along) < length / 2) & (np.abs(Y * cos - X * sin) < width / 2)


@pytest.mark.parametrize("diameter", DIAMETERS)
@pytest.mark.parametrize("width", [4, 5, 8, 11, 16])
def test_a_bar_has_its_width_and_is_straight_at_any_angle(width, diameter):
    for degrees in ANGLES:
        found = measure(bar(width, degrees), diameter)
        assert found.calibre_median_px == pytest.approx(width, abs=0.35), degrees
        assert found.tortuosity_ratio == pytest.approx(1, abs=0.005), degrees
        assert found.centre_line_length_px == pytest.approx(600 - width, rel=0.025), degrees
        assert found.branch_point_count == 0


@pytest.mark.parametrize(
    ("radius", "degrees", "diameter"),
    [(*arc, diameter) for arc in ((300, 60), (200, 120), (150, 180)) for diameter in DIAMETERS]
    + [(50, 150, 540), (80, 150, 1024)],
)
def test_an_arc_has_its_tortuosity_at_any_angle(radius, degrees, diameter):
    half = math.radians(degrees) / 2
    for turn in map(math.radians, ANGLES[::2]):
        angles = turn + np.linspace(-half, half, 200)
        line = SIDE / 2 + radius * np.column_stack([np.cos(angles), np.sin(angles)])
        mask = np.zeros((SIDE, SIDE), np.uint8)
        cv2.polylines(mask, [np.rint(line * 16).astype(np.int32)], False, 1, 6, shift=4)
        found = measure(mask > 0, diameter)
        assert found.tortuosity_ratio == pytest.approx(half / math.sin(half), rel=0.01)
        assert found.centre_line_length_px == pytest.approx(2 * half * radius, rel=0.02)


def koch_curve():
    points = np.array([0, 1], complex)
    for _ in range(6):
        start, third = points[:-1], np.diff(points) / 3
        corners = [start, start + third, start + third * (1.5 + 0.75**0.5 * 1j), start + 2 * third]
        points = np.append(np.column_stack(corners).ravel(), 1)
    mask = np.zeros((1024, 1024), np.uint8)
    line = np.column_stack([points.real, points.imag]) * 1000 + (12, 360)
    return cv2.polylines(mask, [np.rint(line).astype(np.int32)], False, 1) > 0


def sierpinski_triangle():
    y, x = np.mgrid[:1024, :1024]
    return (x & y) == 0


@pytest.mark.parametrize("degrees", [0, 20, 45, 90])
@pytest.mark.parametrize(
    ("shape", "dimension"),
    [
        (sierpinski_triangle, math.log2(3)),
        (koch_curve, math.log(4, 3)),
        (lambda: np.eye(1024, dtype=bool), 1),
    ],
)
def test_a_known_fractal_has_its_dimension(shape, dimension, degrees):
    canvas = np.pad(shape(), 220).astype(np.uint8)
    turn = cv2.getRotationMatrix2D((732, 732), degrees, 1)
    turned = cv2.warpAffine(canvas * 255, turn, canvas.shape) > 80
    assert measure(turned, 1024).fractal_dimension == pytest.approx(dimension, abs=0.05)


@pytest.mark.parametrize("turn", ANGLES)
def test_a_fork_and_a_crossing_are_one_branch_point_each(turn):
    arms = [bar(width, turn + angle, 250, 0) for width, angle in ((12, 0), (8, 145), (6, 215))]
    assert measure(np.any(arms, axis=0)).branch_point_count == 1
    assert measure(bar(10, turn) | bar(7, turn + 70)).branch_point_count == 1


def test_a_closed_loop_has_a_length_but_no_tortuosity():
    found = measure(np.abs(np.hypot(X, Y) - 200) < 4)
    assert found.centre_line_length_px == pytest.approx(400 * math.pi, rel=0.01)
    assert found.tortuosity_ratio is None


def test_density_counts_within_the_field_and_spread_spans_two_calibres():
    mask = np.roll(bar(6, 0, 400), 100, axis=0) | bar(14, 0, 400)
    field = np.hypot(X, Y) < 300
    found = measure(mask, 600, fov=field)
    assert found.vessel_density_fraction == pytest.approx(8000 / (math.pi * 300**2), rel=0.001)
    assert found.calibre_iqr_px == pytest.approx(8, abs=0.3)


def test_a_mask_over_a_blank_photograph_has_no_calibre():
    found = measure(bar(8, 30), rgb=np.full((SIDE, SIDE, 3), 90, np.uint8))
    assert found.calibre_median_px is None
    assert found.centre_line_length_px > 500


def test_an_empty_mask_has_nothing_to_measure():
    found = measure(np.zeros((300, 300), bool))
    assert (found.vessel_density_fraction, found.centre_line_length_px) == (0, 0)
    assert found.calibre_median_px is found.tortuosity_ratio is found.fractal_dimension is None


def test_micrometres_appear_only_with_a_scale():
    assert measure(bar(8, 0)).calibre_median_um is None
    found = measure(bar(8, 0), 800, Scale(15, "dicom"))
    assert (found.calibre_median_um, found.scale_source) == (pytest.approx(120, rel=0.05), "dicom")
    assert found.calibre_median_field_diameters == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("header", "site", "expected"),
    [
        (6.1, 5, Scale(6.1, "dicom")),
        (1000, 5, Scale(5, "settings")),
        (264.6, None, None),
        (None, 0.5, None),
    ],
)
def test_a_scale_must_give_the_field_a_real_size(header, site, expected):
    assert choose_scale(2000, header, site) == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(0.02, 1), st.integers(1, 60), st.integers(1, 60))
def test_any_mask_at_all_gives_possible_values(seed, fill, height, width):
    found = measure(np.random.default_rng(seed).random((height, width)) < fill, 1024)
    assert 0 <= found.centre_line_length_px <= 3 * height * width
    assert (found.tortuosity_ratio or 1) >= 1
    assert found.branch_point_count >= 0


def test_a_real_label_measures_the_same_turned_or_at_twice_the_size(real_data):
    planes = [
        decode_mask(min((real_data / "chase" / kind).iterdir()).read_bytes())
        for kind in ("vessels", "fov")
    ]
    planes.append(decode_image(min((real_data / "chase/images").iterdir()).read_bytes()).rgb)
    upright, turned, doubled = (
        measure(mask, diameter, fov=fov, rgb=rgb)
        for diameter, (mask, fov, rgb) in (
            (920, planes),
            (920, map(np.rot90, planes)),
            (1840, (plane.repeat(2, 0).repeat(2, 1) for plane in planes)),
        )
    )
    names = ["vessel_density_fraction", "tortuosity_ratio", "fractal_dimension"]
    names += ["centre_line_length_field_diameters", "calibre_median_field_diameters"]
    for other in (turned, doubled):
        for name in names:
            assert getattr(other, name) == pytest.approx(getattr(upright, name), rel=0.03), name


@pytest.mark.parametrize("turn", [0, 20, 40])
def test_the_graph_of_a_crossing_has_one_junction_and_each_arms_width(turn):
    mask = bar(10, turn) | bar(6, turn + 80)
    graph = trace_graph(mask, np.ones_like(mask), 1024)
    [junction] = graph.junctions_px
    assert np.allclose(junction, np.array(mask.shape[::-1]) / 2, atol=8)
    arms = np.flatnonzero((graph.ends < 0).any(axis=1))
    assert np.sort(graph.ends[arms], axis=1).tolist() == [[-1, 0]] * 4
    widths = [np.nanmedian(graph.widths_px[graph.starts[i] : graph.starts[i + 1]]) for i in arms]
    assert sorted(widths) == pytest.approx([6, 6, 10, 10], abs=0.4)
