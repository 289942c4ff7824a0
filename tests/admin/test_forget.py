import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import Integer, MetaData, Table, Text, update

from funduswatch.admin.removal import Remover
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.sample import sample_dicom
from funduswatch.store import erasure, schema
from funduswatch.store.database import Database
from funduswatch.store.schema import identifiers
from tests.support.clinic import photograph
from tests.support.records import add_run
from tests.support.service import traces, until

SCAN = "Lovelace Ada/scan.dcm"


def test_forgotten_patient_leaves_no_trace_and_is_not_taken_in_again(clinic):
    scan, own, shared = (
        clinic.root / "incoming" / SCAN,
        clinic.original(SCAN),
        clinic.original("P1000_OS.jpg"),
    )
    (clinic.root / "state/backups").mkdir()
    clinic.sql(f"VACUUM INTO '{clinic.root}/state/backups/schema-0001.db'")
    with clinic.serving():
        report = clinic.run("forget", "--patient", "P100", "--yes")
        clinic.drop("copy.dcm", scan.read_bytes())
        for path in scan.parent.iterdir():
            path.touch()
        until(lambda: len(clinic.audit("--status", "forgotten")) == 4)
    clinic.serve_once()

    assert "Kept for other arrivals: 1 original." in report
    assert "Files with no known patient: 3." in report
    assert str(scan) in report
    for text in ("Lovelace", "P100_", "copy.dcm"):
        assert traces(clinic.root / "state", text) + traces(clinic.root / "outbox", text) == []
    assert (own.exists(), shared.exists(), scan.exists()) == (False, True, True)
    assert len(clinic.audit()) == 8
    assert clinic.row("P1000_OS.jpg")["status"] == "done"
    assert clinic.sql("SELECT count(*) FROM history WHERE detail = 'on request'") == [(3,)]
    clinic.run("verify")


def test_nothing_goes_until_the_operator_agrees(clinic):
    before = clinic.audit()
    assert SCAN in clinic.run("forget", "--patient", "P100", typed="n\n", code=1)
    clinic.run("forget", "--patient", "P100", code=1)
    assert clinic.audit() == before
    clinic.run("verify")
    clinic.run("forget", "--patient", "P100", typed="y\n")
    assert len(clinic.audit("--status", "forgotten")) == 3


@pytest.mark.parametrize(
    "choice",
    [("--patient", text) for text in ("P10", "p100", "P%", "")]
    + [("--file", text) for text in ("scan.dcm", "Lovelace Ada", "*", "")],
)
def test_only_an_exact_match_is_forgotten(clinic, choice):
    assert "Nothing matches" in clinic.run("forget", *choice, "--yes", code=1)
    assert clinic.audit("--status", "forgotten") == []


def test_forgetting_a_file_leaves_the_patients_others(clinic):
    run_id = clinic.row(SCAN)["run_id"]
    clinic.run("forget", "--file", clinic.root / "incoming" / SCAN, "--yes")
    assert [run["run_id"] for run in clinic.audit("--status", "forgotten")] == [run_id]
    assert len(list((clinic.root / "outbox/Lovelace Ada").iterdir())) == 2
    assert "forgotten (on request)" in clinic.run("audit", run_id)


def test_names_are_kept_while_the_outbox_is_away_so_that_its_results_can_still_be_found(clinic):
    outbox = clinic.root / "outbox"
    outbox.rename(clinic.root / "unmounted")
    outbox.mkdir()
    assert "outbox" in clinic.run("forget", "--patient", "P100", "--yes", code=1)
    assert len(clinic.audit("--patient", "P100")) == 3
    assert clinic.original(SCAN).exists()


def test_a_reader_that_holds_old_pages_is_reported_and_a_second_run_finishes(clinic, monkeypatch):
    monkeypatch.setattr(erasure, "BUSY_SECONDS", 0)
    with closing(sqlite3.connect(clinic.settings.database, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM audit").fetchall()
        assert "Close it" in clinic.run("forget", "--patient", "P100", "--yes", code=1)
        reader.execute("COMMIT")
        clinic.run("forget", "--patient", "P100", "--yes", code=1)
        assert traces(clinic.root / "state", "Lovelace") == []


def test_no_stale_copy_of_a_name_survives_in_a_large_database(tmp_path):
    chance = random.Random(3)
    with Database(tmp_path, "create") as database:
        with database.write() as connection:
            for run_id in range(1, 3001):
                patient = f"{chance.random():.6f}-{'GONE' if run_id % 3 == 0 else 'STAYS'}"
                add_run(connection, run_id, f"{patient}.jpg", patient)
            for run_id in chance.sample(range(1, 3001), 1500):
                grown = update(identifiers).where(identifiers.c.run_id == run_id)
                connection.execute(grown.values(result_dir="x" * chance.randrange(300)))
        with database.write() as connection:
            erasure.forget_runs(connection, range(3, 3001, 3), "tester", "on request")
        erasure.scrub(database)
        assert traces(tmp_path, "GONE") == []
        with database.read() as connection:
            assert erasure.count_without_patient(connection) == 0
            assert connection.exec_driver_sql("SELECT count(*) FROM identifiers").scalar() == 2000


@pytest.mark.parametrize("moving", [False, True])
def test_only_the_patients_own_files_are_listed_when_a_camera_reuses_a_name(clinic, retina, moving):
    if moving:
        clinic.configure(processed="processed")
    for patient in ("P200", "P300"):
        clinic.drop("IMG0001.dcm", sample_dicom(photograph(retina), patient, "Doe^Jane"))
        clinic.serve_once()
    listed = {}
    for patient in ("P300", "P200"):
        words = clinic.run("forget", "--patient", patient, "--yes").split()
        listed[patient] = [w.removeprefix(f"{clinic.root}/") for w in words if "/IMG0001" in w]
    assert listed == (
        {"P200": ["processed/IMG0001.dcm"], "P300": ["processed/IMG0001-2.dcm"]}
        if moving
        else {"P200": [], "P300": ["incoming/IMG0001.dcm"]}
    )


def test_results_that_were_moved_renamed_or_copied_within_the_outbox_are_erased(clinic):
    outbox = clinic.root / "outbox"
    shutil.copytree(clinic.output(SCAN, ""), outbox / "for the doctor/today")
    (outbox / "for the doctor/today/rota.txt").write_text("not ours")
    clinic.output(SCAN, "").rename(outbox / "Lovelace Ada/left eye")
    (outbox / "Lovelace Ada").rename(outbox / "King Ada")
    clinic.run("forget", "--patient", "P100", "--yes")
    assert traces(outbox, "Ada") == []
    assert [path.name for path in (outbox / "for the doctor/today").iterdir()] == ["rota.txt"]
    clinic.run("verify")


@pytest.mark.parametrize("leaving", ["nothing", "an empty folder", "a link"])
def test_a_result_that_cannot_be_found_is_reported_until_it_is_confirmed_gone(
    clinic, tmp_path, leaving
):
    folder = clinic.output(SCAN, "")
    folder.rename(tmp_path / "desktop")
    if leaving == "a link":
        folder.symlink_to(tmp_path / "desktop")
    elif leaving == "an empty folder":
        folder.mkdir()
    for _ in range(2):
        report = clinic.run("forget", "--patient", "P100", "--yes", code=1)
        assert "1 result cannot be found" in report
        assert folder.name in report
        assert [run["source_path"] for run in clinic.audit("--patient", "P100")] == [SCAN]
    clinic.run("forget", "--patient", "P100", "--yes", "--confirm-gone")
    assert clinic.audit("--patient", "P100") == []
    assert traces(clinic.root / "outbox", "Lovelace") == []
    assert clinic.sql("SELECT count(*) FROM history WHERE kind = 'confirmed_gone'") == [(1,)]


def test_a_second_try_finishes_an_interrupted_erasure(clinic, monkeypatch):
    remove_result, calls = Remover.remove_result, []

    def once(*arguments):
        calls.append(remove_result(*arguments))
        if len(calls) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Remover, "remove_result", once)
        clinic.run("forget", "--patient", "P100", "--yes", code=130)
    clinic.run("forget", "--patient", "P100", "--yes")
    assert traces(clinic.root / "outbox", "Lovelace") == []


@pytest.mark.parametrize("choice", [("--patient", "P7"), ("--file", "P7_wrong.jpg")])
def test_an_erased_photograph_under_another_patient_gets_a_notice_and_can_be_retried(
    clinic, retina, choice
):
    data = encode_jpeg(photograph(retina, 440))
    clinic.drop("P7_wrong.jpg", data)
    clinic.serve_once()
    clinic.run("forget", *choice, "--yes")
    clinic.drop("P8_right.jpg", data)
    clinic.serve_once()
    run = clinic.row("P8_right.jpg")
    assert (run["status"], run["reason"]) == ("rejected", "erased_before")
    assert not clinic.original("P8_right.jpg").exists()
    (notice,) = (clinic.root / "outbox").glob("P8_right*")
    assert "funduswatch retry" in notice.read_text()
    clinic.run("retry", run["run_id"])
    clinic.serve_once()
    assert clinic.output("P8_right.jpg", "mask.png").exists() and not notice.exists()
    assert traces(clinic.root / "state", "P7_") == []
    clinic.run("verify")


def test_a_ticket_number_is_recorded_and_may_name_nobody(clinic):
    for ticket in ("Ada Lovelace 1", "Lovelace", "GDPR-P100"):
        clinic.run("forget", "--patient", "P100", "--yes", "--ticket", ticket, code=2)
    clinic.run("forget", "--patient", "P100", "--yes", "--ticket", "GDPR-2027/14")
    details = clinic.sql("SELECT DISTINCT detail FROM history WHERE kind = 'forgotten'")
    assert details == [("on request, ticket GDPR-2027/14",)]


def test_a_new_table_is_erased_as_its_columns_declare(clinic, monkeypatch):
    extended = MetaData()
    for table in schema.metadata.tables.values():
        table.to_metadata(extended)
    notes = Table(
        "remarks",
        extended,
        schema.column("run_id", Integer, schema.KEEP),
        schema.column("written_at", Text, schema.KEEP),
        schema.column("note", Text, schema.SCRUB, null=True),
    )
    monkeypatch.setattr(erasure, "metadata", extended)
    rows = [(int(clinic.row(SCAN)["run_id"]), "May", "Ada blinks"), (999, "June", "stays")]
    with Database(clinic.state) as database, database.write() as connection:
        notes.create(connection)
        connection.execute(notes.insert().values(rows))
    clinic.run("forget", "--patient", "P100", "--yes")
    assert clinic.sql("SELECT written_at, note FROM remarks") == [("May", None), ("June", "stays")]
    assert traces(clinic.state, "Ada blinks") == []
