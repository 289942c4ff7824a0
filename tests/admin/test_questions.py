import time
from datetime import UTC, datetime

import pytest

from funduswatch.admin.filters import FilterError, parse_filter


@pytest.fixture
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield datetime(2027, 3, 29, 0, 30).astimezone()
    time.tzset()


@pytest.mark.parametrize(
    ("key", "text", "utc"),
    [
        ("since", "today", "2027-03-28 22:00"),
        ("since", "Yesterday", "2027-03-27 23:00"),
        ("until", "yesterday", "2027-03-28 22:00"),
        ("until", "2027-01-31", "2027-01-31 23:00"),
        ("since", "2027-01-31 14:00", "2027-01-31 13:00"),
        ("since", "2027-01-31T14:00Z", "2027-01-31 14:00"),
        ("since", "7d", "2027-03-21 22:30"),
    ],
)
def test_times_are_the_sites_own_across_a_clock_change(berlin, key, text, utc):
    moment = getattr(parse_filter({key: text}, berlin), key)
    assert moment == datetime.fromisoformat(utc).replace(tzinfo=UTC)


def test_words_are_read_as_people_type_them():
    wanted = parse_filter({"eye": "OD", "status": "Rejected, failed", "flag": "too dark"})
    assert (wanted.eye, wanted.status, wanted.flag) == ("R", ("rejected", "failed"), "too_dark")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"since": "01/02/2027"}, "Write 2027-01-31"),
        ({"since": "99999999999d"}, "Cannot read"),
        ({"until": "9999-12-31"}, "Cannot read"),
        ({"since": "2027-02-01", "until": "2027-01-01"}, "ends before"),
        ({"status": "ok"}, "Choose from: waiting"),
        ({"patient": " "}, "empty"),
        ({"name": "x" * 5000}, "too long"),
    ],
)
def test_a_filter_that_cannot_be_read_is_refused(typed, message):
    with pytest.raises(FilterError, match=message):
        parse_filter(typed)
