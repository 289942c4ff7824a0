import pytest
from pydantic import ValidationError

from funduswatch.analysis.naming import Identity, PathRules
from funduswatch.imaging.dicom.facts import DicomFacts
from funduswatch.settings import Settings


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
    assert rules.identify("7_OD.dcm", DicomFacts("9", eye="L")) == Identity(
        "9", "dicom", "L", "dicom"
    )
    assert rules.identify("7_OD.dcm", DicomFacts()) == Identity("7", "path", "R", "path")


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
