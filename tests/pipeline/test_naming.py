import pytest
from pydantic import ValidationError

from funduswatch.core.settings import Settings
from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.pipeline.identity import Identity
from funduswatch.pipeline.naming import PathRules


@pytest.mark.parametrize(
    ("path", "eye"),
    [
        ("20260102_4711_R_012.JPG", "R"),
        ("day/4711_20260102_L_Color.jpg", "L"),
        ("Doe_Jane_19500101_20260102_1010_IMAGEnetR4_Image_OD_1.2.3.tiff", "R"),
        ("OS_Jane_19500101_20260102_1010_IMAGEnetR4_Image_OD_1.2.3.tiff", "R"),
        ("4711-Doe-Jane-right-0-visible-1-image.jpg", "R"),
        ("10_left.jpeg", "L"),
        ("Doe OS.jpg", "L"),
        ("OS.jpg", "L"),
        ("4711/OD/1.jpg", "R"),
        ("ROSS_WOOD_12.jpg", None),
        ("VAN_OS_JAN.jpg", None),
        ("Os_Jan.jpg", None),
        ("Doe_R_19500101.jpg", None),
        ("4711_R_Doe.jpg", None),
        ("1234567L.jpg", None),
        ("Wright_copyright.jpg", None),
        ("left to do/1.jpg", None),
        ("4711_OD_OS.jpg", None),
        ("OD/4711_left.jpg", None),
        ("JAN_OS_19500101.jpg", None),
        ("JAN_OS.jpg", None),
        ("Jan_OS_1950-01-01.jpg", None),
        ("JAN_PIETER_OS_01.01.1950.jpg", None),
        ("4711_OS_JAN.jpg", None),
        ("OS_19500101.jpg", None),
        ("Right_Anna_001.jpg", None),
        ("Anna_Right_001.jpg", None),
        ("4711_RIGHT_Anna.jpg", None),
        ("right_anna_001.jpg", None),
        ("4711_upper_left.jpg", None),
        ("Doe_Jane_Lower-Right.jpg", None),
        ("4711_left_gaze.jpg", None),
        ("4711_both_left_first.jpg", None),
        ("Right_Anna_001_OS.jpg", "L"),
        ("JAN_OS_19500101_OD.jpg", "R"),
        ("4711_OD_upper_left.jpg", "R"),
        ("Anna Doe right eye.jpg", "R"),
        ("DOE_JANE_OS_20260102.jpg", "L"),
        ("Doe_Jane_OD_19500101.jpg", "R"),
        ("4711_OS_20150102_Macula.jpg", "L"),
        ("IMG_OD_0001.jpg", "R"),
        ("fundus_left.png", "L"),
        ("left_superior_1.png", "L"),
        ("4711_R.jpg", "R"),
    ],
)
def test_the_default_patterns_find_the_eye_and_never_guess(path, eye):
    assert PathRules().identify(path, None) == Identity(None, None, eye, eye and "path")


def test_a_sites_patterns_replace_the_defaults():
    rules = PathRules.from_settings(
        Settings(
            eye_patterns=["_(?P<right>rechts)_"],
            patient_id_patterns=[r"^(?P<id>\d+)/", r"pat(?P<id>\d+)"],
        )
    )
    assert rules.identify("007/a_rechts_OS.jpg", None) == Identity("007", "path", "R", "path")
    assert rules.identify("007/pat008_OS.jpg", None) == Identity()


def test_the_header_comes_before_the_path():
    rules = PathRules(patient_id_patterns=(r"^(?P<id>\d+)",))
    assert rules.identify("7_OD.dcm", DicomMetadata("9", eye="L")) == Identity(
        "9", "dicom", "L", "dicom"
    )
    assert rules.identify("7_OD.dcm", DicomMetadata()) == Identity("7", "path", "R", "path")


def test_a_header_that_gives_both_sides_is_not_overruled_by_the_path():
    assert PathRules().identify("7_OD.dcm", DicomMetadata(is_eye_ambiguous=True)) == Identity()


@pytest.mark.parametrize(
    ("path", "is_skipped"), [("oct/a/1.jpg", True), ("day/IR_1.jpg", True), ("day/1.jpg", False)]
)
def test_skip_patterns_match_the_path_or_the_name_in_any_case(path, is_skipped):
    assert bool(PathRules(skip_patterns=("OCT/*", "ir_*")).skip(path)) == is_skipped


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"patient_id_patterns": [r"(\d+)"]}, "needs a group"),
        ({"eye_patterns": ["(?P<left>"]}, "not a regular expression"),
        ({"micrometres_per_pixel": {"3504x2336": 0.004}}, "greater than"),
        ({"cluster_scheduler": "tcp://scheduler:8786"}, "tls://"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_the_cause(setting, message):
    with pytest.raises(ValidationError, match=message):
        Settings(**setting)
