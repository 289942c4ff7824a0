"""Kills the real service with SIGKILL at random moments under load, then checks the promise.

python -m benchmarks.crashes [--kills 200] [--seed 0]

Each service and its workers are forks of this process, which has loaded everything, so that the
time goes into work and not into starting.
"""

import argparse
import json
import multiprocessing
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import cv2
import psutil

from benchmarks.bench_site import count, say, scratch_site
from funduswatch.core.logs import configure_logging
from funduswatch.core.settings import load_settings
from funduswatch.daemon import supervisor
from funduswatch.pipeline.worker import warm_up
from funduswatch.retina.tasks import load_models
from tests.support.service import Site, is_alive, sha256, until
from tests.support.shots import PATTERNS, flagged, shot

_FILES_A_LIFE = 6
_FORK = multiprocessing.get_context("fork")


def _next_file(chance: random.Random, number: int) -> tuple[str, bytes, str]:
    """Whose eye it shows, its bytes, and the status that they must end with."""
    eye, earlier = chance.choices("ab", weights=[4, 1])[0], chance.randint(0, number)
    return chance.choices(
        [
            (eye, shot(eye, number), "done"),
            (eye, shot(eye, earlier), "done"),
            ("", b"Export failed %d" % number, "rejected"),
            ("", b"%%PDF-1.4 %d" % number, "skipped"),
        ],
        weights=[5, 3, 1, 1],
    )[0]


def _assert_compared(site: Site) -> tuple[int, int]:
    """Check each pair and flag against the eye that a name gives. Returns how many there are."""
    rows = site.query(
        "SELECT * FROM photographs WHERE status = 'done' ORDER BY received_at, run_id"
    )
    eye_of = {row["run_id"]: row["source_path"][-5] for row in rows}
    changes = site.query("SELECT from_run_id, to_run_id, same_eye FROM changes")
    pairs = {frozenset((row["from_run_id"], row["to_run_id"])): row["same_eye"] for row in changes}
    assert len(pairs) == len(changes)
    assert all(same == (len({eye_of[each] for each in pair}) == 1) for pair, same in pairs.items())
    compared, misfiled, patients = set().union(*pairs), set(), defaultdict(list)
    for row in rows:
        patients[row["patient_id"]].append(row)
    for own in patients.values():
        pictures = {row["source_sha256"]: eye_of[row["run_id"]] for row in own}
        # One copy of a picture stands for the others.
        seen = {row["source_sha256"] for row in own if row["run_id"] in compared}
        assert len(pictures) == 1 or seen == pictures.keys()
        # Of two that are equally common, this gives the one that came first.
        ((usual, _),) = Counter(pictures.values()).most_common(1)
        misfiled |= {row["source_path"] for row in own if eye_of[row["run_id"]] != usual}
    assert flagged(site) == misfiled
    assert not _is_comparing(site)
    assert site.query("SELECT * FROM history WHERE kind = 'comparison_failed'") == []
    return len(pairs), len(misfiled)


def _count_events(site: Site) -> int:
    return site.query("SELECT max(event_id) AS n FROM history")[0]["n"]


def _is_comparing(site: Site) -> bool:
    return bool(site.query("SELECT 1 FROM comparison_queue"))


def _await_comparing(site: Site, results: int) -> None:
    """Wait for so many results, and then briefly for a comparison to be under way."""
    until(lambda: count(site, "done") >= results)
    give_up_at = time.monotonic() + 0.5
    while time.monotonic() < give_up_at and not _is_comparing(site):
        time.sleep(0.005)


@contextmanager
def _doomed_service(site: Site):
    """Killed as the block ends. Its workers must then die by themselves."""
    service = _FORK.Process(target=_serve, args=(site,))
    service.start()
    try:
        yield
        workers = psutil.Process(service.pid).children()
    finally:
        service.kill()
        service.join()
    assert service.exitcode == -signal.SIGKILL
    until(lambda: not any(is_alive(worker.pid) for worker in workers), 10)


def _serve(site: Site) -> None:
    configure_logging("error")
    multiprocessing.get_context = lambda _method: _FORK
    supervisor.serve(
        load_settings(root=site.root, settle_seconds=0.05, workers=2, patient_id_patterns=PATTERNS)
    )


def _assert_whole(site: Site) -> None:
    """What staff can see in the moment after a kill, before any recovery."""
    folders = [path for path in site.outbox.glob("[0-9]*/*") if path.is_dir()]
    for folder in folders:
        listed = json.loads((folder / "result.json").read_bytes())["outputs"]
        assert {path.name for path in folder.iterdir()} == {*listed, "result.json"}
    done = site.query("SELECT result_dir FROM audit WHERE status = 'done'")
    assert {site.outbox / row["result_dir"] for row in done} <= set(folders)
    assert site.query("PRAGMA integrity_check") == [{"integrity_check": "ok"}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    chance, expected, under_load, comparing = random.Random(given.seed), [], 0, 0
    # A fork would wait for ever for the threads of OpenCV that it has not inherited.
    cv2.setNumThreads(1)
    warm_up(load_models())
    with scratch_site(patient_id_patterns=PATTERNS) as site:
        site.serve_once()
        for life in range(given.kills):
            before, done = _count_events(site), count(site, "done")
            with _doomed_service(site):
                for _ in range(_FILES_A_LIFE):
                    eye, data, status = _next_file(chance, len(expected))
                    patient = life // 2 + chance.randrange(3)
                    path = f"{life % 10}/P{patient}_OS_{len(expected)}{eye}.jpg"
                    site.drop(path, data)
                    expected.append((path, sha256(data), status))
                # By progress rather than by the clock, so that a slow machine is tested as deeply.
                if life % 2:
                    results = sum(status == "done" for *_, status in expected)
                    _await_comparing(site, min(done + chance.randint(2, 8), results))
                else:
                    goal = before + chance.randint(1, 2 * _FILES_A_LIFE)
                    until(lambda goal=goal: _count_events(site) >= goal)
                    time.sleep(chance.uniform(0, 0.1))
            under_load += count(site, "running") > 0
            comparing += _is_comparing(site)
            _assert_whole(site)
        site.serve_once()
        found = [(row["source_path"], row["source_sha256"], row["status"]) for row in site.rows()]
        assert sorted(found) == sorted(expected)
        site.assert_sound()
        cut_short = site.query("SELECT count(*) AS n FROM history WHERE kind = 'interrupted'")[0][
            "n"
        ]
        say("Kills", f"{given.kills}, {under_load} of them with jobs running")
        say("Kills with comparisons to be made", str(comparing))
        say("Jobs cut short", str(cut_short))
        say("Files, each with exactly one outcome", str(dict(Counter(row[2] for row in found))))
        pairs, misfiled = _assert_compared(site)
        say("Pairs, each stored once and rightly", str(pairs))
        say("Misfiled photographs, which alone are flagged", str(misfiled))


if __name__ == "__main__":
    main()
