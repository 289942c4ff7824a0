"""Drawn vessels round a disc have known widths, angles and zones."""

import csv
import io
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.measures.catalogue import CATALOGUE, Scale, Unmeasured, in_all_units, reasons_in
from funduswatch.measures.equivalents import knudtson
from funduswatch.measures.graph import trace_graph
from funduswatch.measures.profiles import fit_widths
from funduswatch.measures.segments import encode_segments
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.vessels import measure_vessels
from funduswatch.measures.zones import Anchors
from tests.support.drawn_eye import RADIUS, DrawnEye, Vessel, photograph, polar, ray, straight

# Widths by bearing. The first four of each are temporal.
ARTERIES = {50: 12, -45: 11, 15: 7, -20: 6, 125: 10, -125: 9, 170: 5}
VEINS = {65: 16, -60: 15, 32: 8, -3: 7, 145: 13, -150: 11}
STAR = [ray(*each, "artery") for each in ARTERIES.items()]
STAR += [ray(*each, "vein") for each in VEINS.items()]


def merged(kind, *widths):
    return float(knudtson(np.array(widths, float), kind))


CRAE, CRVE = merged("artery", 12, 11, 10, 9, 7, 6), merged("vein", *VEINS.values())


@pytest.fixture(scope="module")
def star():
    return DrawnEye(STAR)


def test_knudtsons_formulas_give_the_worked_example():
    assert merged("artery", 70, 100, 50, 90, 80, 60) == pytest.approx(134.4, abs=0.05)
    assert merged("vein", 100, 90, 80, 70, 60, 50) == pytest.approx(164.4, abs=0.05)
    assert merged("artery", 1, 2, 2, 4) == pytest.approx(0.88**2 * 5)


@pytest.mark.parametrize(
    ("shot", "within"),
    [
        *((shot, 0.01) for shot in ({}, {"turn": 197}, {"noise": 3}, {"mask_excess_px": 3})),
        ({"reflex": 0.5}, 0.025),
        # The fit expects a central reflex where blur would hide one, and these vessels have none.
        ({"blur_px": 2.5}, 0.055),
    ],
    ids=str,
)
def test_equivalents_are_known_whatever_the_turn_the_blur_or_the_masks_width(shot, within):
    found, _ = DrawnEye(STAR, **shot).measure(scale=Scale(10, "dicom"))
    assert (found.crae_px, found.crve_px) == pytest.approx((CRAE, CRVE), rel=within)
    assert found.avr == pytest.approx(CRAE / CRVE, abs=0.01)
    temporal = merged("artery", 12, 11, 7, 6), merged("vein", 16, 15, 8, 7)
    assert (found.crae_temporal_px, found.crve_temporal_px) == pytest.approx(temporal, rel=within)
    assert found.crae_um == pytest.approx(10 * found.crae_px, rel=1e-4)
    assert found.crae_disc_diameters == pytest.approx(found.crae_px / 160, rel=1e-4)
    assert found.artery_arcade_angle_degrees == pytest.approx(95, abs=1)
    assert found.vein_arcade_angle_degrees == pytest.approx(125, abs=1)
    assert found.disc_to_fovea_disc_diameters == pytest.approx(2.5)


def test_each_zone_has_its_own_density_and_calibre():
    found, _ = DrawnEye([*STAR, ray(95, 20, "artery", start=3.3)]).measure()
    widths = np.array(list(ARTERIES.values()))
    # The two thinnest are under 1/25 of the disc's diameter, and count in part.
    counted = widths * np.minimum(widths / 160 * 25, 1)
    in_b, in_c = counted.sum(), 3 * counted.sum() + 1.7 * 20
    assert found.artery_density_zone_b_fraction == pytest.approx(
        in_b / (5 * math.pi * 80), rel=0.03
    )
    assert found.artery_density_zone_c_fraction == pytest.approx(
        in_c / (21 * math.pi * 80), rel=0.03
    )
    assert found.artery_calibre_zone_b_px == pytest.approx(counted @ widths / in_b, rel=0.03)
    weighted = (3 * counted @ widths + 1.7 * 20**2) / in_c
    assert found.artery_calibre_zone_c_px == pytest.approx(weighted, rel=0.03)
    painted = 4.2 * RADIUS * sum(VEINS.values())
    assert found.vein_density_fraction == pytest.approx(
        painted / (900**2 - math.pi * 80**2), rel=0.03
    )
    assert found.crae_px == pytest.approx(CRAE, rel=0.03)
    assert found.vein_tortuosity_ratio == pytest.approx(1, abs=0.001)
    assert found.vein_curvature_zone_c_per_disc_diameter < 0.15
    assert found.vein_fractal_dimension == pytest.approx(1.15, abs=0.15)


def fork(degrees, at, widths, kind, spread):
    place = polar(at, degrees)
    ends = (place + polar(1.8, degrees + side * spread / 2) for side in (-1, 1))
    branches = [straight(place, end, w, kind) for end, w in zip(ends, widths[1:], strict=True)]
    return [ray(degrees, widths[0], kind, end=at), *branches]


def test_a_trunk_counts_once_and_not_with_its_branches():
    others = [each for each in STAR if each.width_px != 10]
    for at, widths in ((2.85, (12, 11, 10, 9, 7, 6)), (1.7, (12, 11, 9, 8, 8, 7))):
        found, _ = DrawnEye([*others, *fork(105, at, (10, 8, 8), "artery", 50)]).measure()
        assert found.crae_px == pytest.approx(merged("artery", *widths), rel=0.025)


def test_an_artery_and_a_vein_that_touch_are_measured_where_they_part():
    pair = []
    for side, width, kind in ((-1, 10, "artery"), (1, 13, "vein")):
        aside = polar(side * width / 2 / RADIUS, 225)
        parting = polar(2.9, 135) + aside
        pair.append(straight(polar(1.1, 135) + aside, parting, width, kind))
        pair.append(straight(parting, parting + polar(2, 135 + side * 25), width, kind))
    found, _ = DrawnEye([*(v for v in STAR if v.width_px not in (10, 13)), *pair]).measure()
    assert (found.crae_px, found.crve_px) == pytest.approx((CRAE, CRVE), rel=0.03)


@pytest.mark.parametrize("turn", [0, 25])
def test_forks_have_their_angles(turn):
    vessels = [v for at in (0, 120, 240) for v in fork(at, 2.5, (11, 9, 7), "artery", 60)]
    vessels += [v for at in (60, 180, 300) for v in fork(at, 3.5, (14, 11, 10), "vein", 85)]
    found, reasons = DrawnEye(vessels, turn).measure()
    assert found.artery_branching_angle_zone_b_degrees == pytest.approx(60, abs=3)
    assert found.vein_branching_angle_zone_c_degrees == pytest.approx(85, abs=3)
    assert reasons["vein_branching_angle_zone_b"] == Unmeasured.TOO_FEW_VESSELS


def test_arcs_and_waves_have_their_curvature_and_tortuosity():
    # The arc is three disc diameters long, and so is cut into three stretches of one radian.
    arc = Vessel(-2.5 + 2 * np.exp(1j * np.linspace(1.7, 4.65, 1500)), 8, "artery")
    # The wave is five disc diameters long, in eight arcs of 90 degrees to alternate sides.
    headings = np.abs(np.linspace(0, 8, 2400) % 2 - 1) * np.pi / 2 - np.pi / 4
    wave = Vessel(2 - 4.5j + np.cumsum(1j * np.exp(1j * headings)) * 10 / 2400, 8, "vein")
    eye = DrawnEye([arc, wave])
    found, _ = eye.measure()
    assert found.artery_curvature_per_disc_diameter == pytest.approx(1, rel=0.05)
    assert found.artery_tortuosity_ratio == pytest.approx(0.49 / math.sin(0.49), abs=0.003)
    assert found.artery_tortuosity_density_per_disc_diameter == pytest.approx(0, abs=0.01)
    # A vessel leads away from its disc.
    found, _ = eye.measure(replace(eye.tree, anchors=Anchors((610, 0), 2 * RADIUS)))
    # Smoothing rounds off the wave's sudden changes of curvature, so it reads low.
    assert found.vein_curvature_per_disc_diameter == pytest.approx(4 * math.pi / 5, rel=0.12)
    excess = math.pi / 4 / math.sin(math.pi / 4) - 1
    assert found.vein_tortuosity_density_per_disc_diameter == pytest.approx(
        7 * excess / 5, rel=0.05
    )


def test_gaps_and_scraps_in_the_mask_change_little(star):
    whole, _ = star.measure()
    broken = [
        Vessel(part, each.width_px, each.kind)
        for each in STAR
        for part in (each.line[:350], each.line[450:])
    ]
    scrap = ray(95, 14, "artery", start=2.4, end=2.65)
    found, _ = DrawnEye([*broken, scrap]).measure()
    for key in ("crae_px", "crve_px", "artery_density_zone_b_fraction", "vein_calibre_zone_c_px"):
        assert getattr(found, key) == pytest.approx(getattr(whole, key), rel=0.02), key


def test_two_vessels_that_meet_at_their_tips_make_no_bend():
    meeting = [straight(polar(1.1, side * 40), 5, 9, "artery") for side in (-1, 1)]
    found, _ = DrawnEye(meeting).measure()
    assert found.artery_tortuosity_ratio == pytest.approx(1, abs=0.003)
    assert found.artery_tortuosity_density_per_disc_diameter < 0.005


def test_a_zone_that_leaves_the_field_is_null_and_the_temporal_forms_stay(star):
    whole, _ = star.measure()
    found, reasons = DrawnEye(STAR, view=1.5).measure()
    assert found.crae_px is found.avr is found.vein_density_zone_b_fraction is None
    assert {reasons[name] for name in ("crae", "avr", "vein_density_zone_b")} == {
        "zone_not_in_view"
    }
    assert found.avr_temporal == pytest.approx(whole.avr_temporal, rel=0.01)


@pytest.mark.parametrize(
    "vessels",
    [STAR[:-1], [*STAR[:-2], ray(145, 13, "vein", end=2.2), ray(-150, 11, "vein", end=2.2)]],
    ids=["five", "two of six end early"],
)
def test_too_few_veins_give_no_equivalent(vessels):
    found, reasons = DrawnEye(vessels).measure()
    assert found.crae_px == pytest.approx(CRAE, rel=0.03)
    assert found.crve_px is found.avr is None
    assert reasons["crve"] == reasons["avr"] == Unmeasured.TOO_FEW_VESSELS


def test_a_blur_as_wide_as_the_arteries_gives_no_equivalent():
    found, reasons = DrawnEye(STAR, blur_px=4.5).measure()
    assert (found.crae_px, reasons["crae"]) == (None, Unmeasured.TOO_BLURRED)


def test_what_is_not_known_is_the_reason(star):
    tree = star.tree
    for change, name, reason, kept in (
        ({"anchors": None}, "crae", "no_disc", "calibre_median"),
        ({"artery_probability": None}, "vein_density", "no_artery_vein", "disc_to_fovea"),
        ({"anchors": replace(tree.anchors, fovea_px=None)}, "avr_temporal", "no_fovea", "avr"),
    ):
        _, reasons = star.measure(replace(tree, **change))
        assert reasons[name] == reason
        assert kept not in reasons


def rows_of(tree, um_per_px=None, **options):
    return list(csv.DictReader(io.StringIO(encode_segments(tree, um_per_px, **options).decode())))


def test_the_table_of_segments_follows_each_vessel_through_a_fork_and_a_crossing():
    across = straight(polar(1.5, 215), polar(5, 160), 12, "vein")
    eye = DrawnEye([*fork(0, 3.4, (11, 9, 6), "artery", 60), ray(180, 7, "artery"), across])
    rows = [row for row in rows_of(eye.tree, 10) if row["calibre_px"]]
    by_number = {row["segment"]: row for row in rows}

    def named(row):
        return row and (row["class"], round(float(row["calibre_px"])))

    assert sorted((named(r), named(by_number.get(r["parent"])) or ()) for r in rows) == [
        (("artery", 6), ("artery", 11)),
        (("artery", 7), ()),
        (("artery", 7), ("artery", 7)),
        (("artery", 9), ("artery", 11)),
        (("artery", 11), ()),
        (("vein", 12), ()),
        (("vein", 12), ("vein", 12)),
    ]
    [trunk] = (row for row in rows if named(row) == ("artery", 11))
    assert (trunk["zone"], trunk["class_probability"]) == ("B", "1.000")
    assert {row["zone"] for row in rows if row["parent"] == trunk["segment"]} == {"C"}
    assert float(trunk["start_x_px"]) == pytest.approx(450 + 1.1 * RADIUS, abs=3)
    assert float(trunk["length_disc_diameters"]) == pytest.approx(1.15, abs=0.06)
    assert float(trunk["calibre_um"]) == pytest.approx(110, abs=3)
    assert float(trunk["tortuosity_ratio"]) == pytest.approx(1, abs=0.005)


def test_the_table_names_the_vessels_that_each_equivalent_merged(star):
    rows = rows_of(star.tree, unmeasured={"crve"})

    def widths(name):
        return [round(float(r["calibre_px"])) for r in rows if name in r["equivalents"].split()]

    assert sorted(widths("crae")) == [6, 7, 9, 10, 11, 12]
    assert sorted(widths("crve_temporal")) == [7, 8, 15, 16]
    assert widths("crve") == []
    for row in rows:
        line = list(map(int, row["centre_line_px"].split()))
        ends = [float(row[f"{end}_{axis}_px"]) for end in ("start", "end") for axis in "xy"]
        assert line[:2] + line[-2:] == (pytest.approx(ends, abs=0.6) if row["equivalents"] else [])


def test_the_table_leaves_empty_what_is_not_known(star):
    rows = rows_of(replace(star.tree, anchors=None, artery_probability=None))
    assert len(rows) == len(STAR)
    unknown = ("class", "class_probability", "zone", "parent", "length_um", "length_disc_diameters")
    assert {row[column] for row in rows for column in unknown} == {""}


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(0, 0.7), st.integers(1, 60), st.floats(4, 400))
def test_any_tangle_gives_a_possible_value_or_a_reason(seed, fill, side, disc_px):
    rng = np.random.default_rng(seed)
    mask = (rng.random((side, side)) < fill).repeat(4, 0).repeat(4, 1)
    fov = np.ones_like(mask)
    graph = trace_graph(mask, fov, 1024)
    fitted = fit_widths(photograph(mask * rng.integers(2), noise=rng.integers(3)), mask, fov, graph)
    disc, fovea = map(tuple, rng.random((2, 2)) * 4 * side)
    chances = rng.random(len(graph.points_px))
    tree = VesselTree(graph, fitted._replace(blur_px=0), chances, Anchors(disc, disc_px, fovea))
    values = measure_vessels(tree, fov)
    found, reasons = in_all_units(values, Scale(5, "dicom")), reasons_in(values)
    for each in CATALOGUE:
        for value in (getattr(found, key) for key in each.keys):
            assert value is None if each.name in reasons else -1e-9 <= value < math.inf, each.name
    parents = {row["segment"]: row["parent"] for row in rows_of(tree)}
    for segment in parents:
        ancestors = [segment]
        while parents[ancestors[-1]]:
            assert parents[ancestors[-1]] not in ancestors
            ancestors.append(parents[ancestors[-1]])
