from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.store.summaries import Tally
from funduswatch.web.chart import camera_charts

MONDAY, TUESDAY = date(2027, 1, 4), date(2027, 1, 5)


def test_each_camera_gets_its_bars_and_flag_rate_on_the_same_axes():
    busy = Tally(arrived=40, done=30, flagged=9, rejected=6, failed=4)
    tallies = {MONDAY: {"A": Tally(1, 1), None: Tally(3, skipped=3)}, TUESDAY: {"B": busy}}
    first, second = camera_charts(tallies)
    assert (first.camera, second.camera) == ("B", "A")
    idle, day = first.days
    assert (idle.flagged_fraction, day.flagged_fraction) == (None, 0.3)
    assert (day.clear_height, day.flagged_height, day.lost_height) == (52.5, 22.5, 25)
    assert {(chart.most_images, chart.most_percent) for chart in (first, second)} == {(40, 40)}
    assert second.days[0].clear_height == 2.5


def test_the_camera_with_most_flags_comes_before_the_busiest():
    day = {"busy": Tally(90, 90, 1), "idle": Tally(1, 1), None: Tally(5, 5, 4), "B": Tally(9, 9)}
    assert [chart.camera for chart in camera_charts({MONDAY: day})] == [None, "busy", "B", "idle"]


@settings(derandomize=True, max_examples=60)
@given(st.integers(1, 10**6))
def test_the_tallest_bar_fits_and_fills_half_the_axis(count):
    (chart,) = camera_charts({MONDAY: {"A": Tally(count, count, count)}})
    assert 50 <= chart.days[0].flagged_height <= 100
    assert chart.most_percent == pytest.approx(100)
