import io
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from funduswatch.core.settings import Settings
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.imaging.formats.exif import read_exif_time
from funduswatch.pipeline.dates import dicom_time, exif_time, typed_time
from funduswatch.pipeline.naming import PathRules
from tests.support.pictures import exif_with, photograph, saved

DAY = r"(?P<year>\d{4})-?(?P<month>\d\d)-?(?P<day>\d\d)"


@pytest.mark.parametrize(
    ("read", "text", "expected"),
    [
        (dicom_time, "20150304101530.123456", "2015-03-04T10:15:30"),
        (dicom_time, "20150304101530-0500", "2015-03-04T10:15:30-05:00"),
        (dicom_time, "201503041015", "2015-03-04T10:15:00"),
        (dicom_time, "2015.03.0410:15:30", "2015-03-04T10:15:30"),
        (dicom_time, "20150304", "2015-03-04"),
        (dicom_time, "20150304+0100", "2015-03-04"),
        (dicom_time, "20150304251530", "2015-03-04"),
        (dicom_time, "201503", None),
        (dicom_time, "20150230", None),
        (dicom_time, "19000101000000", None),
        (dicom_time, "29990101", None),
        (dicom_time, None, None),
        (exif_time, "2019:07:08 09:10:11", "2019-07-08T09:10:11"),
        (exif_time, "2019:07:08 09:10:11+02:00", "2019-07-08T09:10:11+02:00"),
        (exif_time, "2019:07:08 09:10:11:", "2019-07-08T09:10:11"),
        (exif_time, "0000:00:00 00:00:00", None),
        (exif_time, "2000:01:01 00:03:12", None),
        (typed_time, " 2019-07-08 09:10", "2019-07-08T09:10:00"),
        (typed_time, "2000-01-01", "2000-01-01"),
        (typed_time, "2019-07-08T25:00", None),
        (typed_time, "08/07/2019", None),
    ],
)
def test_a_time_is_read_as_far_as_it_is_known(read, text, expected):
    assert read(text) == expected


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("0123456789:.+- T\u0663", max_size=30))
def test_any_text_gives_iso_8601_or_nothing(text):
    for time in filter(None, (read(f"2015{text}") for read in (dicom_time, exif_time, typed_time))):
        assert datetime.fromisoformat(time).isoformat().startswith(time)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_gives_the_time_of_the_shot_and_never_that_of_an_edit(kind):
    edited = Image.Exif()
    edited[ExifTags.Base.DateTime] = "2026:01:02 03:04:05"
    for tags, expected in [
        (exif_with("2019:07:08 09:10:11"), "2019:07:08 09:10:11"),
        (edited, None),
    ]:
        data = saved(photograph(128), kind, exif=tags.tobytes())
        assert decode_image(data).exif_time == read_exif_time(io.BytesIO(data)) == expected


def test_the_header_comes_before_exif_and_exif_before_the_path():
    rules, shot = PathRules(taken_at_patterns=(DAY,)), "2019:07:08 09:10:11"
    found = [
        rules.identify("2020-01-31/a", DicomMetadata(acquired_at=header), exif)
        for header, exif in [("20150304", shot), ("", shot), (None, "1970:01:01 00:00:00")]
    ]
    assert [(each.taken_at, each.taken_at_source) for each in found] == [
        ("2015-03-04", "dicom"),
        ("2019-07-08T09:10:11", "exif"),
        ("2020-01-31", "path"),
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("2020-01-31/20200131_1405.jpg", "2020-01-31T14:05:00"),
        ("Doe_19600502/20200131.jpg", None),
        ("20201341.jpg", None),
        ("eye.jpg", None),
    ],
)
def test_dates_in_a_path_must_agree(path, expected):
    patterns = (DAY, DAY + r"_(?P<hour>\d\d)(?P<minute>\d\d)")
    assert PathRules(taken_at_patterns=patterns).identify(path, None).taken_at == expected


def test_without_a_pattern_no_date_is_guessed_from_a_path():
    assert PathRules.from_settings(Settings()).identify("20200131_OD.jpg", None).taken_at is None
