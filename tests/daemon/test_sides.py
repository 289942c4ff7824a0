"""The side in the picture fills the eye, or is held against the one that is stated."""

import json
import shutil

import numpy as np
import pytest

import funduswatch
from tests.support.pictures import dicom, photograph, saved
from tests.support.service import Site

LEFT_EYE = photograph(560)
JPEG = saved(LEFT_EYE, "JPEG", quality=95)
# The same bytes three times, so that the service reuses a result that has the flag.
CASES = {
    "1_OD.jpg": (JPEG, "R", "path", ["eye_mismatch"]),
    "2.jpg": (JPEG, "L", "picture", []),
    "3_OS.jpg": (JPEG, "L", "path", []),
    "4.dcm": (dicom(LEFT_EYE, ImageLaterality="R"), "R", "dicom", ["eye_mismatch"]),
    "5.png": (saved(np.ascontiguousarray(LEFT_EYE[:, ::-1]), "PNG"), "R", "picture", []),
}


def test_the_service_records_the_side_of_each_arrival(tmp_path):
    site = Site(tmp_path)
    for name, (data, *_) in CASES.items():
        site.drop(name, data)
        if name == "1_OD.jpg":
            site.serve_once()
    site.serve_once()
    results = [json.loads(path.read_text()) for path in site.outbox.rglob("result.json")]
    assert {
        each["source"]["path"]: [each["eye"], each["eye_source"], each["quality"]["flags"]]
        for each in results
    } == {name: expected for name, (_, *expected) in CASES.items()}
    assert {each["models"]["landmarks"]["name"] for each in results} == {"landmarks"}
    flagged = json.loads(
        site.run("audit", "--flag", "eye_mismatch", "--eye", "R", "--format", "json")
    )
    assert {run["source_path"] for run in flagged} == {"1_OD.jpg", "4.dcm"}
    for folder in list(site.outbox.rglob("result.json")):
        shutil.rmtree(folder.parent)
    assert "replaced" not in site.run("republish")
    site.run("verify")


@pytest.mark.parametrize("name", CASES)
def test_the_library_gives_the_same_side(tmp_path, name):
    data, *expected = CASES[name]
    (tmp_path / name).write_bytes(data)
    found = funduswatch.analyse(tmp_path / name)
    assert [found.eye, found.eye_source, list(found.quality.flags)] == expected


def test_the_overlay_does_not_depend_on_the_stated_side(tmp_path):
    for side in "LR":
        funduswatch.analyse(dicom(LEFT_EYE, ImageLaterality=side)).save(tmp_path / side)
    assert len({(tmp_path / side / "overlay.jpg").read_bytes() for side in "LR"}) == 1
