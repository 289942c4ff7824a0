import csv
import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import funduswatch
from funduswatch.cli.main import app
from funduswatch.pipeline import worker
from tests.support.pictures import dicom, photograph, ppm, saved

JPEG = saved(photograph(), "JPEG", quality=95)
OUTPUTS = {"mask.png", "fov.png", "probability.png", "disc.png", "overlay.jpg", "result.json"}
OUTPUTS |= {"segments.csv", "artery_vein.png"}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site.toml").touch()


def segment(*words):
    return CliRunner().invoke(app, ["segment", *words, "--out", "out", "--config", "site.toml"])


def table(tmp_path):
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["source_path"]: row for row in csv.DictReader(file)}


def write(tmp_path, files):
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)


def records(tmp_path):
    found = (tmp_path / "out").rglob("result.json")
    return {
        str(path.parent.relative_to(tmp_path / "out")): json.loads(path.read_bytes())
        for path in found
    }


def test_one_file_gives_the_librarys_mask_and_a_true_record(tmp_path):
    write(tmp_path, {"12_OD.jpg": JPEG})
    assert segment("12_OD.jpg").exit_code == 0
    folder, record = tmp_path / "out/12_OD", records(tmp_path)["12_OD"]
    assert {path.name for path in folder.iterdir()} == OUTPUTS
    mask = np.asarray(Image.open(folder / "mask.png"))
    np.testing.assert_array_equal(mask, funduswatch.segment(JPEG).mask * 255)
    assert record["source"]["sha256"] == hashlib.sha256(JPEG).hexdigest()
    assert (record["eye"], record["eye_source"], record["patient_id"]) == ("R", "path", None)
    assert record["vessel_px"] == np.count_nonzero(mask)
    assert record["outputs"].keys() == OUTPUTS - {"result.json"}
    for name, sha256 in record["outputs"].items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == sha256


def test_a_folder_is_done_past_bad_files_and_each_cause_is_named(tmp_path):
    files = {
        "in/a/eye.jpg": JPEG,
        "in/b/eye.ppm": ppm(photograph()),
        "in/b/eye-2.dcm": dicom(photograph()),
        "in/...jpg": JPEG,
        "in/Pr\udcfcfling \x1b[31m.jpg": JPEG,
        "in/half.jpg": JPEG[:9000],
        "in/text.jpg": b"Export failed",
        "in/report.pdf": b"%PDF-1.4",
        "in/x-infrared-1.jpg": JPEG,
        "in/@eaDir/thumb.jpg": JPEG,
        "in/._eye.jpg": JPEG,
        "site.toml": b'skip_patterns = ["*-INFRARED-*"]',
    }
    write(tmp_path, files)
    os.mkfifo("in/pipe.jpg")
    (tmp_path / "in/link.jpg").symlink_to("a/eye.jpg")
    done = segment("in", "in/a/eye.jpg", "absent.jpg")
    assert done.exit_code == 1
    assert {name: record["source"]["path"] for name, record in records(tmp_path).items()} == {
        "a/eye": "in/a/eye.jpg",
        "b/eye-2": "in/b/eye-2.dcm",
        "b/eye": "in/b/eye.ppm",
        "image": "in/...jpg",
        "Pr\udcfcfling \x1b[31m": "in/Pr\\xfcfling \x1b[31m.jpg",
    }
    for line in (
        "half.jpg: rejected (incomplete)",
        "text.jpg: rejected (not_an_image)",
        "report.pdf: skipped (document)",
        "x-infrared-1.jpg: skipped (skipped_by_name)",
        "pipe.jpg: skipped (not_a_regular_file)",
        "link.jpg: skipped (not_a_regular_file)",
        "absent.jpg: failed (unreadable)",
        "5 done, 1 failed, 2 rejected, 4 skipped",
    ):
        assert line in done.stdout
    assert "\x1b" not in done.stdout


def test_a_skipped_file_alone_is_no_error(tmp_path):
    write(tmp_path, {"notes.txt": b"Both eyes dilated"})
    assert segment("notes.txt").exit_code == 0


def test_a_second_run_redoes_only_what_changed_and_overwrites_nothing(tmp_path):
    write(tmp_path, {"eye.jpg": JPEG})
    segment("eye.jpg")
    first = records(tmp_path)
    assert "already done" in segment("eye.jpg").stdout
    write(tmp_path, {"eye.jpg": saved(photograph()[::-1], "JPEG")})
    segment("eye.jpg")
    assert records(tmp_path).keys() == {"eye", "eye-2"}
    assert records(tmp_path)["eye"] == first["eye"]


def test_results_within_the_searched_folder_are_not_taken_for_photographs(tmp_path):
    write(tmp_path, {"out/eye.jpg": JPEG})
    assert segment("out").stdout.endswith("1 done\n")
    assert segment("out").stdout.endswith("\n1 done\n")


def test_our_own_error_is_reported_without_its_text(tmp_path, monkeypatch):
    def fail(*arguments):
        raise KeyError("Prüfling")

    monkeypatch.setattr(worker, "process_image", fail)
    write(tmp_path, {"eye.jpg": JPEG})
    done = segment("eye.jpg")
    assert (done.exit_code, records(tmp_path)) == (1, {})
    assert "failed (internal_error)" in done.stdout
    assert "Prüfling" not in done.output


@pytest.mark.parametrize(
    ("cue", "reason"),
    [(b"CRASH", "worker_crashed"), (b"GREED", "out_of_memory"), (b"HANG", "timed_out")],
)
def test_one_file_has_the_bounds_and_the_reasons_of_the_service(tmp_path, cue, reason):
    write(tmp_path, {"eye.jpg": JPEG + cue, "site.toml": b"job_seconds = 2\nmax_attempts = 1"})
    command = ["-m", "tests.support.rigged", "segment", "eye.jpg", "--out", "out"]
    done = subprocess.run(
        [sys.executable, *command, "--config", "site.toml"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert (done.returncode, done.stderr.strip()) == (1, "")
    assert f"eye.jpg: failed ({reason})" in done.stdout


def test_one_jpeg_loads_no_slow_library(tmp_path):
    write(tmp_path, {"eye.jpg": JPEG})
    command = ["-X", "importtime", "-m", "funduswatch", "segment", "eye.jpg", "--out", "out"]
    done = subprocess.run(
        [sys.executable, *command, "--config", "site.toml"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numba" in loaded
    slow = {"pydicom", "highdicom", "sklearn", "skimage", "sqlalchemy", "funduswatch.workers.local"}
    assert not loaded & slow


@pytest.mark.parametrize("named", [["in"], ["in/p1", "in/p2"], ["in/p1/OD.jpg", "in/p2/OD.jpg"]])
def test_two_patients_files_of_one_name_keep_their_folders(tmp_path, named):
    write(tmp_path, {"in/p1/OD.jpg": JPEG, "in/p2/OD.jpg": JPEG})
    assert segment(*named).exit_code == 0
    found = {name: record["source"]["path"] for name, record in records(tmp_path).items()}
    assert found == {"p1/OD": "in/p1/OD.jpg", "p2/OD": "in/p2/OD.jpg"}


def test_a_result_never_takes_the_name_of_a_folder_of_results(tmp_path):
    write(tmp_path, {"in/a.jpg": JPEG, "in/a.b.jpg": JPEG, "in/a.b/eye.jpg": JPEG})
    assert segment("in").exit_code == 0
    assert records(tmp_path).keys() == {"a", "a.b-2", "a.b/eye"}


def test_the_table_has_a_row_for_every_file_through_later_runs(tmp_path):
    write(
        tmp_path, {"in/p1/scan.dcm": dicom(photograph()), "in/=bad.jpg": b"text", "more.jpg": JPEG}
    )
    assert "Patient TEST-0001.  Left eye." in segment("in").stdout
    first = table(tmp_path)
    bad, scan = first["in/=bad.jpg"], first["in/p1/scan.dcm"]
    assert (bad["status"], bad["reason"], bad["file_name"]) == (
        "rejected",
        "not_an_image",
        "'=bad.jpg",
    )
    assert (scan["result_dir"], scan["patient_id"], scan["eye"]) == ("p1/scan", "TEST-0001", "L")
    measured = records(tmp_path)["p1/scan"]["measurements"]
    assert {key: scan[key] for key in measured} == {
        key: "" if value is None else str(value) for key, value in measured.items()
    }
    assert "already done" in segment("in").stdout
    assert table(tmp_path) == first
    segment("more.jpg")
    assert table(tmp_path).keys() == {"in/p1/scan.dcm", "more.jpg"}


def test_somebodys_own_table_is_never_replaced(tmp_path):
    write(tmp_path, {"eye.jpg": JPEG, "out/results.csv": b"patient,grade\n1,2\n"})
    assert "Move it away" in segment("eye.jpg").output
    assert (tmp_path / "out/results.csv").read_bytes() == b"patient,grade\n1,2\n"
