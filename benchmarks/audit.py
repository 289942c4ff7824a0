"""Status, audit and the review page over a million runs, beside the same over a hundredth of them.

python -m benchmarks.audit DATA_FOLDER [--runs N] [--days N] [--keep FOLDER]

An HRF photograph goes through the real service, and its records are copied under invented names.
Commands run in this process, so after start-up, but `forget` runs as a user runs it. Pages come
from the real server, over HTTP. The large database takes 10 GB, and two minutes to build.
"""

import argparse
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import simplejpeg

from benchmarks.many_runs import grow
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.training.examples import read_manifest
from tests.support.browser import review_server
from tests.support.clinic import make_clinic
from tests.support.service import Site

LIMIT_MS = 200
FORGET_LIMIT_SECONDS = 1
REPEATS = 5
DONE = "SELECT id FROM runs NOT INDEXED WHERE status = 'done'"
PEAK_MEMORY = """
import atexit, re, sys
from funduswatch.cli.main import app
peak_kib = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak_kib(), file=sys.stderr))
app()
"""


def site(root: Path, photograph: bytes, runs: int, days: int) -> Site:
    if not root.exists():
        root.mkdir(parents=True)
        # The service does not compare a picture with itself.
        again = encode_jpeg(simplejpeg.decode_jpeg(photograph))
        shots = {"P0_OD_1.jpg": photograph, "P0_OD_2.jpg": again}
        grow(make_clinic(root, shots).settings.database, runs, days)
    return Site(root)


def questions(clinic: Site, days: int) -> Iterator[tuple[str, Callable[[], object]]]:
    query = "SELECT patient_id, ifnull(patient_issuer, ''), source_path FROM audit WHERE run_id = 9"
    ((patient, issuer, path),) = clinic.sql(query)
    ((middle,),) = clinic.sql(f"{DONE} AND id > (SELECT max(id) FROM runs) / 2 LIMIT 1")
    long_ago = f"{datetime.now().astimezone() - timedelta(days * 0.9):%Y-%m-%d}"
    yield "status", partial(clinic.run, "status", code=2)
    commands = {
        "no filter": [],
        "a patient": ["--patient", patient],
        "a file's story": [path],
        "a day long ago": ["--since", long_ago, "--until", long_ago],
        "a long period, and a name that no run has": ["--since", long_ago, "--name", "nobody"],
        "last week's failures": ["--status", "rejected,failed", "--since", "7d"],
        "camera, eye and flag": ["--camera", "room 3", "--eye", "L", "--flag", "any"],
        "a common name": ["--name", "_OD_"],
        "a name that no run has": ["--name", "P123_2020"],
        "a search that no run meets": ["--search", "nobody"],
        "a camera that no run has": ["--camera", "fundus camera, room 9"],
        "a common name, and a flag that no run has": ["--name", "jpg", "--flag", "too_dark"],
        "a common camera, and a name that no run has": ["--camera", "room", "--name", "nobody"],
        "two common filters that exclude each other": ["--eye", "L", "--name", "_OD_"],
    }
    for title, words in commands.items():
        yield f"audit: {title}", partial(clinic.run, "audit", *words)
    pages = {
        "today": "/",
        "search, no filter": "/search",
        "search for a patient": f"/search?search={patient}",
        "search for a name that no run has": "/search?search=smith",
        "search for a surname that many have": "/search?search=surname",
        "search for two words that no run has both of": "/search?search=surname+nobody",
        "search for a day on which none was taken": "/search?taken_until=1990-01-01",
        "search for a flag that no run has": "/search?flag=not_same_eye",
        "a patient": f"/patient?id={patient}&issuer={issuer}",
        "awaiting review": "/review",
        "one image": "/runs/1",
        "one image, placed among all": f"/runs/{middle}?list=search",
        "one image, placed among a search's": f"/runs/9?list=search&search={patient}",
        "cameras, 90 days": "/cameras?days=90",
        "8-megapixel overlay": "/runs/1/overlay.jpg",
        "8-megapixel photograph": "/runs/1/photograph.jpg",
    }
    with review_server(clinic) as (_, address, token):
        for title, page in pages.items():
            request = Request(address + page, headers={"Authorization": f"Bearer {token}"})
            yield f"page: {title}", partial(fetch, request)


def fetch(request: Request) -> bytes:
    with urlopen(request) as answer:
        return answer.read()


def median_ms(ask: Callable[[], object]) -> float:
    ask()
    return 1000 * statistics.median(seconds_of(ask) for _ in range(REPEATS))


def export(clinic: Site, form: str) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MiB."""
    command = [sys.executable, "-c", PEAK_MEMORY, "audit", "--format", form]
    start = time.perf_counter()
    done = subprocess.run(
        [*command, "--config", clinic.config],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return time.perf_counter() - start, int(done.stderr) / 1024


def forget_seconds(clinic: Site) -> tuple[float, float, float]:
    """One patient's erasure, the start-up that is part of it, and another writer's longest wait."""
    query = f"SELECT patient_id FROM identifiers WHERE run_id = ({DONE} AND id > 100 LIMIT 1)"
    ((patient,),) = clinic.sql(query)
    waits, is_over = [0.0], threading.Event()

    def write() -> None:
        with closing(sqlite3.connect(clinic.settings.database, isolation_level=None)) as writer:
            while not is_over.wait(0.02):
                waits.append(seconds_of(writer.executescript, "BEGIN IMMEDIATE; COMMIT"))

    loading = [sys.executable, "-c", "import funduswatch.cli.main, funduswatch.admin.forget"]
    start_up = min(seconds_of(subprocess.check_call, loading) for _ in range(3))
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            words = ["forget", "--patient", patient, "--yes", "--confirm-gone"]
            whole = seconds_of(clinic.spawn, *words)
        finally:
            is_over.set()
        writing.result()
    return whole, start_up, max(waits)


def seconds_of(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=1000, help="over which the runs arrived")
    parser.add_argument("--keep", type=Path, help="build the databases here, or use them again")
    parser.add_argument("--quick", action="store_true", help="leave out the exports")
    given = parser.parse_args()
    photograph = read_manifest(given.data / "manifest.csv", "test", ["hrf"])[0].image.read_bytes()
    sizes = given.runs // 100, given.runs
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        small, large = (site(folder / str(runs), photograph, runs, given.days) for runs in sizes)
        os.sync()
        few, many = (
            {title: median_ms(ask) for title, ask in questions(clinic, given.days)}
            for clinic in (small, large)
        )
        print(f"| Question | {sizes[0]:,} runs | {sizes[1]:,} runs | Ratio |\n|---|---|---|---|")
        for title, ms in many.items():
            print(f"| {title} | {few[title]:.0f} ms | {ms:.0f} ms | {ms / few[title]:.1f} |")
        growth = 1.0
        for form in () if given.quick else ("csv", "json"):
            (_, few_mib), (seconds, mib) = export(small, form), export(large, form)
            growth = max(growth, mib / few_mib)
            print(
                f"| export of all as {form}, peak memory | {few_mib:.0f} MiB "
                f"| {mib:.0f} MiB, in {seconds:.0f} s | {mib / few_mib:.2f} |"
            )
        slowest = 0.0
        # The first erasure in a database has the most stale bytes to clear.
        for title in ("forget a patient", "forget another"):
            (few_s, *_), (many_s, start_up, wait) = map(forget_seconds, (small, large))
            slowest = max(slowest, many_s)
            print(
                f"| {title} | {few_s:.2f} s | {many_s:.2f} s, of which start-up {start_up:.2f} s; "
                f"a writer waits {1000 * wait:.0f} ms | {many_s / few_s:.1f} |"
            )
        print(f"\n{large.settings.database.stat().st_size / given.runs:.0f} bytes a run")
    print(f"Slowest: {max(many.values()):.0f} ms, against a limit of {LIMIT_MS} ms")
    return int(max(many.values()) > LIMIT_MS or growth > 1.2 or slowest > FORGET_LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
