import json
import os
import stat
import threading
from datetime import UTC, datetime, timedelta

from prometheus_client.parser import text_string_to_metric_families

from funduswatch.admin.status import Level, read_status
from funduswatch.core.clock import utc_now
from funduswatch.store.database import Database
from tests.support.service import Site, until


def status_of(clinic, later=timedelta()):
    with Database(clinic.settings.state, "read") as database:
        return read_status(clinic.settings, database, datetime.now(UTC) + later)


def problem_parts(clinic, later=timedelta()):
    return {problem.part for problem in status_of(clinic, later).problems}


def metrics_in(path):
    families = text_string_to_metric_families(path.read_text())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_exit_code_follows_the_service_through_failures_an_outage_and_a_crash(clinic):
    with clinic.serving() as service:
        until(lambda: (now := status_of(clinic)).alive and now.service.last_scan_at)
        report = json.loads(clinic.run("status", "--json"))
        assert (report["level"], report["last_24_hours"]["done"]) == ("ok", 5)
        assert report["active_model"] == clinic.row("P1000_OS.jpg")["model"]
        assert not status_of(clinic, later=timedelta(minutes=5)).alive

        clinic.sql("UPDATE runs SET status = 'failed' WHERE status = 'rejected'")
        assert clinic.run("status", code=1).startswith("WARNING: 1 failed")

        (clinic.root / "incoming").rename(clinic.root / "away")
        until(lambda: status_of(clinic).level is Level.CRITICAL)
        assert "incoming cannot be reached" in clinic.run("status", code=2)

        service.process.kill()
        service.process.wait()
        assert "not running" in clinic.run("status", code=2)


def test_unreadable_records_are_unknown_in_every_form(tmp_path):
    nowhere = Site(tmp_path)
    report = json.loads(nowhere.run("status", "--json", "--metrics", tmp_path / "m.prom", code=3))
    assert report["level"] == "unknown"
    assert metrics_in(tmp_path / "m.prom")[("funduswatch_up",)] == 0


def test_an_old_arrival_in_the_queue_warns_but_reprocessing_does_not(clinic):
    queue = "UPDATE runs SET status = 'queued', received_at = ?, arrival_id = 1 WHERE id = ?"
    clinic.sql(queue, utc_now(-7200), 2)
    assert "backlog" not in problem_parts(clinic)
    clinic.sql(queue, utc_now(-7200), 1)
    assert "backlog" in problem_parts(clinic)
    assert status_of(clinic).backlog.queued == 2
    assert 7200 <= status_of(clinic).backlog_age_seconds < 7500


def test_days_of_space_follow_what_arrives(clinic):
    free_bytes = status_of(clinic).disks["state"].free_bytes
    clinic.sql("UPDATE runs SET source_bytes = ?", free_bytes // 50)
    assert 9 < status_of(clinic).disks["state"].days_left < 11  # Five results a day.
    assert "space" in problem_parts(clinic)
    assert status_of(clinic, later=timedelta(days=30)).disks["state"].days_left is None


def test_status_answers_while_the_outbox_hangs(shared_clinic, monkeypatch):
    released, statvfs = threading.Event(), os.statvfs

    def hanging(folder):
        if folder.name == "outbox":
            released.wait()
        return statvfs(folder)

    monkeypatch.setattr(os, "statvfs", hanging)
    assert set(status_of(shared_clinic).disks) == {"state"}
    released.set()


def test_metrics_are_readable_by_the_exporter_and_name_nobody(shared_clinic, tmp_path):
    path = tmp_path / "funduswatch.prom"
    printed = shared_clinic.run("status", "--metrics", path, code=2)
    metrics = metrics_in(path)
    assert metrics["funduswatch_last_day_files", "rejected"] == 1
    assert metrics["funduswatch_problem", "service"] == 1
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    assert "not_an_image" in printed
    everything = printed + path.read_text() + shared_clinic.run("status", "--json", code=2)
    assert "P100" not in everything
    assert "Lovelace" not in everything


def test_a_backup_or_verification_that_is_overdue_or_has_failed_warns(clinic):
    def chores(days):
        return problem_parts(clinic, timedelta(days)) & {"backup", "verification"}

    assert [chores(1), chores(3), chores(11)] == [set(), {"backup"}, {"backup", "verification"}]
    assert status_of(clinic).last_good["backup"] is None
    clinic.output("P1000_OS.jpg", "fov.png").rename(clinic.root / "fov.png")
    clinic.run("verify", code=1)
    clinic.run("backup", clinic.config / "below a file", code=1)
    assert chores(0) == {"backup", "verification"}
    (clinic.root / "fov.png").rename(clinic.output("P1000_OS.jpg", "fov.png"))
    clinic.run("verify", "--patient", "P100")
    clinic.run("backup")
    assert chores(0) == {"verification"}
    clinic.run("verify")
    assert chores(1) == set()
    assert all(status_of(clinic).last_good.values())


def test_a_site_that_still_uses_an_older_cascade_is_told_of_the_better_one(clinic):
    assert status_of(clinic).advice is None
    clinic.run("models", "activate", "cascade@2")
    printed = clinic.run("status", code=2)
    assert "main veins" in printed
    clinic.run(*printed.split("To use it: funduswatch ")[1].split()[:3])
    assert status_of(clinic).advice is None
