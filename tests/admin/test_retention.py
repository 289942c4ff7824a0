import shutil
from datetime import datetime, timedelta

import pytest

from funduswatch.cli import forget as command
from funduswatch.core import clock
from funduswatch.core.clock import utc_now
from funduswatch.store.database import Database
from funduswatch.store.history import record_event
from tests.support.records import add_run
from tests.support.service import traces

SCAN, PLAIN = "Lovelace Ada/scan.dcm", "P1000_OS.jpg"


def make_old(clinic, source_path, days):
    run_id = clinic.row(source_path)["run_id"]
    clinic.sql("UPDATE runs SET finished_at = ? WHERE id = ?", utc_now(-86400 * days), run_id)


@pytest.fixture
def set_clock(monkeypatch):
    """Put this process's clock so many days ahead of the true time."""

    def shift(days):
        class Shifted(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + timedelta(days)

        for module in (clock, command):
            monkeypatch.setattr(module, "datetime", Shifted)

    return shift


def results_in(clinic):
    return len(list((clinic.root / "outbox").rglob("result.json")))


def test_nothing_expires_by_default(clinic):
    make_old(clinic, SCAN, days=9000)
    assert "No retention period" in clinic.run("forget", "--expired", "--yes")
    assert clinic.original(SCAN).exists()


def test_each_retention_period_removes_its_own_part(clinic):
    clinic.configure(keep_originals_days=10, keep_results_days=20, keep_identities_days=30)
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
    clinic.run("backup")
    assert "Nothing to erase" in clinic.run("forget", "--expired")

    make_old(clinic, PLAIN, days=15)
    clinic.run("forget", "--expired", "--yes")
    assert [path.exists() for path in files["Lovelace Ada/P100_OD.jpg"]] == [False, True]
    clinic.serve_once()
    assert len(clinic.audit()) == 7


def test_time_that_passes_in_plausible_steps_expires_results_and_leaves_sound_records(
    clinic, set_clock
):
    clinic.configure(keep_results_days=60)
    for days, left in [(30, 5), (59, 5), (61, 0)]:
        set_clock(days)
        clinic.run("forget", "--expired", "--yes")
        assert results_in(clinic) == left
    clinic.run("verify")


def test_a_clock_that_is_years_fast_erases_nothing_and_says_why(clinic, set_clock):
    clinic.configure(keep_identities_days=365)
    set_clock(3 * 365)
    assert "Check the clock" in clinic.run("forget", "--expired", "--yes", code=1)
    set_clock(3 * 365 + 1)
    assert "Held back 7 runs" in clinic.run("forget", "--expired", "--yes")
    assert results_in(clinic) == 5
    clinic.run("forget", "--expired", "--yes", "--trust-clock")
    assert results_in(clinic) == 0


@pytest.mark.parametrize("slow_days", [40, 3 * 365, 20_000])
def test_a_file_that_arrived_while_the_clock_was_slow_gets_its_whole_period(
    clinic, set_clock, slow_days
):
    clinic.configure(keep_identities_days=30)
    set_clock(-slow_days)
    with Database(clinic.settings.state) as database, database.write() as connection:
        add_run(connection, 99, "slow.pdf", status="skipped", finished_at=utc_now())
        record_event(connection, "skipped", run_id=99)
    for days, code, is_kept in [(0, 1, True), (29, 0, True), (31, 0, False)]:
        set_clock(days)
        clinic.run("forget", "--expired", "--yes", code=code)
        assert bool(clinic.audit("--name", "slow")) == is_kept


def test_a_linked_folder_holds_back_only_its_own_results_and_moved_ones_are_found(
    clinic, tmp_path, set_clock
):
    clinic.configure(keep_results_days=1)
    outbox = clinic.root / "outbox"
    shutil.move(outbox / "Lovelace Ada", tmp_path / "other disk")
    (outbox / "Lovelace Ada").symlink_to(tmp_path / "other disk")
    clinic.output(PLAIN, "").rename(outbox / "filed away")
    set_clock(2)
    report = clinic.run("forget", "--expired", "--yes", code=1)
    assert "3 runs could not be removed" in report
    assert "Lovelace" not in report
    assert sorted(path.name for path in outbox.iterdir()) == [".funduswatch", "Lovelace Ada"]
    assert {run["patient_id"] for run in clinic.audit() if run["result_dir"]} == {"P100"}
    clinic.run("verify")


def test_a_changed_period_is_recorded_before_it_erases_anything(clinic):
    clinic.configure(keep_results_days=30)
    for _ in range(2):
        clinic.run("forget", "--expired", "--yes")
    changes = [
        row[0] for row in clinic.sql("SELECT detail FROM history WHERE kind = 'setting_changed'")
    ]
    assert changes.count("keep_results_days: unset to 30") == 1
    assert "workers: 0 to 1" in changes
    assert any(change.startswith("patient_id_patterns: [] to #") for change in changes)
