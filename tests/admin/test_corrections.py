"""Correcting a photograph's patient, eye or date, by hand or by reading its path again."""

import json
import os
import shutil

import pytest

from funduswatch.delivery.destination import Destination
from funduswatch.store import corrections
from funduswatch.store.database import Database
from tests.support.pictures import dicom, photograph, saved
from tests.support.service import Site, files_in, traces

SCAN, TYPO, MENDED = "Doe Jane/scan.dcm", "P101/OS.jpg", "P110/OS.jpg"
UNMATCHED = "q7 2020-01-31/OS.jpg"
WHY = ("--reason", "Filed under the sister, Zelda")


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("filled"), patient_id_patterns=[r"^(?P<id>P\d+)/"])
    header = {"PatientID": "D1", "PatientName": "Doe^Jane", "AcquisitionDateTime": "20150304101530"}
    site.drop(SCAN, dicom(photograph(), **header))
    site.drop(TYPO, saved(photograph(484), "JPEG"))
    site.drop(UNMATCHED, saved(photograph(488), "JPEG"))
    site.serve_once()
    (site.incoming / "P101").rename(site.incoming / "P110")
    site.serve_once()
    site.run("reprocess", "--model", "cascade@2", "--name", "scan")
    return site


@pytest.fixture
def site(filled, tmp_path):
    return filled.copy_to(tmp_path / "site")


def current(site, path):
    (row,) = site.query("SELECT * FROM photographs WHERE source_path = ?", path)
    return row


def correct(site, path, *options, **how):
    return site.run("correct", current(site, path)["run_id"], *options, *WHY, **how)


def assert_agrees(site):
    for row in site.query("SELECT * FROM photographs WHERE result_dir NOT NULL"):
        keys = ("patient_id", "patient_issuer", "eye", "taken_at")
        assert [site.record(row)[key] for key in keys] == [row[key] for key in keys]
    site.assert_sound()
    site.run("verify")


def test_a_trial_leaves_the_current_result_and_a_published_run_replaces_it(site):
    first = current(site, SCAN)
    assert (len(site.rows()), first["run_id"]) == (5, first["arrival_id"])
    assert (first["taken_at"], first["taken_at_source"]) == ("2015-03-04T10:15:30", "dicom")
    site.run("reprocess", "--model", "cascade@2", "--publish")
    assert site.sql("SELECT model, count(*) FROM photographs") == [("cascade@2", 4)]
    assert site.sql("SELECT sum(arrived), sum(done) FROM daily_summary") == [(4, 4)]
    assert "two_patients" in current(site, TYPO)["flags"]
    assert_agrees(site)


def test_another_patients_dicom_is_withdrawn_and_stays_so(site):
    mask = site.output(SCAN, "mask.png").read_bytes()
    assert "patient D1 to D/2" in correct(site, SCAN, "--patient", " D/2 ")
    assert {(row["patient_id"], row["patient_name"]) for row in site.rows(SCAN)} == {("D/2", None)}
    assert current(site, SCAN)["result_dir"].startswith("corrected/D%2F2/OS_")
    assert site.output(SCAN, "mask.png").read_bytes() == mask
    assert not (site.outbox / "Doe Jane").exists()
    assert "another patient" in site.record(current(site, SCAN))["notes"][-1]
    event = site.query("SELECT * FROM history WHERE kind = 'corrected'")[0]
    assert (event["detail"], event["reason"]) == ("patient_id", WHY[1])
    assert json.loads(event["earlier"])["patient_id"] == "D1"
    assert event["actor"] != "service"
    assert_agrees(site)

    shutil.rmtree(site.outbox / "corrected")
    site.run("republish")
    site.run("reprocess", "--model", "cascade@2", "--name", "scan", "--publish")
    assert current(site, SCAN)["result_dir"].startswith("corrected/D%2F2/OS_")
    for folder in (site.outbox, site.state / "results"):
        assert [*folder.rglob("*.dcm"), *traces(folder, "Doe^Jane")] == []
    assert_agrees(site)

    site.run("forget", "--patient", "D/2", "--yes")
    assert traces(site.state, "Zelda") == []


@pytest.mark.parametrize(
    ("options", "is_kept"),
    [(("--eye", "od"), False), (("--taken-at", "2016-01-02"), False), (("--issuer", "x"), True)],
)
def test_dicom_objects_stay_only_if_they_state_nothing_else(site, options, is_kept):
    correct(site, SCAN, *options)
    assert site.output(SCAN, "report.dcm").exists() == is_kept
    assert current(site, SCAN)["patient_name"] == "Doe^Jane"
    assert_agrees(site)


def test_the_side_is_checked_against_the_picture_again(site):
    correct(site, TYPO, "--eye", "R")
    assert current(site, TYPO)["flags"] == "eye_mismatch,two_patients"
    correct(site, TYPO, "--eye", "L")
    assert current(site, TYPO)["flags"] == "two_patients"
    assert_agrees(site)


@pytest.mark.parametrize("settling", [("--patient", "P110"), ("--patient", "")])
def test_the_same_bytes_under_two_patients_are_flagged_until_that_is_settled(site, settling):
    assert [current(site, path)["flags"] for path in (TYPO, MENDED)] == ["two_patients"] * 2
    correct(site, TYPO, *settling)
    assert [current(site, path)["flags"] for path in (TYPO, MENDED)] == [None] * 2
    assert not (site.outbox / "P101").exists()
    assert_agrees(site)


def test_a_mended_pattern_is_applied_without_segmenting_and_spares_corrections(site):
    correct(site, TYPO, "--patient", "P110")
    attempts, folder = site.sql("SELECT * FROM attempts"), current(site, UNMATCHED)["result_dir"]
    site.configure(
        patient_id_patterns=[r"^(?P<id>[Pq]\d+)"],
        taken_at_patterns=[r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"],
    )
    assert "patient unknown to q7" in site.run("reidentify", typed="n\n", code=1)
    assert current(site, UNMATCHED)["patient_id"] is None
    assert "Changed 1 photograph" in site.run("reidentify", "--yes")
    row = current(site, UNMATCHED)
    assert (row["patient_id"], row["taken_at"], row["result_dir"]) == ("q7", "2020-01-31", folder)
    assert current(site, TYPO)["patient_id"] == "P110"
    assert site.sql("SELECT * FROM attempts") == attempts
    assert "the identity that it has" in site.run("reidentify")
    assert_agrees(site)


def test_the_service_rewrites_what_was_corrected_while_the_outbox_was_away(site):
    site.outbox.rename(site.root / "away")
    assert "the outbox is not yet" in correct(site, SCAN, "--patient", "D2", code=1)
    (site.root / "away").rename(site.outbox)
    assert "OUTDATED result" in site.run("verify", code=1)
    site.serve_once()
    assert_agrees(site)


@pytest.mark.parametrize(
    ("owner", "step"),
    [(Destination, "replace"), (Destination, "move"), (corrections, "mark_amended")],
)
def test_a_crash_at_any_step_is_finished_later(site, monkeypatch, owner, step):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(owner, step, lambda *_: 1 / 0)
        correct(site, SCAN, "--patient", "D2")
    site.serve_once()
    assert current(site, SCAN)["result_dir"].startswith("corrected/D2/")
    assert_agrees(site)


def test_a_result_that_staff_moved_is_found_and_one_that_they_took_is_named(site):
    (site.outbox / "P101").rename(site.outbox / "seen")
    correct(site, TYPO, "--patient", "P110")
    assert_agrees(site)
    shutil.rmtree(site.outbox / "Doe Jane")
    assert "No longer in the outbox" in correct(site, SCAN, "--eye", "R")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act for another user")
def test_what_root_writes_belongs_to_the_services_user(site):
    for path in site.root.rglob("*"):
        os.chown(path, 4711, 4711)
    correct(site, SCAN, "--patient", "D2")
    written = [*site.outbox.rglob("*"), *(site.state / "results").rglob("*")]
    assert {path.stat().st_uid for path in written} == {4711}


def test_a_correction_outlives_the_loss_of_the_database(site):
    site.run("backup")
    correct(site, SCAN, "--patient", "D2", "--taken-at", "2016-01-02")
    shutil.rmtree(site.state)
    site.run("restore", *(site.root / "backups").iterdir())
    site.serve_once()
    assert (current(site, SCAN)["patient_id"], current(site, SCAN)["taken_at"][:4]) == (
        "D2",
        "2016",
    )
    assert_agrees(site)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--eye", "both"), "L or R"),
        (("--taken-at", "04/03/2015"), "2026-03-31"),
        (("--taken-at", "2999-01-01"), "up to today"),
        (("--patient", "a\x1b[2Jb"), "no hidden ones"),
        (("--patient", "D1"), "Nothing would change"),
        (("--patient", "D2", "999"), "no run 999"),
        (("--patient", "D2", str(2**70)), "no run"),
    ],
)
def test_a_mistake_changes_nothing(site, options, message):
    before = site.rows(), files_in(site.outbox)
    assert message in correct(site, SCAN, *options, code=1)
    assert (site.rows(), files_in(site.outbox)) == before


def test_a_falsified_record_cannot_be_made_to_look_sound(site):
    site.sql("UPDATE results SET measurements = json_set(measurements, '$.avr', 9)")
    assert "is altered" in correct(site, SCAN, "--eye", "R", code=1)


def test_a_photograph_that_is_being_worked_on_must_wait(site):
    site.sql("UPDATE runs SET status = 'running' WHERE id != arrival_id")
    with Database(site.state) as database, database.write() as connection:
        arrival_id = current(site, SCAN)["arrival_id"]
        with pytest.raises(corrections.BusyError):
            corrections.correct(connection, arrival_id, {"eye": "R"}, "nurse", "wrong side")
