"""Workers and services that die, at a real service whose worker function misbehaves on cue."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

from tests.support.service import UNFINISHED, Site, is_alive, jpeg, sha256, until

RIGGED = "tests.support.rigged"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"), workers=2, max_attempts=2, job_seconds=3)
    with site.serving(RIGGED, RIG_CURED=str(site.root / "cured")):
        yield site


@pytest.mark.parametrize(
    ("cue", "reason"),
    [
        ("CRASH", "worker_crashed"),
        ("HANG", "timed_out"),
        ("GREED", "out_of_memory"),
        ("RAISE", "internal_error"),
    ],
)
def test_a_file_that_kills_workers_fails_alone(site, cue, reason):
    site.drop(f"{cue}/Prufling.jpg", jpeg(trailer=f"Prufling {cue}".encode()))
    for number in range(3):
        site.drop(f"{cue}/good {number}.jpg", jpeg(number, f"{cue.lower()} SLOW".encode()))
    [row] = site.expect(f"{cue}/Prufling.jpg", "failed")
    assert row["reason"] == reason
    assert site.outcomes(row["run_id"]) == [reason, reason]
    [notice] = site.notices(f"{cue}/*")
    assert "funduswatch retry" in notice.read_text()
    for good in site.expect(f"{cue}/good*", "done", "done", "done"):
        assert site.outcomes(good["run_id"]) == ["done"]
    assert "Prufling" not in site.log


def test_a_worker_killed_while_idle_costs_nothing(site):
    site.until(lambda: not set(UNFINISHED) & set(site.statuses()))
    for pid in (workers := site.worker_pids()):
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, workers)))
    site.drop("idle.jpg", jpeg(50))
    [row] = site.expect("idle.jpg", "done")
    assert site.outcomes(row["run_id"]) == ["done"]


def test_a_path_that_the_outbox_refuses_fails_alone(site, tmp_path):
    (site.outbox / "linked").symlink_to(tmp_path)
    site.drop("linked/eye.jpg", jpeg(51))
    site.drop("free/eye.jpg", jpeg(52))
    [row] = site.expect("linked/*", "failed")
    assert row["reason"] == "outbox_refused"
    assert list(tmp_path.iterdir()) == []
    site.expect("free/*", "done")
    (site.outbox / "linked").unlink()


def test_retry_takes_failed_files_up_again_even_without_the_original(site):
    data = jpeg(53, b"CRASH")
    site.drop("retry/eye.jpg", data)
    [row] = site.expect("retry/*", "failed")
    next(site.state.glob(f"originals/*/{sha256(data)}")).write_bytes(b"rotten")
    (site.root / "cured").touch()
    site.spawn("retry")
    site.until(lambda: set(site.statuses()) == {"done"})
    assert site.outcomes(row["run_id"]) == ["worker_crashed", "worker_crashed", "done"]
    assert len(site.record(site.rows("retry/*")[0])["attempts"]) == 3
    assert site.query("SELECT 1 FROM history WHERE kind = 'retried' AND actor != 'service'")
    assert "no failed" in site.spawn("retry", row["run_id"], code=1).stderr
    site.stop()
    site.assert_sound()


def test_attempts_back_off(tmp_path):
    site = Site(tmp_path, retry_seconds=0.5)
    site.drop("eye.jpg", jpeg(trailer=b"RAISE"))
    site.serve_once(RIGGED)
    gaps = site.query("""
        SELECT (julianday(b.started_at) - julianday(a.finished_at)) * 86400 AS seconds
        FROM attempts a JOIN attempts b ON b.number = a.number + 1 ORDER BY a.number
    """)
    assert [gap["seconds"] >= least for gap, least in zip(gaps, (0.49, 1.99), strict=True)] == [
        True,
        True,
    ]
    assert site.statuses() == ["failed"]


def test_a_hung_worker_dies_with_its_service_and_the_job_is_redone(tmp_path):
    site = Site(tmp_path, max_attempts=1)
    site.drop("eye.jpg", jpeg(trailer=b"HANG"))
    with site.serving(RIGGED):
        site.expect("*", "running")
        workers = site.worker_pids()
        site.process.kill()
        until(lambda: not any(map(is_alive, workers)))
    assert workers
    with site.serving(RIGGED, RIG_CURED=str(tmp_path)):
        [row] = site.expect("*", "done")
    assert site.outcomes(row["run_id"]) == ["interrupted", "done"]


def test_a_run_forgotten_while_it_is_computed_is_never_published(tmp_path):
    site = Site(tmp_path)
    with site.serving(RIGGED):
        [worker] = site.worker_pids()
        os.kill(worker, signal.SIGSTOP)
        site.drop("eye.jpg", jpeg())
        site.expect("*", "running")
        site.spawn("forget", "--file", "eye.jpg", "--yes")
        os.kill(worker, signal.SIGCONT)
        site.drop("eye.jpg", jpeg())
        site.drop("renamed.jpg", jpeg())
        site.expect("renamed.jpg", "rejected")
    assert site.query("SELECT status, source_path FROM audit") == [
        {"status": "forgotten", "source_path": None},
        {"status": "rejected", "source_path": "renamed.jpg"},
    ]
    site.assert_sound()


@pytest.mark.parametrize("moving", [False, True], ids=["each kind of file", "moving originals"])
def test_a_kill_at_each_step_leaves_one_outcome_for_each_file(tmp_path, moving):
    start = Site(tmp_path / "start", settle_seconds=0)
    start.spawn("models", "activate", "icf")
    files = {"a/eye.jpg": jpeg()}
    expected = {"a/eye.jpg": "done"}
    if moving:
        (start.root / "processed").mkdir()
    else:
        files |= {"bad.jpg": b"text", "notes.txt": b"other text"}
        expected |= {"bad.jpg": "rejected", "notes.txt": "skipped"}
    for path, data in files.items():
        start.drop(path, data)
    command = [sys.executable, "-m", "tests.support.kill_each_step", tmp_path]
    subprocess.run(command, env=start.environment, check=True, timeout=900)
    roots = list(tmp_path.glob("[0-9]*"))
    assert len(roots) > 25
    for root in roots:
        site = Site(root)
        assert sorted((r["source_path"], r["status"]) for r in site.rows()) == sorted(
            expected.items()
        )
        site.assert_sound()
        if moving:
            left = [path for path in root.glob("[ip]*/**/*") if path.is_file()]
            assert left == [root / "processed/a/eye.jpg"]
            assert left[0].read_bytes() == jpeg()


def test_kills_at_random_moments_under_load_lose_and_double_nothing(tmp_path):
    site, chance, files = Site(tmp_path, workers=2), random.Random(7), {}
    for life in range(5):
        with site.serving(RIGGED):
            for number in range(40):
                path = f"{life}/{number}.jpg"
                files[path] = jpeg(chance.randrange(150)) if number % 8 else b"bad %d" % number
                site.drop(path, files[path])
            site.until(lambda life=life: "done" in site.statuses(f"{life}/*"))
            time.sleep(chance.uniform(0, 0.1))
            workers = site.worker_pids()
            site.process.kill()
            until(lambda workers=workers: not any(map(is_alive, workers)))
    site.serve_once(RIGGED)
    found = sorted((row["source_path"], row["source_sha256"], row["status"]) for row in site.rows())
    assert found == sorted(
        (path, sha256(data), "rejected" if data.startswith(b"bad") else "done")
        for path, data in files.items()
    )
    site.assert_sound()
