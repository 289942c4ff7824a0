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
from collections import Counter
from contextlib import contextmanager

import cv2
import psutil

from benchmarks.bench_site import count, say, scratch_site
from funduswatch.core.logs import configure_logging
from funduswatch.core.settings import load_settings
from funduswatch.daemon import supervisor
from funduswatch.pipeline.worker import warm_up
from funduswatch.retina.tasks import load_models
from tests.support.service import Site, is_alive, jpeg, sha256, until

_FILES_A_LIFE = 6
_FORK = multiprocessing.get_context("fork")


def _next_file(chance: random.Random, number: int) -> tuple[bytes, str]:
    """Bytes, and the status that they must end with."""
    return chance.choices(
        [
            (jpeg(number), "done"),
            (jpeg(chance.randint(0, number)), "done"),
            (b"Export failed %d" % number, "rejected"),
            (b"%%PDF-1.4 %d" % number, "skipped"),
        ],
        weights=[5, 3, 1, 1],
    )[0]


def _count_events(site: Site) -> int:
    return site.query("SELECT max(event_id) AS n FROM history")[0]["n"]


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
    supervisor.serve(load_settings(root=site.root, settle_seconds=0.05, workers=2))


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
    chance, expected, under_load = random.Random(given.seed), [], 0
    # A fork would wait for ever for the threads of OpenCV that it has not inherited.
    cv2.setNumThreads(1)
    warm_up(load_models())
    with scratch_site() as site:
        site.serve_once()
        for life in range(given.kills):
            before = _count_events(site)
            with _doomed_service(site):
                for _ in range(_FILES_A_LIFE):
                    path = f"{life % 10}/{len(expected)}.jpg"
                    data, status = _next_file(chance, len(expected))
                    site.drop(path, data)
                    expected.append((path, sha256(data), status))
                # By progress rather than by the clock, so that a slow machine is tested as deeply.
                goal = before + chance.randint(1, 2 * _FILES_A_LIFE)
                until(lambda goal=goal: _count_events(site) >= goal)
                time.sleep(chance.uniform(0, 0.1))
            under_load += count(site, "running") > 0
            _assert_whole(site)
        site.serve_once()
        found = [(row["source_path"], row["source_sha256"], row["status"]) for row in site.rows()]
        assert sorted(found) == sorted(expected)
        site.assert_sound()
        cut_short = site.query("SELECT count(*) AS n FROM history WHERE kind = 'interrupted'")[0][
            "n"
        ]
        say("Kills", f"{given.kills}, {under_load} of them with jobs running")
        say("Jobs cut short", str(cut_short))
        say("Files, each with exactly one outcome", str(dict(Counter(row[2] for row in found))))


if __name__ == "__main__":
    main()
