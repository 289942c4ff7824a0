"""The real service on repeated shots, some of them misfiled: its flags, their delay and their cost.

python -m benchmarks.misfiled DATA [--only flags|delay|backlog]
"""

import argparse
import random
import time
from datetime import datetime
from pathlib import Path

import numpy as np

from benchmarks.bench_site import (
    count,
    cpu_seconds,
    distinct,
    family,
    say,
    scratch_site,
    spread,
    wait_for,
)
from tests.support.service import Site
from tests.support.shots import PATTERNS, flagged

_EYES, _SHOTS = range(1, 11), range(1, 6)
_DELAY = """
    SELECT 86400 * (julianday(flag.at) - julianday(done.at)) AS seconds
    FROM history flag JOIN history done ON done.run_id = flag.run_id AND done.kind = 'done'
    WHERE flag.kind = 'flagged' AND flag.detail = 'not_same_eye'
"""


def _shot(data: Path, eye: int, number: int) -> bytes:
    """Eyes 11 and up are the first ones again. Odd eyes are right eyes."""
    return (data / "repeats" / f"eye{(eye - 1) % 10 + 1:02}_shot{number}.jpg").read_bytes()


def _wait_for_comparisons(site: Site) -> None:
    site.until(lambda: not site.query("SELECT 1 FROM comparison_queue LIMIT 1"), 600)


def _import_archive(site: Site, data: Path, patients: int) -> int:
    """Five shots of one eye for each patient. Returns how many files that makes."""
    for patient in range(patients):
        for number in _SHOTS:
            photograph = distinct(_shot(data, patient + 1, number))
            site.drop(f"archive/P{1000 + patient}_{number}.jpg", photograph, site.root)
    (site.root / "archive").rename(site.incoming / "archive")
    return patients * len(_SHOTS)


def flags(data: Path) -> None:
    """Both eyes of five people, in random order, with the sides read from the pictures."""
    files, misfiled = {}, set()
    for eye in _EYES:
        patient = f"P{(eye + 1) // 2}"
        files |= {f"{patient}_eye{eye}-{n}.jpg": _shot(data, eye, n) for n in _SHOTS}
        # One or two shots of the next person's eye, or of that and of the one after.
        for other, number in [(2, 1), (2, 2), (4, 3)][: eye % 4]:
            path = f"{patient}_stranger{eye + other}-{number}.jpg"
            files[path] = distinct(_shot(data, eye + other, number))
            misfiled.add(path)
    with scratch_site(patient_id_patterns=PATTERNS) as site, site.serving():
        for done, path in enumerate(random.Random(0).sample(list(files), len(files)), start=1):
            site.drop(path, files[path])
            site.until(lambda done=done: count(site, "done") == done)
        _wait_for_comparisons(site)
        found = flagged(site)
        say("Misfiled shots flagged", f"{len(found & misfiled)} of {len(misfiled)}")
        say("Other shots flagged", f"{len(found - misfiled)} of {len(files) - len(misfiled)}")
        say("Missed or wrongly flagged", ", ".join(sorted(found ^ misfiled)) or "none")
        say("Pairs compared", str(len(site.query("SELECT 1 FROM changes"))))


def delay(data: Path) -> None:
    """From a misfiled capture's result to its flag, after three good shots of that eye."""
    for label, patients in (("idle", 0), ("importing an archive", 60)):
        with scratch_site(patient_id_patterns=PATTERNS) as site, site.serving():
            for eye in _EYES:
                for number in (2, 3, 4):
                    site.drop(f"earlier/P{eye}_{number}.jpg", _shot(data, eye, number))
            wait_for(site, "done", 30)
            _wait_for_comparisons(site)
            total = 30 + len(_EYES) + (patients and _import_archive(site, data, patients))
            for eye in _EYES:
                path = f"P{eye}_today.jpg"
                site.drop(path, _shot(data, eye + 2, 5))
                site.until(lambda path=path: path in flagged(site), 60)
            seconds = [row["seconds"] for row in site.query(_DELAY)]
            left = total - count(site, "done")
            say(f"Result to flag, {label}", f"{spread(seconds)}, with {left} files left")


def backlog(data: Path) -> None:
    """The same archive with and without a pattern for the patient, twice each."""
    seconds: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for is_compared in (True, False, False, True):
        patterns = PATTERNS if is_compared else []
        with scratch_site(patient_id_patterns=patterns) as site, site.serving():
            site.drop("P1_first.jpg", _shot(data, 1, 1))
            wait_for(site, "done", 1)
            _wait_for_comparisons(site)
            processes = family(site)
            before, total = cpu_seconds(processes), _import_archive(site, data, 30)
            wait_for(site, "done", total + 1)
            spent = cpu_seconds(processes) - before
            _wait_for_comparisons(site)
            rows = site.rows("archive/*")
            ends = sorted(datetime.fromisoformat(row["finished_at"]).timestamp() for row in rows)
            seconds[is_compared].append((ends[-1] - ends[0], spent))
            if is_compared:
                tail = time.time() - ends[-1]
    wall, cpu = np.min(seconds[True], axis=0) / np.min(seconds[False], axis=0)
    say(f"Time for {total} results, with over without comparing", f"{wall:.2f}")
    say("The same in CPU time", f"{cpu:.2f}")
    say("From the last result to the last comparison", f"{tail:.1f} s")


def main() -> None:
    parts = {part.__name__: part for part in (flags, delay, backlog)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    given = parser.parse_args()
    for name in [given.only] if given.only else parts:
        parts[name](given.data)


if __name__ == "__main__":
    main()
