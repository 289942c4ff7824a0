"""Folders below incoming with settings of their own."""

import json

import numpy as np
import pytest

from funduswatch.core.settings import SettingsError, load_settings
from tests.support.pictures import dicom, exif_with, photograph, saved
from tests.support.service import Site

RGB = photograph()
SIZE = f"{RGB.shape[1]}x{RGB.shape[0]}"
TURNS = {"upside_down": (0, 1), "mirrored": 1, "flipped": 0}
CAMERAS = {
    "north": {"name": "North", "patient_issuer": "north", "micrometres_per_pixel": {SIZE: 25.0}},
    "North\\Annexe/": {"patient_id_patterns": [r"id(?P<id>\d+)"], "micrometres_per_pixel": {}},
    "south": {"patient_issuer": "south", "skip_patterns": ["*_FA*"]},
    "unplugged": {"name": "Spare"},
} | {name: {"orientation": name} for name in TURNS}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    usual = {"patient_id_patterns": [r"(?P<id>\d+)_"], "micrometres_per_pixel": {SIZE: 24.0}}
    site = Site(tmp_path_factory.mktemp("cameras"), cameras=CAMERAS, **usual)
    data = saved(RGB, "JPEG", quality=95, exif=exif_with("2019:07:08 09:10:11", "CR-2"))
    for path in ("north/4711_a.jpg", "NORTH/annexe/id5.jpg", "northern/a.jpg", "south/1_FA.jpg"):
        site.drop(path, data)
    site.drop("south/a.dcm", dicom(RGB, PatientID="4711", IssuerOfPatientID="maker"))
    site.drop("other.dcm", dicom(RGB, PatientID="4711", IssuerOfPatientID="west"))
    site.drop("south/broken.jpg", b"not a picture")
    site.drop("blank.jpg", saved(RGB * 0, "JPEG", exif=exif_with("2018:01:02 03:04:05", "TRC")))
    for name, axes in TURNS.items():
        site.drop(f"{name}/1_OS.png", saved(np.flip(RGB, axes), "PNG"))
    site.serve_once()
    return site


def test_each_file_has_the_name_patient_and_scale_of_its_deepest_folder(site):
    query = "SELECT source_path, camera, patient_id, patient_issuer, scale_um_per_px "
    assert sorted(site.sql(query + "FROM measurements WHERE source_path LIKE 'north%'")) == [
        ("NORTH/annexe/id5.jpg", "North/Annexe", "5", None, None),
        ("north/4711_a.jpg", "North", "4711", "north", 25),
        ("northern/a.jpg", "CR-2", None, None, 24),
    ]
    record = site.record(site.rows("north/*")[0])
    assert (record["camera"], record["camera_model"]) == ("North", "CR-2")
    assert (record["taken_at"], record["taken_at_source"]) == ("2019-07-08T09:10:11", "exif")
    site.run("verify", "--recompute")


def test_equal_ids_from_different_clinics_stay_apart(site):
    issuers = site.sql(
        "SELECT patient_issuer FROM photographs WHERE patient_id = '4711' ORDER BY 1"
    )
    assert issuers == [("north",), ("south",), ("west",)]


def test_files_without_a_result_count_against_their_camera(site):
    query = "SELECT source_path, status, camera, taken_at FROM audit WHERE status != 'done'"
    assert sorted(site.sql(query)) == [
        ("blank.jpg", "rejected", "TRC", "2018-01-02T03:04:05"),
        ("south/1_FA.jpg", "skipped", "south", None),
        ("south/broken.jpg", "rejected", "south", None),
    ]


@pytest.mark.parametrize("orientation", TURNS)
def test_a_camera_that_turns_its_pictures_gets_the_right_side(site, orientation):
    record = site.record(site.rows(f"{orientation}/*")[0])
    assert record["anatomy"]["eye"] == "L"
    assert not site.rows(f"{orientation}/*")[0]["flags"]


def test_status_shows_each_cameras_last_arrival(site):
    found = json.loads(site.run("status", "--json", code=2))["last_arrivals"]
    latest = "SELECT camera, max(received_at) FROM photographs WHERE camera NOT NULL GROUP BY 1"
    assert found == dict(site.sql(latest)) | {"Spare": None}
    assert "Spare: nothing yet" in site.run("status", code=2)


def test_segment_follows_the_same_folders(site, tmp_path):
    site.run("segment", site.incoming, "--out", tmp_path, code=1)
    record = json.loads((tmp_path / "north/4711_a/result.json").read_text())
    assert (record["camera"], record["measurements"]["scale_um_per_px"]) == ("North", 25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[cameras."/srv/incoming/a"]', "must be a folder below incoming"),
        ("[cameras.'D:\\a']", "must be a folder below incoming"),
        ('[cameras.a]\n[cameras."A/"]', "given twice"),
        ("[cameras.a]\nworkers = 2", r"must stand above the first \[cameras\]"),
        ('[cameras.a]\norientation = "inverted"', "upside_down"),
        ('[cameras.a]\nmicrometres_per_pixel = { "9x9" = true }', "valid number"),
        ("[cameras.a]\ntaken_at_patterns = ['(?P<year>....)']", r"needs a group \(\?P<month>"),
    ],
)
def test_a_mistake_in_a_cameras_settings_is_named(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        load_settings(tmp_path / "site.toml")
