import random
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import update

from funduswatch.clock import utc_now
from funduswatch.store import erasure
from funduswatch.store.database import Database
from funduswatch.store.schema import names
from tests.support.clinic import wait_for
from tests.support.records import add_run

SCAN = "Lovelace Ada/scan.dcm"


def traces(folder, text):
    """Every path below the folder that has the text in its name or its bytes."""
    return [
        path
        for path in folder.rglob("*")
        if text in path.name or (path.is_file() and text.encode() in path.read_bytes())
    ]


def make_old(clinic, source_path, days):
    run_id = clinic.row(source_path)["run_id"]
    clinic.sql("UPDATE runs SET finished_at = ? WHERE id = ?", utc_now(-86400 * days), run_id)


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
        wait_for(lambda: len(clinic.audit("--status", "forgotten")) == 4)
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
                grown = update(names).where(names.c.run_id == run_id)
                connection.execute(grown.values(result_dir="x" * chance.randrange(300)))
        with database.write() as connection:
            erasure.forget_runs(connection, range(3, 3001, 3), "tester", "on request")
        erasure.scrub(database)
        assert traces(tmp_path, "GONE") == []
        with database.read() as connection:
            assert erasure.count_without_patient(connection) == 0
            assert connection.exec_driver_sql("SELECT count(*) FROM names").scalar() == 2000


def test_nothing_expires_by_default(clinic):
    make_old(clinic, SCAN, days=9000)
    assert "No retention period" in clinic.run("forget", "--expired", "--yes")
    assert clinic.original(SCAN).exists()


def test_each_retention_period_removes_its_own_part(clinic):
    clinic.configure("keep_originals_days = 10\nkeep_results_days = 20\nkeep_identities_days = 30")
    ages = {"Lovelace Ada/P100_OD.jpg": 15, "=1+1.jpg": 25, SCAN: 35}
    files = {name: (clinic.original(name), clinic.output(name, "mask.png")) for name in ages}
    for name, days in ages.items():
        make_old(clinic, name, days)
    clinic.run("forget", "--expired", "--yes")

    assert [[path.exists() for path in pair] for pair in files.values()] == [
        [True, True],  # A recent arrival has the same bytes.
        [False, False],
        [False, False],
    ]
    expired = clinic.row("=1+1.jpg")
    assert (expired["status"], expired["result_dir"]) == ("done", "")
    assert expired["vessel_density_fraction"]
    assert traces(clinic.root / "state", "scan.dcm") == []
    clinic.run("verify")
    clinic.run("backup")
    assert "Nothing to erase" in clinic.run("forget", "--expired")

    make_old(clinic, "P1000_OS.jpg", days=15)
    clinic.run("forget", "--expired", "--yes")
    assert [path.exists() for path in files["Lovelace Ada/P100_OD.jpg"]] == [False, True]
    clinic.serve_once()
    assert len(clinic.audit()) == 7
