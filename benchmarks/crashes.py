"""Kills the real service with SIGKILL at random moments under load, then checks the promise.

python -m benchmarks.crashes [--kills 200] [--seed 0]
"""

import argparse
import random
import time
from collections import Counter

from benchmarks.bench_site import count, say, scratch_site
from tests.support.service import Site, is_alive, jpeg, sha256, until

_FILES_A_LIFE = 6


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
    return site.sql("SELECT max(event_id) AS n FROM history")[0]["n"]


def _assert_whole(site: Site) -> None:
    """What staff can see in the moment after a kill, before any recovery."""
    folders = [path for path in site.outbox.glob("[0-9]*/*") if path.is_dir()]
    assert all(len(list(folder.iterdir())) == 5 for folder in folders)
    done = site.sql("SELECT result_dir FROM audit WHERE status = 'done'")
    assert {site.outbox / row["result_dir"] for row in done} <= set(folders)
    assert site.sql("PRAGMA integrity_check") == [{"integrity_check": "ok"}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    chance, expected, under_load = random.Random(given.seed), [], 0
    with scratch_site(settle_seconds=0.1, workers=1) as site:
        for life in range(given.kills):
            with site.serving():
                workers, before = site.worker_pids(), _count_events(site)
                for _ in range(_FILES_A_LIFE):
                    path = f"{life % 10}/{len(expected)}.jpg"
                    data, status = _next_file(chance, len(expected))
                    site.drop(path, data)
                    expected.append((path, sha256(data), status))
                # By progress rather than by the clock, so that a slow machine is tested as deeply.
                goal = before + chance.randint(1, 2 * _FILES_A_LIFE)
                site.until(lambda goal=goal: _count_events(site) >= goal)
                time.sleep(chance.uniform(0, 0.03))
                site.process.kill()
                until(lambda workers=workers: not any(map(is_alive, workers)), 10)
            under_load += count(site, "running") > 0
            _assert_whole(site)
        site.run("serve", "--once")
        found = [(row["source_path"], row["source_sha256"], row["status"]) for row in site.rows()]
        assert sorted(found) == sorted(expected)
        site.assert_sound()
        cut_short = site.sql("SELECT count(*) AS n FROM history WHERE kind = 'interrupted'")[0]["n"]
        say("Kills", f"{given.kills}, {under_load} of them with jobs running")
        say("Jobs cut short", str(cut_short))
        say("Files, each with exactly one outcome", str(dict(Counter(row[2] for row in found))))


if __name__ == "__main__":
    main()
