import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.measures.catalogue import Unmeasured
from funduswatch.web import timeline
from funduswatch.web.readings import MEASUREMENTS, read_out
from funduswatch.web.trends import SHOT_TO_SHOT_PERCENT, trends_of
from tests.support.service import CHECKOUT

VALUES = {
    "crae_px": 20.0,
    "crae_disc_diameters": 0.08,
    "avr": 0.7,
    "tortuosity_ratio": 1.05,
    "field_diameter_px": 1000,
    "measurements_version": 2,
}


def row(number, day="2025-01-01", values=None, **columns):
    usual = {"run_id": number, "arrival_id": number, "source_sha256": str(number), "flags": None}
    usual |= {"status": "done", "sign_off": None, "camera": "A", "models": "m@1", "taken_at": day}
    return usual | {"measurements": VALUES | (values or {})} | columns


def charts(*visits):
    return {chart.label: chart for chart in trends_of(visits).charts}


def test_the_margins_are_those_of_the_manual():
    manual = (CHECKOUT / "docs/measurements.md").read_text()
    for name, percent in SHOT_TO_SHOT_PERCENT.items():
        line = re.search(rf"^\| `{name}(?:_\*|_ratio)?` \| [^|]+ \| ([\d.]+)", manual, re.MULTILINE)
        assert float(line[1]) == percent, name


def test_a_point_lies_at_its_date_with_its_margin():
    days = ("2024-01-01", "2024-01-11T09:00:00", "2024-02-10")
    chart = charts(*(row(n, day, {"avr": 0.6 + n / 10}) for n, day in enumerate(days)))["AVR"]
    assert [point.x for point in chart.points] == [0, 25, 100]
    assert 100 > chart.points[0].bottom > chart.points[0].y > chart.points[2].top > 0
    assert chart.points[1].text == f"0.700 ± {0.7 * 0.0196 * SHOT_TO_SHOT_PERCENT['avr']:.3f}"


def test_widths_are_in_micrometres_only_if_every_visit_has_a_scale_and_never_in_pixels():
    scaled = {"crae_um": 150.0, "scale_um_per_px": 7.5}
    both = charts(row(1, values=scaled), row(2, "2026-01-01", scaled))
    one = charts(row(1, values=scaled), row(2, "2026-01-01"))
    assert all(re.fullmatch(r"150 ± \d+ µm", point.text) for point in both["CRAE"].points)
    assert all(re.fullmatch(r"0.080 ± [\d.]+ discs", point.text) for point in one["CRAE"].points)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"camera": "B"}, "B"),
        ({"models": "m@2"}, "m@2"),
        ({"values": {"measurements_version": None}}, "measurements version 1"),
        ({"values": {"scale_um_per_px": 4.0}}, "4 µm/px"),
        ({"values": {"field_diameter_px": 2000}}, "field of 2000 px"),
    ],
)
def test_visits_that_were_not_made_alike_are_in_series_of_their_own(other, words):
    again = row(3, "2026-01-01", {"field_diameter_px": 1004})
    found = trends_of([row(1, "2024-01-01"), row(2, **other), again])
    assert {tuple(point.series for point in chart.points) for chart in found.charts} == {(0, 1, 0)}
    assert found.setups[1] == words


def test_temporal_and_full_equivalents_never_share_a_chart():
    temporal = {"avr_temporal": 0.5}
    found = charts(row(1, values=temporal), row(2, "2026-01-01", temporal | {"avr": None}))
    assert "AVR" not in found
    assert [point.text[:5] for point in found["Temporal AVR"].points] == ["0.500"] * 2


@pytest.mark.parametrize(
    "mark",
    [
        *({"flags": f"glare,{flag}"} for flag in ("not_same_eye", "two_patients", "eye_mismatch")),
        *({"sign_off": decision} for decision in ("ungradable", "retake")),
        {"status": "rejected"},
        {"taken_at": None},
    ],
)
def test_a_doubtful_or_undated_photograph_stands_for_no_visit(mark):
    assert timeline.one_for_each_visit([row(2), row(1, "2024-01-01") | mark]) == [row(2)]


def test_an_accepted_photograph_stands_for_its_visit_and_else_one_without_flags():
    flagged, clean = row(3, flags="glare"), row(2)
    accepted = row(1, flags="glare", sign_off="accepted")
    assert timeline.one_for_each_visit([flagged, clean]) == [clean]
    assert timeline.one_for_each_visit([flagged, clean, accepted]) == [accepted]


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, "accepted", "retake"]))))
def test_identical_files_show_once_and_keep_a_verdict_against_them(files):
    rows = [row(n, source_sha256=sha, sign_off=verdict) for n, (sha, verdict) in enumerate(files)]
    shown = timeline.distinct(rows)
    assert sorted(each["source_sha256"] for each in shown) == sorted({sha for sha, _ in files})
    assert sum(each["copies"] for each in shown) == len(files)
    doubted = {each["source_sha256"] for each in shown if timeline.doubt_about(each)}
    assert doubted == {sha for sha, verdict in files if verdict == "retake"}


def test_each_reason_for_a_null_value_has_a_sentence_of_its_own():
    said = {
        read_out({}, dict.fromkeys(MEASUREMENTS, reason)).main[0].text
        for reason in (*Unmeasured, "from_a_later_release")
    }
    assert len(said) == len(Unmeasured) + 1


def test_the_temporal_equivalents_lead_only_where_the_full_ones_are_missing():
    temporal = {"crae_temporal_px": 17.0, "crve_temporal_px": 25.0, "avr_temporal": 0.68}
    full = read_out(temporal | {"crae_px": 20.0, "crve_px": 30.0, "avr": 0.667}, {})
    partial = read_out(temporal, dict.fromkeys(("crae", "crve", "avr"), "zone_not_in_view"))
    assert [(each.label, each.value) for each in full.main[1:]] == [
        ("CRVE", "30.0 px"),
        ("AVR", "0.667"),
    ]
    assert (full.why_temporal, full.others["Temporal AVR"]) == (None, "0.680")
    assert partial.main[0].label == "Temporal CRAE"
    assert "out of view" in partial.why_temporal
