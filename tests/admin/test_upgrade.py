"""A site that the released program has filled, opened by today's."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from funduswatch.core.clock import utc_now
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.sample import sample_dicom
from tests.support.clinic import PATIENT_PATTERNS, arrivals, photograph
from tests.support.pictures import dicom, exif_with, saved
from tests.support.released import released_source
from tests.support.service import Site, files_in, traces

SCAN = "Lovelace Ada/scan.dcm"
VIEWS = ("audit", "measurements", "provenance", "output_files", "history", "daily_summary")


def view_rows(clinic):
    with closing(sqlite3.connect(clinic.settings.database)) as database:
        database.row_factory = sqlite3.Row
        views = (*VIEWS, "model_versions")
        return {view: list(map(dict, database.execute(f"SELECT * FROM {view}"))) for view in views}


@pytest.fixture(scope="module")
def released(tmp_path_factory, retina, pytestconfig):
    source = released_source(pytestconfig.cache.mkdir("released"))
    periods = {"processed": "processed", "keep_results_days": 30}
    clinic = Site(
        tmp_path_factory.mktemp("released"), patient_id_patterns=PATIENT_PATTERNS, **periods
    )

    def run(*words, **variables):
        clinic.spawn(*words, PYTHONPATH=str(source), **variables)

    clinic.drop("failed.dcm", sample_dicom(photograph(retina), "P300", "Failed^Fay"))
    run("serve", "--once", FUNDUSWATCH_JOB_SECONDS="0.001", FUNDUSWATCH_MAX_ATTEMPTS="1")
    files = arrivals(retina) | {
        "IMG0001.dcm": sample_dicom(photograph(retina, 420), "P200", "Babbage^Charles"),
        "P700_exif.jpg": saved(
            photograph(retina, 432), "JPEG", exif=exif_with("2019:07:08 09:10:11")
        ),
        "2020-01-31/P700_path.jpg": encode_jpeg(photograph(retina, 436)),
        "issued.dcm": dicom(
            photograph(retina, 440), IssuerOfPatientID="north", StudyDate="20150304"
        ),
        "half.jpg": encode_jpeg(photograph(retina, 412))[:9000],
        "P400_erased.jpg": encode_jpeg(photograph(retina, 416)),
        "P500_old.jpg": encode_jpeg(photograph(retina, 424)),
    }
    for name, data in files.items():
        clinic.drop(name, data)
    run("serve", "--once")
    clinic.drop("IMG0001.dcm", sample_dicom(photograph(retina, 428), "P600", "Somerville^Mary"))
    run("serve", "--once")
    run("reprocess", "--model", "cascade@1", "--name", "scan")
    run("reprocess", "--model", "cascade@1", "--name", "P1000", "--publish")
    run("forget", "--patient", "P400", "--yes")
    run("backup")
    run("reprocess", "--model", "cascade@1", "--name", "=1", "--no-wait")
    old = "UPDATE runs SET finished_at = ? WHERE id = ?"
    ((run_id, finished_at),) = clinic.sql(
        "SELECT run_id, finished_at FROM audit WHERE patient_id = 'P500'"
    )
    clinic.sql(old, utc_now(-40 * 86400), run_id)
    run("forget", "--expired", "--yes")
    clinic.sql(old, finished_at, run_id)
    assert clinic.sql("SELECT * FROM alembic_version") == [("0002",)]
    return clinic


@pytest.fixture
def clinic(released, tmp_path):
    return released.copy_to(tmp_path / "clinic")


def test_every_record_and_file_is_as_it_was_and_the_service_carries_on(clinic, retina):
    before, outbox = view_rows(clinic), files_in(clinic.root / "outbox")
    assert {row["status"] for row in before["audit"]} >= {
        "done",
        "queued",
        "rejected",
        "waiting",
        "forgotten",
    }
    clinic.run("models", "activate", "cascade@2")
    for view, rows in view_rows(clinic).items():
        kept = [{key: row[key] for key in before[view][0]} for row in rows[: len(before[view])]]
        assert kept == before[view], view
    clinic.run("verify", "--recompute", "--sample", "20")

    clinic.drop("half.jpg", encode_jpeg(photograph(retina, 412)))
    clinic.serve_once()
    assert len(clinic.audit()) == len(before["audit"])
    assert json.loads(clinic.run("models", "show", "landmarks", "--json"))["activations"]
    assert clinic.output("half.jpg", "disc.png").exists()
    assert clinic.output("half.jpg", "artery_vein.png").exists()
    assert (clinic.row("half.jpg")["status"], clinic.row("half.jpg")["model"]) == (
        "done",
        "cascade@2",
    )
    assert (clinic.row("=1+1.jpg")["status"], clinic.row("=1+1.jpg")["model"]) == (
        "done",
        "cascade@1",
    )
    assert files_in(clinic.root / "outbox").items() >= outbox.items()
    clinic.run("verify")


def test_its_backup_restores_and_its_results_are_rebuilt_with_the_same_masks(clinic):
    outbox = clinic.root / "outbox"
    masks = {path: data for path, data in files_in(outbox).items() if path.name == "mask.png"}
    for folder in ("state", "outbox"):
        shutil.rmtree(clinic.root / folder)
    clinic.run("restore", *(clinic.root / "backups").iterdir())
    clinic.run("republish")
    clinic.run("verify")
    # Today's calibres differ from the first version's, so each result is a new run's.
    rebuilt = files_in(outbox)
    assert {data for path, data in rebuilt.items() if path.name == "mask.png"} >= {*masks.values()}
    versions = "SELECT measurements_version FROM measurements WHERE source_path = ? ORDER BY run_id"
    assert clinic.sql(versions, "IMG0001.dcm") == [(1,), (1,), (2,), (2,)]
    name = next(p for p in rebuilt if p.match("IMG0001.dcm_*/result.json"))
    record = json.loads(rebuilt[name])
    assert record["unmeasured"]["crae"] == "no_disc"
    assert record["model"]["version"] == "2"


def test_its_patients_can_be_forgotten_wherever_it_left_their_files(clinic):
    assert clinic.sql("SELECT patient_id FROM audit WHERE source_path = 'failed.dcm'") == [(None,)]
    assert "failed.dcm" in clinic.run("forget", "--patient", "P300", "--yes")
    report = clinic.run("forget", "--patient", "P600", "--yes")
    assert "processed/IMG0001-2.dcm" in report
    assert "processed/IMG0001.dcm" not in report
    for name in ("Failed^Fay", "Somerville"):
        assert traces(clinic.root / "state", name) + traces(clinic.root / "outbox", name) == []
    clinic.run("verify")


def test_its_photographs_get_their_dates_and_can_be_corrected(clinic):
    outbox = files_in(clinic.outbox)
    clinic.configure(taken_at_patterns=[r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"])
    clinic.serve_once()
    query = (
        "SELECT taken_at, taken_at_source, patient_issuer FROM photographs WHERE source_path = ?"
    )
    paths = ("issued.dcm", "P700_exif.jpg", "2020-01-31/P700_path.jpg", "P1000_OS.jpg")
    assert [row for path in paths for row in clinic.sql(query, path)] == [
        ("2015-03-04", "dicom", "north"),
        ("2019-07-08T09:10:11", "exif", None),
        ("2020-01-31", "path", None),
        (None, None, None),
    ]
    assert files_in(clinic.outbox).items() >= outbox.items()
    flagged = "SELECT patient_id FROM photographs WHERE flags LIKE '%two_patients%' ORDER BY 1"
    assert clinic.sql(flagged) == [("P100",), ("P1000",)]
    clinic.run("verify")

    clinic.run("correct", clinic.row("issued.dcm")["run_id"], "--patient", "P8", "--reason", "typo")
    record = json.loads(clinic.output("issued.dcm", "result.json").read_text())
    assert (record["patient_id"], record["taken_at"]) == ("P8", "2015-03-04")
    assert not clinic.output("issued.dcm", "report.dcm").exists()
    clinic.run("verify")
