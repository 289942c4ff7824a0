"""`forget` among issuers, corrections, notes, vessel maps and the flags that records give."""

import shutil

import pytest

from funduswatch.admin import misfiled
from funduswatch.core.errors import TransientError
from funduswatch.store import photographs
from funduswatch.store.accounts import add_account
from funduswatch.store.database import Database
from tests.support.pictures import dicom, photograph, saved
from tests.support.service import Site, traces

NORTH, SOUTH, PLAIN = (
    "north/P4711 Lovelace/OD.jpg",
    "south/P4711 Babbage/OD.jpg",
    "P4711 Doe/OD.jpg",
)
FIRST, SECOND, TWIN = "P303 Hopper/OS 1.jpg", "P303 Hopper/OS 2.jpg", "P404 Noether/OS.jpg"
SCAN, BROKEN = "north/Germain Sophie.dcm", "P505 Somerville/OD.jpg"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    cameras = {"north": {"patient_issuer": "North"}, "south": {"patient_issuer": "St Mary's"}}
    patterns = [r"(?P<id>P\d+) "]
    site = Site(tmp_path_factory.mktemp("visits"), patient_id_patterns=patterns, cameras=cameras)
    for number, path in enumerate([NORTH, SOUTH, PLAIN, FIRST, SECOND]):
        site.drop(path, saved(photograph(480 + 4 * number), "JPEG"))
    site.drop(TWIN, (site.incoming / FIRST).read_bytes())
    header = {"PatientID": "D-1776", "PatientName": "Germain^Sophie", "AccessionNumber": "ACC-99X"}
    site.drop(SCAN, dicom(photograph(), AcquisitionDateTime="20150304101530", **header))
    site.drop(BROKEN, b"the camera wrote an error here")
    site.serve_once()
    site.run("reprocess", "--model", "cascade@2", "--name", "Germain")
    with Database(site.state) as database, database.write() as connection:
        add_account(connection, database.layout, "grader", "Test Grader", "a long password", "test")
    return site


@pytest.fixture
def site(filled, tmp_path):
    return filled.copy_to(tmp_path / "site")


def current(site, path=None, run_id=None):
    query = "SELECT * FROM photographs WHERE source_path = ? OR run_id = ?"
    (row,) = site.query(query, path, run_id)
    return row


def correct(site, path, patient, reason="Misfiled"):
    run_id = current(site, path)["run_id"]
    site.run("correct", run_id, "--patient", patient, "--reason", reason)
    return run_id


def add_note(site, run_id, text, at="2020"):
    site.sql(
        f"INSERT INTO notes (run_id, user_id, at, text) VALUES ({run_id}, 1, '{at}', '{text}')"
    )


def forget(site, patient, *options, **how):
    return site.run("forget", "--patient", patient, *options, "--yes", **how)


def left_of(site, *texts):
    """Where the texts are, as written or as folded for searches, outside the stored originals."""
    forms = [form for text in texts for form in (text, text.lower())]
    found = [p for form in forms for top in (site.state, site.outbox) for p in traces(top, form)]
    return [path for path in found if "originals" not in path.parts]


def test_an_id_of_several_issuers_is_refused_and_each_patient_can_be_named(site):
    report = forget(site, "P4711", code=1)
    for choice in ("--issuer ''  (no issuer)", "--issuer North", "--issuer 'St Mary'\"'\"'s'"):
        assert choice in report
    assert "Nothing matches" in forget(site, "P4711", "--issuer", "north", code=1)
    assert site.audit("--status", "forgotten") == []
    assert "Other patients with this id stay" in forget(site, "P4711", "--issuer", "")
    forget(site, "P4711", "--issuer", "North")
    assert left_of(site, "Lovelace", "P4711 Doe") == []
    assert [run["source_path"] for run in site.audit("--patient", "P4711")] == [SOUTH]
    assert "issuer: St Mary's" in forget(site, "P4711")
    assert left_of(site, "P4711") == []
    site.run("forget", "--run", 1, "--issuer", "North", code=2)
    site.run("verify")


def test_another_issuers_result_that_no_record_knows_is_refused_too_and_stays(site, tmp_path):
    shutil.copytree(site.outbox / current(site, SOUTH)["result_dir"], tmp_path / "copy")
    for issuer in ("", "St Mary's"):
        forget(site, "P4711", "--issuer", issuer)
    shutil.move(tmp_path / "copy", site.outbox)
    assert "Several patients" in forget(site, "P4711", code=1)
    forget(site, "P4711", "--issuer", "North")
    assert (site.outbox / "copy/result.json").exists()


def test_dates_notes_corrections_maps_and_comparisons_go_with_the_patient(site):
    run_id = current(site, SCAN)["run_id"]
    right = ("--patient", "P303", "--issuer", "", "--eye", "L")
    site.run("correct", run_id, *right, "--reason", "Booked as Sophie by mistake")
    site.serve_once()
    add_note(site, run_id, "Grace blinks")
    with Database(site.state) as database, database.read() as connection:
        data = photographs.read_map(connection, run_id)
    pieces = [data[at : at + 24] for at in range(0, len(data) - 24, 100)]
    assert sum(piece in site.settings.database.read_bytes() for piece in pieces) > len(pieces) / 2
    assert site.sql("SELECT count(*) FROM comparisons") != [(0,)]
    forget(site, "P303")
    assert left_of(site, "P303", "Hopper", "Grace", "Sophie", "D-1776", "2015-03-04") == []
    stored = b"".join(path.read_bytes() for path in site.state.glob("funduswatch.db*"))
    assert not any(piece in stored for piece in pieces)
    for table in ("comparisons", "corrections", "comparison_queue"):
        assert site.sql(f"SELECT count(*) FROM {table}") == [(0,)]
    site.run("verify")


def test_the_flags_that_an_erased_photograph_caused_are_taken_back(site):
    assert "two_patients" in current(site, TWIN)["flags"]
    second = current(site, SECOND)["run_id"]
    site.sql(f"UPDATE runs SET flags = 'not_same_eye' WHERE id = {second}")
    site.run("forget", "--file", FIRST, "--yes")
    assert "two_patients" not in (current(site, TWIN)["flags"] or "")
    site.serve_once()
    assert current(site, SECOND)["flags"] is None
    assert site.sql("SELECT count(*) FROM comparisons") == [(0,)]


def test_a_photograph_that_was_corrected_away_stays_without_the_patient(site):
    outbox = site.outbox
    shutil.copytree(outbox / current(site, SCAN)["result_dir"], outbox / "for the doctor")
    run_id = correct(site, SCAN, "P808", "This is not Sophie")
    add_note(site, run_id, "Sophie blinks")
    add_note(site, run_id, "Was under d-1776", at="9999")
    add_note(site, run_id, "Drusen", at="9999")
    (outbox / current(site, SCAN)["result_dir"]).rename(outbox / "seen")
    report = forget(site, "D-1776")
    assert "Took the patient out of 1 corrected photograph" in report
    for stays in (site.incoming / SCAN, site.state / "originals"):
        assert str(stays) in report.partition("can still name this one")[2]
    row = current(site, run_id=run_id)
    assert (row["patient_id"], row["source_path"]) == ("P808", f"north/erased-{run_id}")
    assert row["taken_at"] == "2015-03-04T10:15:30"
    assert site.sql("SELECT text FROM notes WHERE text NOT NULL") == [("Drusen",)]
    site.run("reprocess", "--model", "cascade@1", "--patient", "P808")
    site.serve_once()
    assert left_of(site, "D-1776", "Germain", "Sophie", "ACC-99X") == []
    assert "Nothing matches" in forget(site, "D-1776", code=1)
    site.run("verify")


@pytest.mark.parametrize("fate", ["in place", "deleted", "expired"])
def test_a_path_that_named_the_patient_goes_whatever_became_of_the_result(site, fate):
    row = current(site, TWIN)
    if fate != "in place":
        shutil.rmtree((site.outbox / row["result_dir"]).parent)
    if fate == "expired":
        site.sql(f"INSERT INTO expired_results VALUES ({row['run_id']})")
    correct(site, TWIN, "P303")
    assert ("no longer in the outbox" in forget(site, "P404")) == (fate == "deleted")
    site.run("republish")
    assert "every matching photograph the identity" in site.run("reidentify", "--yes")
    assert current(site, run_id=row["run_id"])["eye"] == "L"
    assert left_of(site, "P404", "Noether") == []
    site.run("verify")


def test_a_corrected_rejection_loses_its_notice(site):
    run_id = correct(site, BROKEN, "P303")
    forget(site, "P505")
    assert current(site, run_id=run_id)["status"] == "rejected"
    assert left_of(site, "P505", "Somerville") == []
    site.run("verify")


def test_a_slip_in_a_correction_costs_the_photograph_no_path(site):
    correct(site, SECOND, "P909", "Is Ida")
    run_id = correct(site, SECOND, "P303", "Not P909 after all")
    assert "can still name" not in forget(site, "P909")
    assert current(site, SECOND)["run_id"] == run_id
    assert left_of(site, "P909", "Is Ida") == []
    site.run("verify")


def test_a_former_patient_of_another_issuer_makes_the_id_ambiguous(site):
    for issuer in ("", "North"):
        forget(site, "P4711", "--issuer", issuer)
    correct(site, SOUTH, "P1")
    correct(site, FIRST, "P4711")
    assert "Several patients" in forget(site, "P4711", code=1)


def test_a_photograph_that_is_in_work_or_cannot_be_rewritten_is_left_for_a_second_try(
    site, monkeypatch
):
    def refuse(*_arguments):
        raise TransientError("The outbox is read-only.")

    run_id = correct(site, TWIN, "P303")
    site.sql(f"UPDATE runs SET staged_status = 'done' WHERE id = {run_id}")
    assert f"Run {run_id} still names the patient" in forget(site, "P404", code=1)
    site.sql(f"UPDATE runs SET staged_status = NULL WHERE id = {run_id}")
    with monkeypatch.context() as patch:
        patch.setattr(misfiled, "amend_results", refuse)
        forget(site, "P404", code=1)
    forget(site, "P404")
    assert left_of(site, "P404", "Noether") == []
    site.run("verify")


def test_a_photograph_that_is_corrected_while_the_operator_reads_is_not_erased(site, monkeypatch):
    monkeypatch.setattr("typer.confirm", lambda *_, **__: correct(site, SECOND, "P606"))
    assert "meanwhile" in site.run("forget", "--patient", "P303", code=1)
    assert site.audit("--status", "forgotten") == []
