"""Comparisons in the records, from a real service and from its comparer alone."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from funduswatch.admin.site_models import SiteModels
from funduswatch.context import Context, Health
from funduswatch.daemon import comparer, misfiling
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.naming import PathRules
from funduswatch.pipeline.worker import process_image
from funduswatch.retina.tasks import load_models
from funduswatch.store import photographs
from funduswatch.store.comparisons import comparisons_of, read_comparison
from funduswatch.store.database import Database
from funduswatch.workers import comparing
from tests.support.kill_each_step import ThreadComparer, ThreadWorkers
from tests.support.service import Site, sha256, until
from tests.support.shots import PATTERNS, crash, flagged, shot

DATED = [r"_(?P<year>20\d\d)(?P<month>\d\d)(?P<day>\d\d)"]
ODD, LATEST, EARLIEST, MIDDLE = (f"P1_OS_{year}0301.jpg" for year in (2023, 2026, 2024, 2025))
FIRST, SECOND = "P2_OS_a.jpg", "P2_OS_b.jpg"
# In order of arrival.
SHOTS = {
    ODD: ("b", 0),
    LATEST: ("a", 2),
    EARLIEST: ("a", 4),
    MIDDLE: ("a", 6),
    FIRST: ("a", 8),
    SECOND: ("b", 2),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Each shot arrives at a running service once the one before has been compared."""
    site = Site(
        tmp_path_factory.mktemp("site"), patient_id_patterns=PATTERNS, taken_at_patterns=DATED
    )
    site.flagged_after = {}
    with site.serving():
        for path, which in SHOTS.items():
            site.drop(path, shot(*which))
            site.expect(path, "done")
            site.until(lambda: not queued(site))
            site.flagged_after[path] = flagged(site)
    return site


@pytest.fixture
def site(served, tmp_path, monkeypatch):
    monkeypatch.setattr(comparer, "MapComparer", ThreadComparer)
    return served.copy_to(tmp_path / "site")


def queued(site):
    return {run_id for (run_id,) in site.sql("SELECT run_id FROM comparison_queue")}


def run_of(site, path):
    return site.rows(path)[0]["run_id"]


def changes(site, patient="P1"):
    query = "SELECT * FROM changes WHERE patient_id = ? ORDER BY from_taken_at, to_taken_at"
    return site.query(query, patient)


def faults(site):
    return [row[0] for row in site.sql("SELECT detail FROM events WHERE kind LIKE 'comparison%'")]


def start_over(site, *paths):
    """As if nothing had been compared, and these had just got their results."""
    site.sql("DELETE FROM comparisons")
    site.sql("UPDATE runs SET flags = rtrim(replace(flags, 'not_same_eye', ''), ',')")
    for path in paths:
        site.sql("INSERT INTO comparison_queue (run_id) VALUES (?)", run_of(site, path))


@contextmanager
def comparer_of(site, is_busy=False, clock=time.monotonic):
    settings = site.settings
    with Database(site.state) as database, ThreadWorkers(process_image) as workers:
        rules, health = PathRules.from_settings(settings), Health(60, clock)
        context = Context(settings, database, health, rules, clock, once=True)
        part = comparer.Comparer(context, workers, SiteModels(database), lambda: is_busy)
        try:
            yield part, context
        finally:
            part.close()


def work_queue(site):
    """Returns the problems that `status` would show."""
    with comparer_of(site) as (part, context):
        for _ in range(20):
            if part.is_finished():
                return context.health.current()
            part.step()
    raise AssertionError("the queue never ran empty")


def correct(site, path, *changes):
    site.run("correct", run_of(site, path), *changes, "--reason", "misfiled")


def test_the_flag_goes_to_the_newcomer_and_then_to_the_odd_one_out(served):
    assert list(served.flagged_after.values()) == [
        *(set(), {LATEST}),
        *({ODD}, {ODD}, {ODD}),
        {ODD, SECOND},
    ]
    assert "not_same_eye" not in served.record(served.rows(ODD)[0])["quality"]["flags"]
    assert faults(served) == []
    assert "P1" not in served.log


def test_change_runs_forwards_in_time_whatever_the_order_of_arrival(served):
    rows = changes(served)
    assert [
        (row["from_taken_at"][:4], row["to_taken_at"][:4], row["same_eye"]) for row in rows
    ] == [
        *(("2023", later, 0) for later in ("2024", "2025", "2026")),
        *(("2024", "2025", 1), ("2024", "2026", 1), ("2025", "2026", 1)),
    ]
    with Database(served.state, "read") as database, database.read() as connection:
        for row in rows:
            assert (row["eye"], row["is_in_date_order"]) == ("L", 1)
            assert row["is_disputed"] == (row["from_run_id"] == run_of(served, ODD))
            found = read_comparison(connection, row["from_arrival_id"], row["to_arrival_id"])
            assert bool(found.changes["tortuosity"]) == found.same_eye
            for name, change in found.changes.items():
                expected = (change.fraction, change.margin_fraction) if change else (None, None)
                assert (row[f"{name}_change"], row[f"{name}_margin"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first", "second", "is_known", "is_reversed"),
    [
        (None, None, 0, False),
        ("2025-03-01", None, 0, False),
        ("2025-03-01T09:00:00", "2025-03-01", 0, False),
        ("2025-03-01T09:00:00+02:00", "2025-03-01T09:00:00+01:00", 0, False),
        ("2025-03-01T09:00:01", "2025-03-01T09:00:00", 1, True),
        ("2025-03-01T09:00:00", "2025-03-02", 1, False),
    ],
)
def test_the_view_says_when_the_order_is_unknown(site, first, second, is_known, is_reversed):
    runs = [run_of(site, FIRST), run_of(site, SECOND)]
    for run_id, taken_at in zip(runs, (first, second), strict=True):
        site.sql("UPDATE runs SET taken_at = ? WHERE id = ?", taken_at, run_id)
    (row,) = changes(site, "P2")
    assert row["is_in_date_order"] == is_known
    assert [row["from_run_id"], row["to_run_id"]] == sorted(runs, reverse=is_reversed)


def test_one_patients_changes_are_found_without_a_scan(served):
    plan = served.query("EXPLAIN QUERY PLAN SELECT * FROM changes WHERE patient_id = 'P1'")
    assert [step["detail"].split()[0] for step in plan] == ["SEARCH"] * 4


def test_a_pair_that_is_not_stored_is_compared_on_the_spot(site):
    pair = run_of(site, MIDDLE), run_of(site, EARLIEST)
    with Database(site.state) as database, database.write() as connection:
        stored = read_comparison(connection, *pair)
        photographs.drop_comparisons(connection, pair[:1])
        assert comparisons_of(connection, pair) == {}
        again = read_comparison(connection, *pair)
        assert again.map_points([[300, 200]]) == pytest.approx(stored.map_points([[300, 200]]))
        photographs.keep_map(connection, pair[0], b"no map")
        assert read_comparison(connection, *pair) is None


@pytest.mark.parametrize(
    "change", [("--patient", "P3"), ("--patient", ""), ("--issuer", "B"), ("--eye", "R")]
)
def test_a_correction_of_either_photograph_clears_the_flag(site, change):
    correct(site, FIRST, *change)
    correct(site, ODD, *change[:1], change[1].replace("3", "4"))
    work_queue(site)
    assert flagged(site) == set()
    assert changes(site, "P2") == []
    assert [row["same_eye"] for row in changes(site)] == [1, 1, 1]


def test_a_photograph_that_is_moved_to_a_patient_is_the_newcomer_there(site):
    correct(site, SECOND, "--patient", "P3")
    correct(site, LATEST, "--patient", "P3")
    work_queue(site)
    assert flagged(site) == {ODD, LATEST}


def test_forgetting_erases_maps_and_comparisons_and_clears_the_flag(site):
    ((erased_map,),) = site.sql("SELECT data FROM vessel_maps WHERE run_id = ?", run_of(site, ODD))
    pieces = [erased_map[at : at + 24] for at in range(50, len(erased_map) - 24, 99)]

    def traces():
        stored = b"".join(path.read_bytes() for path in site.state.glob("funduswatch.db*"))
        return any(piece in stored for piece in pieces), b'"reversed_changes":' in stored

    assert traces() == (True, True)
    site.run("forget", "--patient", "P1", "--yes")
    site.run("forget", "--file", FIRST, "--yes")
    work_queue(site)
    assert flagged(site) == set()
    assert site.sql("SELECT run_id FROM vessel_maps") == [(run_of(site, SECOND),)]
    assert site.sql("SELECT * FROM comparisons") == []
    assert traces() == (False, False)


@pytest.mark.parametrize("path", [FIRST, SECOND])
@pytest.mark.parametrize("command", ["forget", "correct"])
def test_nothing_is_written_of_a_photograph_that_leaves_while_it_is_compared(
    site, monkeypatch, path, command
):
    def compare_late(_comparer, *maps):
        if command == "forget":
            site.run("forget", "--file", path, "--yes")
        else:
            correct(site, path, "--patient", "P3")
        return comparing.compare_encoded(*maps)

    start_over(site, SECOND)
    site.sql("DELETE FROM vessel_maps")
    monkeypatch.setattr(ThreadComparer, "compare", compare_late)
    work_queue(site)
    assert site.sql("SELECT 1 FROM comparisons UNION SELECT 1 FROM vessel_maps") == []
    assert (flagged(site), faults(site)) == (set(), [])


def test_missing_maps_are_made_from_the_originals_and_no_result_is_touched(served, site):
    maps = "SELECT run_id, sha256 FROM vessel_maps ORDER BY run_id"
    start_over(site, MIDDLE)
    site.sql("DELETE FROM vessel_maps WHERE run_id != ?", run_of(site, MIDDLE))
    work_queue(site)
    assert flagged(site) == {ODD}
    assert site.sql(maps) == served.sql(maps)[:4]
    for table in ("results", "outputs", "attempts"):
        assert site.sql(f"SELECT * FROM {table}") == served.sql(f"SELECT * FROM {table}")


def test_an_expired_original_is_compared_by_its_map_and_without_one_cannot_be_told(site):
    start_over(site, ODD, SECOND)
    site.sql("UPDATE runs SET original_kept = 0")
    site.sql("DELETE FROM vessel_maps WHERE run_id = ?", run_of(site, FIRST))
    work_queue(site)
    assert flagged(site) == {ODD}
    assert [(row["same_eye"], row["reason"]) for row in changes(site, "P2")] == [
        (None, comparer.NO_MAP)
    ]


def test_an_altered_map_is_reported_and_made_again_and_an_unreadable_one_is_passed_by(site):
    with Database(site.state) as database, database.write() as connection:
        photographs.keep_map(connection, run_of(site, LATEST), b"from a later release")
    site.sql("UPDATE vessel_maps SET data = x'00' WHERE run_id = ?", run_of(site, FIRST))
    assert "record of the vessel map" in site.run("verify", code=1)
    start_over(site, SECOND)
    work_queue(site)
    assert flagged(site) == {ODD, SECOND}
    assert {*faults(site)} == {"altered_map", "unreadable_map"}
    assert [row["reason"] for row in changes(site) if row["same_eye"] is None] == [
        comparer.UNREADABLE
    ] * 3
    site.run("verify")


@pytest.mark.parametrize(
    "change", ["detail = '{}'", "same_eye = 1", "run_id = (SELECT min(id) FROM runs)"]
)
def test_verify_finds_an_altered_comparison(site, change):
    site.sql(f"UPDATE comparisons SET {change} WHERE run_id = ?", run_of(site, FIRST))
    assert f"the comparison with run {run_of(site, SECOND)}" in site.run("verify", code=1)


def test_a_comparison_that_kills_its_process_is_recorded_as_cannot_tell(site, monkeypatch):
    monkeypatch.setattr(comparing, "_warm_up", os.getpid)
    monkeypatch.setattr(comparing, "compare_encoded", crash)
    monkeypatch.setattr(comparer, "MapComparer", comparing.MapComparer)
    start_over(site, SECOND)
    assert work_queue(site) == {}
    assert [(row["same_eye"], row["reason"]) for row in changes(site, "P2")] == [
        (None, comparer.FAILED)
    ]
    assert (flagged(site), faults(site)) == (set(), ["worker_crashed"])


def test_the_queue_waits_and_status_says_so_if_the_process_cannot_start(site, monkeypatch):
    monkeypatch.setattr(comparing, "_warm_up", os.abort)
    monkeypatch.setattr(comparer, "MapComparer", comparing.MapComparer)
    start_over(site, SECOND)
    with comparer_of(site) as (part, context):
        context.repeat(part.name, part.step)
        problems = until(context.health.current)
        context.stopping.set()
        context.threads[0].join()
    assert problems["comparing"].startswith("Photographs cannot be compared")
    assert (queued(site), changes(site, "P2")) == ({run_of(site, SECOND)}, [])


def test_faults_do_not_block_the_queue_and_show_in_status_while_they_last(site, monkeypatch):
    start_over(site, ODD, LATEST, SECOND)
    with comparer_of(site) as (part, context):
        with monkeypatch.context() as patched:
            patched.setattr(misfiling, "neighbours", lambda *_: 1 / 0)
            for _ in range(3):
                assert context.health.current() == {}
                part.step()
        assert part.is_finished()
        assert faults(site) == ["ZeroDivisionError"] * 3
        assert "Comparisons keep failing" in context.health.current()["comparisons"]
        start_over(site, SECOND)
        part.step()
        assert context.health.current() == {}


def test_an_id_with_too_many_photographs_is_not_compared(site, monkeypatch):
    monkeypatch.setattr(comparer, "MOST_PHOTOGRAPHS", 2)
    start_over(site, ODD, SECOND)
    work_queue(site)
    assert (flagged(site), changes(site), faults(site)) == ({SECOND}, [], ["too_many_photographs"])


def test_a_capture_goes_first_and_a_backlog_waits_while_results_are_being_made(site):
    start_over(site, *SHOTS)
    ids = {path: run_of(site, path) for path in SHOTS}
    site.sql("UPDATE comparison_queue SET is_urgent = (run_id = ?)", ids[ODD])
    seconds = iter(range(1000))
    with comparer_of(site, is_busy=True, clock=lambda: next(seconds)) as (part, _):
        part.step()
        assert (flagged(site), queued(site)) == ({ODD}, {*ids.values()} - {ids[ODD]})
        part.step()
        part.step()
        assert queued(site) == {*ids.values()} - {ids[ODD], ids[SECOND]}


def test_a_backup_restores_the_comparisons_and_what_was_still_queued(served, site, tmp_path):
    site.sql("DELETE FROM comparisons WHERE run_id = ?", run_of(site, FIRST))
    site.sql("INSERT INTO comparison_queue (run_id) VALUES (?)", run_of(site, SECOND))
    site.run("backup", tmp_path / "backup")
    site.state.rename(tmp_path / "lost")
    site.run("restore", *(tmp_path / "backup").glob("funduswatch-*"))
    site.serve_once()
    assert (changes(site), changes(site, "P2")) == (changes(served), changes(served, "P2"))
    assert flagged(site) == {ODD, SECOND}
    site.run("verify")


def test_reprocess_compares_the_new_maps_with_the_other_models_before_it_exits(served, site):
    site.run("reprocess", "--model", "icf", "--name", LATEST, "--publish")
    before, after = changes(served)[-1], changes(site)[-1]
    assert (queued(site), flagged(site)) == (set(), {ODD, SECOND})
    assert (after["same_eye"], after["to_run_id"]) == (1, site.rows(LATEST)[-1]["run_id"])
    assert after["tortuosity_change"] != before["tortuosity_change"]


def test_after_a_kill_at_each_commit_each_pair_is_stored_once_and_the_flags_are_right(
    site, tmp_path
):
    """A third shot sides with the flagged one, whose rival's map has to be made again."""
    start, data = site.copy_to(tmp_path / "start"), shot("b", 5)
    start.configure(settle_seconds=0)
    start.drop("P2_OS_c.jpg", data)
    start.sql("DELETE FROM vessel_maps WHERE run_id = ?", run_of(site, FIRST))
    for each in (data, shot(*SHOTS[FIRST])):
        outcome = process_image(each, load_models(), Options())
        start.drop(sha256(each), pickle.dumps(outcome), tmp_path / "outcomes")
    command = [sys.executable, "-m", "tests.support.kill_each_step", tmp_path, "--commits"]
    subprocess.run(command, env=start.environment, check=True, timeout=900)
    roots = list(tmp_path.glob("[0-9]*"))
    assert len(roots) > 7
    for after in map(Site, roots):
        assert sorted(row["same_eye"] for row in changes(after, "P2")) == [0, 0, 1]
        assert (queued(after), flagged(after), faults(after)) == (set(), {ODD, FIRST}, [])
        later = "SELECT kind, run_id FROM events WHERE kind LIKE 'flag%' AND id > ? ORDER BY run_id"
        assert after.sql(later, len(site.sql("SELECT id FROM events"))) == [
            ("flagged", run_of(site, FIRST)),
            ("flag_cleared", run_of(site, SECOND)),
        ]
