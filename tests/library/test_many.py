import csv
import json
import subprocess
import sys

import pytest

import funduswatch
from tests.support.pictures import dicom, photograph, saved

RGB = photograph()


@pytest.fixture
def study(tmp_path):
    files = {
        "p1/OD.png": saved(RGB[:, ::-1], "PNG"),
        "p2/scan.dcm": dicom(RGB),
        "p2/short.png": saved(RGB, "PNG")[:5000],
        "Thumbs.db": b"litter",
    }
    for name, data in files.items():
        (tmp_path / "study" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "study" / name).write_bytes(data)
    return tmp_path / "study"


def test_a_script_without_a_main_guard_gets_the_commands_rows(study, tmp_path):
    script = tmp_path / "rows.py"
    script.write_text(
        "import funduswatch, json\nprint(json.dumps(funduswatch.analyse_many('study', workers=2)))"
    )
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, check=True)
    assert b"3/3" in ran.stderr
    command = [sys.executable, "-m", "funduswatch", "segment", "study", "--out", "out"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    with (tmp_path / "out" / "results.csv").open(encoding="utf-8-sig") as file:
        expected = [row | {"result_dir": ""} for row in csv.DictReader(file)]
    rows = [
        {"result_dir": ""}
        | {key: "" if value is None else str(value) for key, value in row.items()}
        for row in json.loads(ran.stdout)
    ]
    assert rows == expected
    assert [row["status"] for row in rows] == ["done", "done", "rejected"]


def test_relative_paths_follow_a_change_of_folder(study, monkeypatch):
    names = ["OD.png", "scan.dcm"]
    for folder, reasons in (("p1", [None, "unreadable"]), ("p2", ["unreadable", None])):
        monkeypatch.chdir(study / folder)
        rows = funduswatch.analyse_many(names, workers=2, progress=False)
        assert [row["reason"] for row in rows] == reasons


def test_a_wrong_argument_is_one_error(study):
    with pytest.raises(ValueError, match=r"OD\.png: .* implausible"):
        funduswatch.analyse_many(study, micrometres_per_pixel=0.02, workers=1)
    with pytest.raises(funduswatch.ModelError):
        funduswatch.analyse_many(study, "unet")
